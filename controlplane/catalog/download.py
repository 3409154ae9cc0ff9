"""Fetching a price list from a URL that a user chose."""

import http.client
import time
import urllib.error

from controlplane.catalog.errors import Forbidden, Missing, Unreadable
from controlplane.outbound import SILENCE_SECONDS, Barred, is_public, opener

__all__ = ["SILENCE_SECONDS", "TOTAL_SECONDS", "Throttled", "download", "is_public"]

TOTAL_SECONDS = 60


class Throttled(Unreadable):
    """The server asks for fewer requests."""


def download(url: str, limit: int, *, private: bool) -> bytes:
    """`private` permits addresses that are not public, plain HTTP to those, and the environment's proxy."""
    deadline, data = time.monotonic() + TOTAL_SECONDS, bytearray()
    try:
        with opener(private).open(url, timeout=SILENCE_SECONDS) as response:
            while chunk := response.read1(1 << 16):
                data += chunk
                if len(data) > limit:
                    raise Unreadable(f"{url} is larger than the limit of {limit >> 20} MB")
                if time.monotonic() > deadline:
                    raise Unreadable(f"{url} took more than {TOTAL_SECONDS} s")
            if response.length:
                raise Unreadable(f"{url} was cut short")
    except Barred as error:
        raise Forbidden(str(error)) from None
    except urllib.error.HTTPError as error:
        error.close()
        kind = {404: Missing, 429: Throttled}.get(error.code, Unreadable)
        raise kind(f"{url} answered with HTTP {error.code}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Unreadable(f"{url}: {getattr(error, 'reason', None) or error}") from None
    return bytes(data)

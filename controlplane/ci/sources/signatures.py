"""Whether a delivery comes from someone who has the secret, and what its sender calls it."""

import hmac
import re

from controlplane.ci.sources.protocol import Posted
from skyless.spec.errors import AuthenticationError


def same(given: str, expected: str) -> bool:
    """In constant time, whatever characters were given."""
    return hmac.compare_digest(given.strip().encode(errors="replace"), expected.encode())


def verify_hex(posted: Posted, secret: str, *headers: str) -> None:
    """The first of `headers` that was sent must be `sha256=` and the HMAC of the body."""
    name = next((name for name in headers if posted.headers.get(name.lower())), None)
    if name is None:
        raise AuthenticationError(f"The delivery has no {headers[0]} header. Sign it with the trigger's secret.")
    expected = "sha256=" + hmac.digest(secret.encode(), posted.body, "sha256").hex()
    if not same(posted.headers[name.lower()].lower(), expected):
        raise AuthenticationError(
            f'{name} is not "sha256=" and the hex HMAC-SHA256 of this body under the trigger\'s secret.'
        )


def first_id(posted: Posted, *headers: str) -> str | None:
    """The first of these headers that holds something fit to store and show."""
    values = (posted.headers.get(name.lower(), "").strip() for name in headers)
    return next((value for value in values if re.fullmatch("[ -~]{1,200}", value)), None)

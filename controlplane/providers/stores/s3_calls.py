"""Calls to S3 and STS with given keys, which fail only as a `StoreError`."""

import os
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

from botocore import UNSIGNED, exceptions, session
from botocore.config import Config

from controlplane.providers.stores.protocol import Missing, Refused, Unreachable

_MISSING = ("404", "NoSuchBucket", "NoSuchKey", "NoSuchUpload")
_PASSING = ("SlowDown", "Throttling", "RequestTimeout", "OperationAborted")
_lock = threading.Lock()  # a session is not thread-safe, though its clients are


@dataclass(frozen=True)
class Service:
    name: str
    endpoint: str | None
    region: str
    keys: Mapping[str, str] = field(repr=False)  # empty: unsigned
    addressing: str = "auto"

    def call(self, operation: str, tolerate: Collection[str] = (), **parameters: Any) -> dict[str, Any] | None:
        """None when the answer is a code to `tolerate`."""
        try:
            client = _client(self.name, self.endpoint, self.region, tuple(self.keys.items()), self.addressing)
            return dict(getattr(client, operation)(**parameters))
        except exceptions.ClientError as error:
            said, status = error.response.get("Error", {}), error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = said.get("Code") or str(status)
            if code in tolerate:
                return None
            passing = code in _PASSING or status == 429 or (status >= 500 and status != 501)
            kind = Missing if code in _MISSING else Unreachable if passing else Refused
            raise kind(f"{said.get('Message') or 'it was refused'}".rstrip(".")[:300] + f" ({code})") from None
        except (exceptions.ParamValidationError, ValueError) as error:
            raise Refused(str(error)[:300]) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise Unreachable(f"{self.endpoint or self.name} did not answer: {type(error).__name__}") from None
        except Exception as error:  # as when what answered is no such service
            raise Refused(
                f"the answer of {self.endpoint or self.name} makes no sense: {type(error).__name__}"
            ) from None

    def need(self, operation: str, **parameters: Any) -> dict[str, Any]:
        return self.call(operation, **parameters) or {}


@lru_cache(32)
def _client(name: str, endpoint: str | None, region: str, keys: tuple[tuple[str, str], ...], addressing: str) -> Any:
    config = Config(
        signature_version=("s3v4" if name == "s3" else "v4") if keys else UNSIGNED,
        connect_timeout=4,
        read_timeout=20,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=16,
        defaults_mode="standard",
        ignore_configured_endpoint_urls=True,
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        user_agent_extra="skyless-buckets",
        s3={"addressing_style": addressing},
    )
    with _lock:
        given = {f"aws_{key}": value for key, value in keys}
        return _session().create_client(name, region, endpoint_url=endpoint, config=config, **given)


@cache
def _session() -> Any:
    no_file = (None, None, os.devnull, None)
    return session.Session({"profile": (None, None, None, None), "config_file": no_file, "credentials_file": no_file})

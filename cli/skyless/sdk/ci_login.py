"""Logging in from a CI job: its ID token is traded for a temporary token, which only this process ever holds."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

from skyless.sdk import login, transport
from skyless.sdk.pacing import Patience
from skyless.sdk.terminal import warn
from skyless.spec.errors import ApiServerConnectionError, AuthenticationError, ServerError, SkylessError
from skyless.spec.wire.trust import MAX_ID_TOKEN_LENGTH, Exchange, TemporaryToken

GITHUB_PATIENCE_SECONDS = 30.0
SECONDS_BETWEEN_RENEWALS = 60.0  # when one has failed, and the token in hand still works

Trade = Callable[[Exchange, bool], TemporaryToken]  # the flag says whether to try again after a passing failure


@dataclass
class _Held:
    token: str = field(repr=False)
    renew_at: float
    ends_at: float


_held: dict[str, _Held] = {}  # by endpoint. It takes no lock: at worst, two threads each get a token


def is_offered() -> bool:
    return bool(_variable("SKYLESS_ID_TOKEN") or _github_request())


def advice() -> str | None:
    """How to have this CI job offer an ID token. None outside CI."""
    if _variable("GITHUB_ACTIONS") == "true":
        return (
            "This GitHub job has no ID token. Add:\n  permissions:\n    id-token: write\n"
            "A pull request from a fork gets none even so."
        )
    if _variable("GITLAB_CI") == "true":
        return (
            "This GitLab job has no ID token. Add:\n  id_tokens:\n    SKYLESS_ID_TOKEN:\n      aud: $SKYLESS_ENDPOINT"
        )
    return None


def token(endpoint: str, trade: Trade) -> str:
    """It is renewed from half its life on, so that a long wait rides out an outage of the CI service."""
    held, now = _held.get(endpoint), time.monotonic()
    if held is None or now >= held.ends_at:
        if endpoint.startswith("http:") and not transport.is_loopback(endpoint):
            warn("This endpoint is not https, so the token travels unencrypted.")
        return _log_in(endpoint, trade, patient=True)
    if now >= held.renew_at:
        held.renew_at = now + SECONDS_BETWEEN_RENEWALS  # first, so that no other call waits for this renewal
        try:
            return _log_in(endpoint, trade, patient=False)
        except SkylessError:
            pass  # if it lasts, it is raised once the token has ended
    return held.token


def forget(endpoint: str) -> None:
    _held.pop(endpoint, None)


def _log_in(endpoint: str, trade: Trade, *, patient: bool) -> str:
    id_token = _variable("SKYLESS_ID_TOKEN") or _from_github(_variable("SKYLESS_AUDIENCE") or endpoint, patient)
    if len(id_token) > MAX_ID_TOKEN_LENGTH or not id_token.isascii():
        raise AuthenticationError("The ID token is not a JSON Web Token.")
    granted, now = trade(Exchange(id_token=id_token), patient), time.monotonic()
    _held[endpoint] = _Held(granted.token, now + granted.expires_in / 2, now + granted.expires_in)
    return granted.token


def _from_github(audience: str, patient: bool) -> str:
    """The audience is never the control plane's to choose, or it could ask for a token that another service takes."""
    if (request := _github_request()) is None:
        raise AuthenticationError("This job is no longer offered an ID token.")
    url, secret = request
    url += ("&" if urlsplit(url).query else "?") + urlencode({"audience": audience})
    patience = Patience(GITHUB_PATIENCE_SECONDS if patient else 0)
    while True:
        try:
            return _id_token_in(transport.send("GET", url, {"Authorization": f"Bearer {secret}"}))
        except (ApiServerConnectionError, ServerError) as error:
            patience.bear(AuthenticationError(f"GitHub gave this job no ID token. {error}"))


def _id_token_in(response: transport.Response) -> str:
    if response.status == 429 or response.status >= 500:
        raise ServerError(f"It answered with HTTP {response.status}.")
    try:
        value = json.loads(response.body)["value"] if response.status == 200 else None
    except (ValueError, LookupError, TypeError):
        value = None
    if not (isinstance(value, str) and value):
        raise AuthenticationError(
            f"GitHub gave this job no ID token. It answered with HTTP {response.status}. "
            "Check that the job's permissions have `id-token: write`."
        )
    return value


def _github_request() -> tuple[str, str] | None:
    url, secret = _variable("ACTIONS_ID_TOKEN_REQUEST_URL"), _variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
    return (url, login.check_token(secret, "ACTIONS_ID_TOKEN_REQUEST_TOKEN")) if url and secret else None


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()

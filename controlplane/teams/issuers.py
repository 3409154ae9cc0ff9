"""The keys with which OpenID Connect issuers sign. Each process keeps those that it has fetched."""

import json
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from controlplane import outbound
from controlplane.telemetry import logger
from skyless.spec.errors import InvalidInputError, ServerError

FRESH_SECONDS = 600
STALE_SECONDS = 6 * 3600  # for which keys still serve while their issuer is down
SECONDS_BETWEEN_FETCHES = 10  # anyone can send a token that names an unknown key
WAIT_SECONDS = 8  # for both of a fetch's calls: well inside the 29 s that API Gateway waits
DOCUMENT_BYTES = 2**18

Jwk = dict[str, Any]


@dataclass
class _Fetch:
    at: float
    give_up: float = field(default_factory=lambda: time.monotonic() + WAIT_SECONDS)
    over: threading.Event = field(default_factory=threading.Event)
    keys: dict[str, Jwk] | None = None
    failure: str = "it is taking too long"


_latest: dict[str, _Fetch] = {}
_latest_good: dict[str, _Fetch] = {}
_lock = threading.Lock()


def signing_key(issuer: str, key_id: str, now: float) -> Jwk | None:
    """None if the issuer has no such key. Pass only an issuer that an admin has named, since this calls it."""
    if key := _known(issuer, key_id, now - FRESH_SECONDS):
        return key
    with _lock:
        fetch = _latest.get(issuer)
        if fetch is None or now - fetch.at >= SECONDS_BETWEEN_FETCHES:
            fetch = _latest[issuer] = _Fetch(now)
            # In a thread, because a socket's timeout bounds neither a name's lookup nor the sum of the waits.
            threading.Thread(target=_carry_out, args=(issuer, fetch), daemon=True).start()
    fetch.over.wait(max(fetch.give_up - time.monotonic(), 0))
    if fetch.keys is not None:
        return fetch.keys.get(key_id)
    if key := _known(issuer, key_id, now - STALE_SECONDS):
        return key
    raise ServerError(f"The signing keys of {issuer} cannot be fetched: {fetch.failure}. Try again later.")


def _known(issuer: str, key_id: str, since: float) -> Jwk | None:
    fetch = _latest_good.get(issuer)
    return fetch.keys.get(key_id) if fetch and fetch.keys and fetch.at > since else None


def _carry_out(issuer: str, fetch: _Fetch) -> None:
    try:
        fetch.keys = _published_keys(issuer)
        with _lock:
            _latest_good[issuer] = max(fetch, _latest_good.get(issuer, fetch), key=lambda each: each.at)
    except (outbound.Unanswered, InvalidInputError) as error:
        fetch.failure = str(error).rstrip(".")
        logger.warning("An issuer's keys could not be fetched", issuer=issuer, cause=fetch.failure)
    finally:
        fetch.over.set()


def _published_keys(issuer: str) -> dict[str, Jwk]:
    discovery = _document(f"{issuer}/.well-known/openid-configuration", "its discovery document")
    if str(discovery.get("issuer")).rstrip("/") != issuer:
        raise outbound.Unanswered("its discovery document names another issuer")
    listed = _document(outbound.check_url(str(discovery.get("jwks_uri")), "its jwks_uri"), "its key set").get("keys")
    keys = {key["kid"]: key for key in listed if _is_for_verifying(key)} if isinstance(listed, list) else {}
    if not keys:
        raise outbound.Unanswered("its key set has no signing key")
    return keys


def _is_for_verifying(key: object) -> bool:
    """A key whose private part, `d`, has been published proves nothing."""
    if not isinstance(key, dict):
        return False
    return isinstance(key.get("kid"), str) and key.get("use", "sig") == "sig" and "d" not in key


def _document(url: str, what: str) -> dict[str, Any]:
    reply = outbound.send("GET", url, {"Accept": "application/json"}, limit=DOCUMENT_BYTES)
    if reply.status != 200:
        raise outbound.Unanswered(f"{what} gave HTTP {reply.status}")
    try:
        document = json.loads(reply.body)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise outbound.Unanswered(f"{what} is not a JSON object")
    return document

"""Asks the control plane how to reach a bucket, for as long as it takes to answer."""

from __future__ import annotations

import time
from typing import Any, Dict

from ..downloads import Cancelled
from ..link import Away, Backoff, Link
from ..manifest import MountError
from ..run import Run

Grant = Dict[str, Any]

QUIET_SECONDS = 10.0  # of waiting, before the job's log says so
USUAL_SECRETS = {
    "s3": {
        "access_key_id": "AWS_ACCESS_KEY_ID",
        "secret_access_key": "AWS_SECRET_ACCESS_KEY",
        "session_token": "AWS_SESSION_TOKEN",
    },
    "azure": {"sas_token": "AZURE_STORAGE_SAS_TOKEN", "key": "AZURE_STORAGE_KEY"},
    "hf": {"token": "HF_TOKEN"},
}


def ask(link: Link, key: str) -> Grant | None:
    """None while it is being seen to. Raises `MountError` for a refusal, and `Away`."""
    answer = link.grants([key])
    if key in answer.get("refusals", {}):
        raise MountError(answer["refusals"][key])
    grant: Grant | None = answer["grants"].get(key)
    return None if grant is None or (grant.get("expires_at") or float("inf")) <= time.time() else grant


def obtain(run: Run, link: Link, bucket: dict[str, Any], env: dict[str, str]) -> Grant:
    """`env` is the job's variables and secrets."""
    backoff, tell_at = Backoff(link, longest=2), time.monotonic() + QUIET_SECONDS
    while not run.cancelled:
        try:
            grant = ask(link, bucket["key"])
        except Away:
            grant = None
        run.note_waiting(grant is None)
        if grant is not None:
            return _with_secrets(grant, env)
        if time.monotonic() > tell_at:
            tell_at = float("inf")
            run.tell(f"Waiting for the control plane to give access to {bucket['source']}.")
        backoff.pause()
    raise Cancelled


def _with_secrets(grant: Grant, env: dict[str, str]) -> Grant:
    if grant.get("credentials") or grant.get("identity"):
        return grant
    usual = USUAL_SECRETS.get(grant["kind"], {})
    found = {name: env[variable].strip() for name, variable in usual.items() if env.get(variable)}
    complete = grant["kind"] != "s3" or {"access_key_id", "secret_access_key"} <= found.keys()
    return {**grant, "credentials": found if complete else {}}

"""The store of secrets: a user's own, a workspace's, and the deployment's. No route gives a value back."""

from collections.abc import Sequence

from controlplane.store import queries, vault
from controlplane.store.items import Key
from controlplane.store.secrets import StoredSecret
from controlplane.store.work import Work, atomically
from controlplane.teams.tokens import ADMIN, Caller
from controlplane.telemetry import logger
from skyless.spec.errors import InvalidInputError, PermissionDeniedError
from skyless.spec.wire.secrets import MAX_REFERENCES, MAX_VALUE_BYTES, SCOPES, SecretView, not_stored, parse_reference
from skyless.spec.wire.views import Page


def put(caller: Caller, reference: str, value: str) -> SecretView:
    scope, key = _to_change(caller, reference)
    if not value or "\0" in value:
        raise InvalidInputError("A secret cannot be empty, or hold a NUL character.")
    if len(value.encode()) > MAX_VALUE_BYTES:
        raise InvalidInputError(f"A secret can be at most {MAX_VALUE_BYTES // 1024} KB.")
    sealed = vault.seal(value, _place(key))

    def write(work: Work) -> StoredSecret:
        secret = work.get(StoredSecret, key) or work.add(key, StoredSecret())
        secret.workspace, secret.owner = caller.workspace, caller.user
        secret.sealed, secret.updated_at = sealed, work.now
        return secret

    stored = atomically(write)
    logger.info("Secret set", secret=_place(key), user=caller.user)
    return _view(scope, stored)


def delete(caller: Caller, reference: str) -> bool:
    """Whether there was one."""
    _, key = _to_change(caller, reference)

    def write(work: Work) -> bool:
        if secret := work.get(StoredSecret, key):
            work.delete(secret)
        return secret is not None

    if deleted := atomically(write):
        logger.info("Secret deleted", secret=_place(key), user=caller.user)
    return deleted


def page(caller: Caller, scope: str, cursor: str | None) -> Page[SecretView]:
    if scope not in SCOPES:
        raise InvalidInputError(f"scope must be one of {', '.join(SCOPES)}.")
    found, cursor = queries.under(StoredSecret, StoredSecret.list_of(scope, caller.workspace, caller.user), "", cursor)
    return Page(items=[_view(scope, secret) for secret in found], cursor=cursor)


def missing(caller: Caller, references: Sequence[str]) -> list[str]:
    return [reference for reference, secret in _find(caller, references).items() if secret is None]


def values(caller: Caller, references: Sequence[str]) -> dict[str, str]:
    """By name, as they are now."""
    found = _find(caller, references)
    if absent := [reference for reference, secret in found.items() if secret is None]:
        raise not_stored(absent)
    return {each.sk: vault.unseal(each.sealed, _place((each.pk, each.sk))) for each in found.values() if each}


def _find(caller: Caller, references: Sequence[str]) -> dict[str, StoredSecret | None]:
    if len(references) > MAX_REFERENCES:
        raise InvalidInputError(f"A task may use at most {MAX_REFERENCES} stored secrets.")
    keys = {}
    for reference in references:
        scope, name = parse_reference(reference)
        keys[reference] = [_key(caller, each, name) for each in SCOPES if scope in (None, each)]
    work = Work()
    work.load(key for places in keys.values() for key in places)
    return {
        reference: next((secret for key in places if (secret := work.get(StoredSecret, key))), None)
        for reference, places in keys.items()
    }


def _to_change(caller: Caller, reference: str) -> tuple[str, Key]:
    """A shared secret reaches the jobs of everyone who names it, so not everyone may choose its value."""
    given, name = parse_reference(reference)
    scope = given or "personal"
    if caller.temporary:
        raise PermissionDeniedError("A CI login cannot change stored secrets, which would outlive it.")
    if scope != "personal" and caller.role != ADMIN:
        raise PermissionDeniedError(f"Only an admin may change a {scope} secret.")
    return scope, _key(caller, scope, name)


def _key(caller: Caller, scope: str, name: str) -> Key:
    return StoredSecret.list_of(scope, caller.workspace, caller.user), name


def _place(key: Key) -> str:
    """A value is sealed to this, so that it cannot be moved under another name or to another owner."""
    return "#".join(key)


def _view(scope: str, secret: StoredSecret) -> SecretView:
    return SecretView(name=secret.sk, scope=scope, updated_by=secret.owner, updated_at=secret.updated_at)

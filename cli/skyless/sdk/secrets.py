"""The store of secrets. A `name` is `NAME`, which is your own, or `workspace.NAME` or `global.NAME`."""

from pydantic import SecretStr

from skyless.sdk import client
from skyless.sdk.results import checked
from skyless.spec.errors import InvalidInputError
from skyless.spec.fields import text
from skyless.spec.problem import Problem
from skyless.spec.wire.secrets import (
    SCOPES,
    FindSecrets,
    MissingSecrets,
    Scope,
    SecretView,
    SetSecret,
    parse_reference,
)
from skyless.spec.wire.trust import Deleted


def set(name: str, value: str | SecretStr) -> SecretView:
    """Store a value, or replace it. Jobs that have been submitted keep the one that they got."""
    parse_reference(name)
    try:
        body = SetSecret(value=text(value.get_secret_value() if isinstance(value, SecretStr) else value))
    except Problem as problem:
        raise InvalidInputError(f"The value of {name}: {problem.cause}.") from None
    return client.call(SecretView, "POST", client.route("secrets", name, "set"), body)


def ls(scope: Scope | None = None) -> list[SecretView]:
    """Those that your tasks can use, without their values."""
    scopes = [scope] if scope else SCOPES
    return [secret for each in scopes for secret in client.pages(SecretView, "secrets", {"scope": each})]


def delete(name: str) -> bool:
    """Whether there was such a secret."""
    parse_reference(name)
    return client.call(Deleted, "POST", client.route("secrets", name, "delete")).deleted


def missing(references: list[str]) -> list[str]:
    """Those that a task would not find."""
    return client.call(MissingSecrets, "POST", "secret-checks", checked(FindSecrets, references=references)).missing

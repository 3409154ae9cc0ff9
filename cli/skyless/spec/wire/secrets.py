"""The store of secrets. A value goes in, and comes out only in a job's environment."""

import re
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from skyless.spec.errors import InvalidInputError
from skyless.spec.model import Answer, Model
from skyless.spec.wire.views import Record

Scope = Literal["personal", "workspace", "global"]

SCOPES: tuple[Scope, ...] = get_args(Scope)  # a name with no scope is looked for in this order
MAX_VALUE_BYTES = 60 * 1024
MAX_REFERENCES = 200
SHORTEST_MASKED = 8  # bytes; the agent has its own copy


def parse_reference(reference: str) -> tuple[Scope | None, str]:
    """`NAME` or `SCOPE.NAME`. An error does not quote it, since a value may have been typed in its place."""
    first, dot, name = reference.rpartition(".")
    scope = next((each for each in SCOPES if each == first), None)
    if (dot and scope is None) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name):
        raise InvalidInputError(
            "A stored secret is named as its variable is: up to 128 letters, digits and _, with no digit first. "
            "Only personal., workspace. or global. may come before that."
        )
    return scope, name


def not_stored(references: list[str]) -> InvalidInputError:
    name = parse_reference(references[0])[1]
    return InvalidInputError(
        f"No secret is stored as {', '.join(references)}.\n"
        f"  Add --secret {name}=..., or store one:  skyless secrets set {references[0]}"
    )


def _reference(reference: str) -> str:
    parse_reference(reference)
    return reference


Reference = Annotated[str, AfterValidator(_reference)]


class SetSecret(Model):
    value: str = Field(repr=False)


class FindSecrets(Model):
    references: list[Reference] = Field(max_length=MAX_REFERENCES)


class MissingSecrets(Answer):
    missing: list[str]


class SecretView(Record):
    name: str
    scope: str
    updated_by: str
    updated_at: float

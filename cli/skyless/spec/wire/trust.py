"""Trust rules, and the exchange of a CI job's ID token for a token of the control plane."""

import re
from typing import Literal

from pydantic import Field, field_validator

from skyless.spec.errors import InvalidInputError
from skyless.spec.model import Answer, Model
from skyless.spec.wire.views import Record

Source = Literal["github", "gitlab"]

DEFAULT_ISSUERS: dict[Source, str] = {
    "github": "https://token.actions.githubusercontent.com",
    "gitlab": "https://gitlab.com",
}
MAX_ID_TOKEN_LENGTH = 32_000


def check_rule_name(name: str) -> str:
    """It becomes part of a user's name, so it keeps to what any key, label or path may hold."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", name):
        raise InvalidInputError(
            f"{name[:50]!r} cannot be a rule's name. Use up to 40 lower-case letters and digits, with '-' between."
        )
    return name


class CreateRule(Model):
    name: str
    source: Source
    repo_id: int = Field(gt=0, lt=2**63)
    refs: list[str] = Field(min_length=1, max_length=50)  # globs; one that does not start with `refs/` means branches
    audience: str  # the client's default is the endpoint, which the control plane itself does not know
    issuer: str | None = None  # None: github.com's or gitlab.com's
    allow_events: list[str] = Field([], max_length=50)  # besides those that always run the ref's own code

    _name = field_validator("name")(check_rule_name)

    @field_validator("refs")
    @classmethod
    def _in_full(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            if not (pattern.isprintable() and re.fullmatch(r"[^ ~^:\\]{1,255}", pattern)):
                raise InvalidInputError(f"{pattern[:50]!r} is not a ref, such as main, 'release/*' or 'refs/tags/v*'.")
        return sorted({each if each.startswith("refs/") else f"refs/heads/{each}" for each in patterns})

    @field_validator("audience")
    @classmethod
    def _plain(cls, audience: str) -> str:
        if not re.fullmatch(r"[!-~]{1,500}", audience := audience.rstrip("/")):
            raise InvalidInputError("The audience must be 1 to 500 ASCII characters, with no spaces.")
        return audience

    @field_validator("allow_events")
    @classmethod
    def _events(cls, events: list[str]) -> list[str]:
        for event in events:
            if not re.fullmatch(r"[a-z_]{1,60}", event):
                raise InvalidInputError(f"{event[:50]!r} is not an event, such as workflow_run or merge_request_event.")
        return sorted(set(events))


class RuleView(Record):
    name: str
    source: str
    issuer: str
    audience: str
    repo_id: int
    refs: list[str]
    allow_events: list[str]
    user: str  # who owns what its CI jobs launch
    created_by: str
    created_at: float


class Deleted(Answer):
    deleted: bool  # False when there was no such rule


class Exchange(Model):
    id_token: str = Field(repr=False, min_length=1, max_length=MAX_ID_TOKEN_LENGTH)


class TemporaryToken(Answer):
    token: str = Field(repr=False)
    expires_in: float  # seconds
    user: str
    workspace: str

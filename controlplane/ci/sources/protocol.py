"""What a source of webhooks must be able to do. Each module beside this one is a `Source`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from skyless.spec.wire.events import Event


@dataclass(frozen=True)
class Posted:
    headers: Mapping[str, str]  # by lower-case name
    body: bytes


@dataclass(frozen=True)
class Reading:
    event: Event
    paths: frozenset[str] | None = None  # all that it changed. None unless the payload is sure to name them all
    repositories: tuple[str, ...] = ()  # every URL and path by which the payload names the repository


class Irrelevant(Exception):
    """It is well formed, and tells of nothing to run. The message says what it was, as in "a ping"."""


class Source(Protocol):
    def secret(self, key: bytes) -> str:
        """The trigger's 32 random bytes, as its user is to paste them."""

    def verify(self, posted: Posted, secret: str) -> None:
        """In constant time, and before the body is parsed. Raises `AuthenticationError`."""

    def delivery_id(self, posted: Posted) -> str | None:
        """The sender's own id, which is the same when it sends again. Never raises."""

    def read(self, posted: Posted) -> Reading:
        """Raises `Irrelevant`, or `InvalidInputError` with what is malformed."""

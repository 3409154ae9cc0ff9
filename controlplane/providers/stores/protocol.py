"""What every store must offer. Their differences stop here."""

from typing import Protocol, runtime_checkable

from controlplane.providers.stored import Document
from skyless.spec.stores import Address, StoreSettings
from skyless.spec.wire.buckets import Grant

MARK = "skyless-storage"  # the tag or label that holds the id of the record for which a bucket was made


class StoreError(Exception):
    """The message is for the user, and holds no secret."""


class Missing(StoreError):
    """The store says that there is no such bucket, or nothing at that path."""


class Refused(StoreError):
    """Another try would fare no better."""


class Unreachable(StoreError):
    """Try again. The call may or may not have taken effect."""


class Bucket(Protocol):
    """One address, and the credentials with which to reach it, if any."""

    def check(self) -> None:
        """Raises unless the address can be read."""

    def place(self) -> Grant:
        """Where it is, with no credentials."""

    def scoped(self, *, read_only: bool) -> Grant:
        """With credentials that expire, and that open only this address. `Refused` says why there are none."""

    def keys(self) -> Grant:
        """With the very credentials that it was opened with."""


@runtime_checkable
class Keepable(Bucket, Protocol):
    """A bucket that can be named storage."""

    def create(self, mark: str) -> str | None:
        """Returns what `proof` will say of it, or None if it may have been someone else who made it."""

    def proof(self) -> str | None:
        """What tells this bucket from any other that has had its name: its mark, where the store keeps one."""

    def put(self, key: str, data: bytes, mode: int) -> None: ...

    def begin_parts(self, key: str) -> str:
        """An upload's id, which another process may carry on with."""

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> str:
        """Parts count from 1, and all but the last are of one size. Returns a receipt."""

    def join_parts(self, key: str, upload: str, receipts: list[str], mode: int) -> None: ...

    def remove_some(self) -> bool:
        """Delete some of what it holds, or the bucket once it is empty. Returns whether it is gone."""


class Store(Protocol):
    def find_login(self, address: Address, settings: StoreSettings) -> Document | None:
        """The credentials on this machine, as JSON with no path or command in it."""

    def open_bucket(self, address: Address, settings: StoreSettings, login: Document | None) -> Bucket: ...

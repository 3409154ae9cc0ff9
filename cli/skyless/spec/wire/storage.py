"""Named storage, as users see it."""

from enum import StrEnum

from skyless.spec.model import Answer, Model
from skyless.spec.wire.views import Record


class StorageStatus(StrEnum):
    INIT = "INIT"  # its bucket is being made
    READY = "READY"
    DELETING = "DELETING"


class StorageView(Record):
    name: str
    launched_at: int  # when a task last began to use it
    store: list[str]  # always one
    last_use: str | None  # the command that launched that task
    status: StorageStatus
    location: str  # an address, or a folder
    owner: str
    persistent: bool
    created_by_skyless: bool  # if not, deleting it only forgets it
    problem: str | None = None  # why it is not deleted yet


class DeleteStorage(Model):
    forget: bool = False  # leave the bucket as it is


class StorageDeletion(Answer):
    under_way: bool  # False: there is no such storage, or no longer

"""Listing and deleting named storage."""

from skyless.sdk import client, local_server, login
from skyless.sdk.pacing import Pace
from skyless.sdk.results import RequestId, answered, deferred, get
from skyless.spec.errors import InvalidInputError, StorageError
from skyless.spec.problem import Problem
from skyless.spec.stores import check_storage_name
from skyless.spec.wire.storage import DeleteStorage, StorageDeletion, StorageStatus, StorageView


def storage_ls() -> RequestId[list[StorageView]]:
    """The workspace's named storage."""
    return answered(lambda: list(client.pages(StorageView, "storage")))


def storage_delete(name: str) -> RequestId[None]:
    """Delete named storage, with its bucket if Skyless made that. `get` waits until it is gone."""
    begun = answered(lambda: begin_deletion(name))

    def wait() -> None:
        if not get(begun):
            raise InvalidInputError(f"There is no storage {name}.")
        await_deletion(name)

    return deferred(wait)


def begin_deletion(name: str, *, forget: bool = False) -> bool:
    """Returns whether there is anything to wait for."""
    try:
        check_storage_name(str(name))
    except Problem as problem:
        raise InvalidInputError(f"{problem.cause}.") from None
    if not login.chosen().endpoint:
        local_server.share_credentials(client.local_home())
    path = client.route("storage", name, "delete")
    return client.call(StorageDeletion, "POST", path, DeleteStorage(forget=forget)).under_way


def await_deletion(name: str) -> None:
    pace = Pace()
    while found := [each for each in get(storage_ls()) if each.name == name and each.status is StorageStatus.DELETING]:
        if problem := found[0].problem:
            raise StorageError(
                f"Storage {name} is not deleted yet: {problem.rstrip('.')}.\n"
                f"  Skyless keeps trying. To leave the bucket as it is:  skyless storage delete {name} --forget"
            )
        pace.pause(changed=False)

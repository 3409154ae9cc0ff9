"""All that a task takes from buckets and URLs, in one form, whichever way it was written."""

from skyless.spec.mounts import StorageMount, is_url
from skyless.spec.problem import Problem, quote
from skyless.spec.stores import URL, check_storage_name, parse_address
from skyless.spec.task import TaskSpec
from skyless.spec.wire.buckets import MAX_BUCKETS

MAX_SOURCES = 200  # local paths, in one task


def buckets_of(task: TaskSpec) -> dict[str, StorageMount]:
    """By destination."""
    copied = {path: StorageMount(source=url, mode="COPY") for path, url in task.file_mounts.items() if is_url(url)}
    return copied | {path: mount for path, mount in task.storage_mounts.items() if mount.store != "volume"}


def local_sources(destination: str, mount: StorageMount) -> dict[str, str]:
    """The paths to upload, each by the destination of its `Mount`, which no place on a node can have."""
    paths = () if not mount.source or mount.url else (mount.source,) if isinstance(mount.source, str) else mount.source
    return {f"storage://{index}/{destination}": path for index, path in enumerate(paths)}


def bucket_faults(task: TaskSpec) -> list[str]:
    """They are not looked for earlier, since a name or an address may wait on a variable."""
    buckets = buckets_of(task)
    faults = [f"file_mounts: {quote(path)} {fault}." for path, mount in buckets.items() if (fault := _fault(mount))]
    if len(buckets) > MAX_BUCKETS:
        faults.append(f"file_mounts: a task may have at most {MAX_BUCKETS} buckets and URLs.")
    if sum(len(local_sources(*each)) for each in buckets.items()) > MAX_SOURCES:
        faults.append(f"file_mounts: a task's buckets may list at most {MAX_SOURCES} local sources.")
    return faults


def _fault(mount: StorageMount) -> str | None:
    if mount.url is None and (fault := mount.fault()):
        return fault
    if isinstance(mount.source, tuple) and any(map(is_url, mount.source)):
        return "lists an address among its sources, which must be local paths"
    try:
        if mount.url is None:
            check_storage_name(mount.name or "")
            return "cannot be made on Hugging Face; give an hf:// source" if mount.store == "hf" else None
        address = parse_address(mount.url)
    except Problem as problem:
        return f"cannot be used: {problem.cause}"
    if address.store == URL and mount.mode != "COPY":
        return "is a plain URL, which needs mode: COPY"
    if mount.store not in (None, address.store):
        return f"has store: {mount.store}, and its source is not there"
    return mount.fault()

"""Puts a task's workdir and file mounts on this node, as `rsync` without `--delete` would."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import time
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from . import mounts_outside as outside
from .manifest import Entry, MountError, read_manifest
from .mounts_tree import Cancelled, Fetch, TreeWriter, Verified, make_directory
from .node import Node

__all__ = ["MountError", "Place", "claim", "locate", "locked", "place"]

WORKDIR = "sky_workdir"


class Place(NamedTuple):
    destination: str  # as the user wrote it
    path: Path  # where the content is written
    link: Path | None  # the absolute path that is to lead there, if it is outside the home


class _Mount(NamedTuple):
    destination: str  # these three as in `Place`
    path: Path
    link: Path | None
    manifest: list[bytes]

    @property
    def is_directory(self) -> bool:
        return next(read_manifest(self.manifest), Entry("file", ())).kind == "dir"


def place(
    mounts: list[dict[str, Any]],
    *,
    home: Path,
    state: Path,
    shared_root: Path,
    fetch: Fetch,
    cancelled: Callable[[], bool],
    sudo: bool = False,
    spared: Sequence[Path] = (),
) -> None:
    """Safe to repeat after a kill at any point. Where destinations overlap, the later mount wins.

    Nothing is written at or under `spared`, where buckets are mounted.
    """

    def check() -> None:
        if cancelled():
            raise Cancelled

    content = outside.content_root(shared_root)

    def write(group: list[_Mount], records: Path) -> None:
        verified = Verified(records / "verified")
        for position, mount in enumerate(group):
            with _explained(mount.destination):
                if any(path in mount.path.parents for path in spared):
                    raise MountError(f"Cannot put files at {mount.destination}: that is inside a mounted bucket.")
                base, parts = _anchor(mount, mount.is_directory, [home, content])
                TreeWriter(base, parts, verified, fetch, check).write(_entries(mount, group[position + 1 :], spared))

    with contextlib.suppress(Cancelled), locked(state, check):
        home.mkdir(parents=True, exist_ok=True)
        places = [_locate(mount["destination"], home, content) for mount in mounts]
        located = [
            _Mount(mount["destination"], *places[index], list(fetch(list(mount["manifest"]))))
            for index, mount in enumerate(mounts)
        ]
        links = sorted({mount.link for mount in located if mount.link})
        if links:
            # Nodes on one machine share these paths, so they share one copy: the first writes it, the rest check it.
            with locked(outside.area(shared_root), check):
                for link in links:
                    outside.check_free(link, shared_root, sudo)
                content.mkdir(exist_ok=True)
                write([mount for mount in located if mount.link], outside.area(shared_root))
                for link in links:
                    with _explained(str(link)):
                        outside.link(link, shared_root, sudo)
        write([mount for mount in located if not mount.link], state)


def locate(destination: str, home: Path, shared_root: Path) -> Place:
    return Place(destination, *_locate(destination, home, outside.content_root(shared_root)))


@contextlib.contextmanager
def claim(where: Place, node: Node, check: Callable[[], None], *, directory: bool | None) -> Iterator[Path]:
    """Makes a destination the node's, by the rules of `place`, for content that is not an upload.

    Gives its real path, whose parent exists. With `directory` it is one too. With None, the caller puts a link there.
    """
    shared_root, sudo = node.shared_root, node.own_system and shutil.which("sudo") is not None
    content = outside.content_root(shared_root)
    with locked(outside.area(shared_root) if where.link else node.state / "mounts", check):
        node.home.mkdir(parents=True, exist_ok=True)
        if where.link:
            outside.check_free(where.link, shared_root, sudo)
            content.mkdir(exist_ok=True)
        base, parts = _anchor(where, directory is not False, [node.home, content])
        make_directory(base, parts if directory else parts[:-1])
        if where.link:
            outside.link(where.link, shared_root, sudo)
        yield base.joinpath(*parts)


def _locate(destination: str, home: Path, content: Path) -> tuple[Path, Path | None]:
    if "\0" in destination:
        raise MountError(f"Cannot put files at {destination!r}: a path cannot hold a NUL.")
    under_home = destination == "~" or destination.startswith("~/")
    spelled = f"{home}/{destination[1:]}" if under_home else os.path.join(home, WORKDIR, destination)
    path = Path(os.path.normpath("/" + spelled.lstrip("/")))
    if _within(path, home):
        return path, None
    if not destination.startswith("/"):
        raise MountError(f"Cannot put files at {destination}: it leads out of the node's home.")
    return content.joinpath(*path.parts[1:]), path


def _anchor(mount: _Mount | Place, is_directory: bool, own: list[Path]) -> tuple[Path, tuple[str, ...]]:
    """One of the node's own directories, and a way from it to the destination that passes through no link."""
    home = own[0]
    if mount.path in (home, home / WORKDIR) and not is_directory:
        raise MountError(f"Cannot put a file at {mount.destination}, which is a directory. Add the file's name.")
    if mount.path == home:
        return home, ()
    parent = Path(os.path.realpath(mount.path.parent))
    for base in own:
        real = Path(os.path.realpath(base))
        if _within(parent, real):
            return real, (*parent.relative_to(real).parts, mount.path.name)
    raise MountError(f"Cannot put files at {mount.destination}: a link on the way leads out of the node, to {parent}.")


def _entries(mount: _Mount, later: list[_Mount], spared: Sequence[Path]) -> Iterator[Entry]:
    """The mount's entries, less those that a later mount would only replace."""
    overlaid = {
        other.path.relative_to(mount.path).parts: other.is_directory
        for other in later
        if _within(other.path, mount.path)
    }
    overlaid.update({path.relative_to(mount.path).parts: False for path in spared if _within(path, mount.path)})
    for entry in read_manifest(mount.manifest):
        if not any(
            (entry.parts == parts and entry.kind != "dir") if is_directory else entry.parts[: len(parts)] == parts
            for parts, is_directory in overlaid.items()
        ):
            yield entry


def _within(path: Path, directory: Path) -> bool:
    return path == directory or directory in path.parents


@contextlib.contextmanager
def locked(directory: Path, check: Callable[[], None]) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("ab") as lock:
        while True:
            check()
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.02)
        yield


@contextlib.contextmanager
def _explained(destination: str) -> Iterator[None]:
    """Only the file system's errors are put in words. Those of `fetch` pass as they are."""
    try:
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, (ConnectionError, TimeoutError)):
            raise
        culprit = f" ({error.filename!r})" if error.filename else ""
        raise MountError(f"Cannot put files at {destination}: {error.strerror}{culprit}.") from error

"""Puts the cluster's volumes at their paths: before each job, and again when the machine has been restarted.

A volume comes as a folder, which needs at most a link, or as a disk, which `machine.disks` mounts.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from pathlib import Path, PurePosixPath
from typing import IO, Any, Callable

from . import disk
from . import mounts_outside as outside
from .container import wanted
from .manifest import MountError
from .node import Node
from .run import Run
from .shell import Unrunnable


def prepare(run: Run, volumes: list[dict[str, Any]]) -> None:
    from .machine.readiness import take

    with _lock_file(run.node) as lock:
        take(run, lock, fcntl.LOCK_EX, float("inf"))
        disk.save(_remembered(run.node), volumes)
        _place_all(run.node, volumes, run.tell, lambda: run.cancelled)


def require_clear(body: dict[str, Any], volumes: list[dict[str, Any]]) -> None:
    """A later task need not name the cluster's volumes, and its files must neither displace one nor land in it."""
    for entry in (*body["mounts"], *body.get("buckets", [])):
        written = entry.get("inside", entry["destination"])
        at = PurePosixPath(written if written.startswith(("/", "~")) else f"~/sky_workdir/{written}")
        for volume in volumes:
            if PurePosixPath(volume["path"]) in (at, *at.parents):
                raise Unrunnable(f"Cannot put files at {written}: the cluster has a volume at {volume['path']}.")


def restore(node: Node) -> None:
    """For whoever logs in before the next job. That job tries again, and says what is wrong."""
    with contextlib.suppress(OSError), _lock_file(node) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            _place_all(node, disk.load(_remembered(node)) or [], disk.say, lambda: False)
        except Unrunnable as error:
            disk.say(str(error))


def on_machine(node: Node, volume: dict[str, Any]) -> Path:
    """For a container, an absolute path is the image's, and the machine may have a use of its own for it."""
    written: str = volume["path"]
    if not written.startswith("/"):
        return node.home / written[2:]
    if not wanted.of(node):
        return Path(written)
    return Path(volume["folder"]) if volume.get("folder") else node.shared_root / "volumes" / "at" / written[1:]


def _place_all(
    node: Node, volumes: list[dict[str, Any]], tell: Callable[[str], None], cancelled: Callable[[], bool]
) -> None:
    for volume in volumes:
        written, path = volume["path"], on_machine(node, volume)
        try:
            if volume["folder"]:
                _link(node, Path(volume["folder"]), path)
            else:
                from .machine import disks

                disks.mount(node, volume, path, tell, cancelled)
        except (OSError, MountError) as error:
            raise Unrunnable(f"Cannot mount the volume at {written}: {str(error).rstrip('.')}.") from None
        if not (volume["read_only"] or os.access(path, os.W_OK)):
            tell(f"The volume at {written} belongs to another user, and this job cannot write to it.")


def _link(node: Node, folder: Path, path: Path) -> None:
    if not folder.is_dir():
        raise MountError(f"{folder} is not there")
    if os.path.realpath(path) == os.path.realpath(folder):
        return
    if node.home in path.parents:
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):  # as an image's ~/.cache. A mount would only hide it, so it is kept
            path.rename(path.with_name(f"{path.name}.before-volume"))
        path.symlink_to(folder)
        return
    sudo = node.own_system and shutil.which("sudo") is not None
    content = outside.content_root(node.shared_root).joinpath(*path.parts[1:])
    content.parent.mkdir(parents=True, exist_ok=True)
    with (outside.area(node.shared_root) / "lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        outside.check_free(path, node.shared_root, sudo)
        if not content.is_symlink():
            content.symlink_to(folder)
        outside.link(path, node.shared_root, sudo)


def _remembered(node: Node) -> Path:
    return node.state / "volumes.json"


def _lock_file(node: Node) -> IO[bytes]:
    return (node.state / "volumes.lock").open("ab")

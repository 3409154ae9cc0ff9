"""Mounts a volume's disk, and formats it first if it is new.

Reading a disk cannot prove it blank: the unwritten blocks of an encrypted EBS volume are noise. So it is formatted
only if Skyless made it, no job has run with it here or anywhere, and blkid recognises nothing on it.
"""

from __future__ import annotations

import hashlib
import os
import subprocess
import time
from pathlib import Path
from typing import Any, Callable

from ..downloads import Cancelled
from ..manifest import MountError
from ..node import Node
from .environment import SYSTEM_PATH

PATIENCE = 120.0  # seconds for an attached disk to appear
_NOTHING_FOUND = 2  # blkid's exit code


def mount(
    node: Node, volume: dict[str, Any], path: Path, tell: Callable[[str], None], cancelled: Callable[[], bool]
) -> None:
    """Safe to repeat after a kill at any point. The disk has a place of its own, from which `path` is bound."""
    key = hashlib.sha256(volume["name"].encode()).hexdigest()[:16]
    top, seen = node.shared_root / "volumes" / key, node.state / f"volume-{key}.seen"
    if not os.path.ismount(top):
        device = _await_device(volume["devices"], cancelled)
        if (source := _file_system(device)) is None:
            if not volume["unused"] or seen.exists():
                why = "it has been used before" if volume["ours"] else "Skyless did not make it"
                raise MountError(f"its disk, {device}, has no file system. It is not formatted, since {why}")
            tell(f"Formatting the new volume for {volume['path']}.")
            _as_root("mkfs.ext4", "-q", "-F", "-m0", "-Enodiscard", source := device)
        top.mkdir(parents=True, exist_ok=True)
        _as_root("mount", source, str(top))
    seen.touch()
    owner = f"{os.getuid()}:{os.getgid()}"
    if volume["ours"] and top.stat().st_uid != os.getuid():  # another image's user may have had it
        _as_root("chown", owner, str(top))
    folder = Path(os.path.realpath(top / (volume["sub_path"] or "")))
    if Path(os.path.realpath(top)) not in (folder, *folder.parents):
        raise MountError("its sub_path is a link that leads out of the volume")
    if not folder.exists():
        _make_folder(folder, owner)
    if not (path.exists() and path.samefile(folder)):
        if node.home not in path.parents and path.exists() and any(path.iterdir()):
            raise MountError("the machine has files there, which it would hide. Choose another path")
        if not path.exists():
            _make_folder(path, owner)
        _as_root("mount", "--bind", str(folder), str(path))


def _await_device(names: list[str], cancelled: Callable[[], bool]) -> str:
    deadline = time.monotonic() + PATIENCE
    while True:
        for name in names:
            if Path(name).is_block_device():
                return os.path.realpath(name)
        if cancelled():
            raise Cancelled
        if time.monotonic() > deadline:
            raise MountError(f"its disk did not appear as {' or '.join(names)} within {PATIENCE:g} s")
        time.sleep(0.2)


def _file_system(device: str) -> str | None:
    """What to mount: the disk or its one partition. None if nothing at all is recognised on it."""
    found = _probe(device)
    if found.get("USAGE") == "filesystem":
        return device
    if "TYPE" not in found and found.get("PTTYPE") in (None, "atari"):  # that table has no magic, so noise can pass
        _as_root("dd", f"if={device}", "of=/dev/null", "bs=1M", "count=1")  # blkid is as silent on what it cannot read
        return None
    parts = _as_root("lsblk", "--noheadings", "--raw", "--paths", "--output=NAME", device).split()[1:]
    mountable = [part for part in parts if _probe(part).get("USAGE") == "filesystem"]
    if len(mountable) != 1:
        what = found.get("TYPE") or f"a partition table with {len(mountable)} file systems"
        raise MountError(f"its disk, {device}, holds {what}, which Skyless does not mount")
    return mountable[0]


def _probe(device: str) -> dict[str, str]:
    lines = _as_root("blkid", "--probe", "--output", "export", device, tolerate=_NOTHING_FOUND).splitlines()
    return {line.partition("=")[0]: line.partition("=")[2] for line in lines}


def _make_folder(folder: Path, owner: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except PermissionError:
        _as_root("mkdir", "-p", str(folder))
        _as_root("chown", owner, str(folder))


def _as_root(*command: str, tolerate: int = 0) -> str:
    done = subprocess.run(
        [*(["sudo", "-n"] if os.geteuid() else []), *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={"PATH": SYSTEM_PATH},
    )
    if done.returncode not in (0, tolerate):
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise MountError(f"{command[0]} exited with code {done.returncode}: {said}")
    return done.stdout.decode(errors="replace")

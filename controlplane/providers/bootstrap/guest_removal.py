"""Skyless: ends a guest's processes and removes its files.

The arguments are its directory, `agent/processes.py` and `agent/container/engine.py`.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

GRACE = 7.0  # seconds; a little more than a supervisor gives its jobs
PATIENCE = 5.0  # for a boot program, or a supervisor on another machine, to see that it must go


def await_supervisors(top: Path) -> None:
    deadline = time.monotonic() + PATIENCE
    for path in top.glob("*/supervisor.lock"):
        with contextlib.suppress(OSError), path.open("rb") as lock:
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    break
                time.sleep(0.05)


def remove_links(top: Path) -> None:
    """Those of absolute file mounts, which a supervisor that was killed has left."""
    area = top / "shared/outside"
    with contextlib.suppress(FileNotFoundError):
        for entry in reversed(json.loads((area / "made.json").read_bytes())):
            path = entry["path"]
            if not entry["link"]:
                with contextlib.suppress(OSError):
                    os.rmdir(path)
            elif os.path.islink(path) and os.readlink(path) == f"{area}/content{path}":
                os.unlink(path)


def mounts_in(top: Path) -> list[Path]:
    """The innermost first. A system without /proc shows none."""
    try:
        fields = [line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    except FileNotFoundError:
        return []
    names = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field) for field in fields)
    return sorted((path for path in (Path(os.fsdecode(name)) for name in names) if top in path.parents), reverse=True)


def unmount(top: Path) -> None:
    """What a job has mounted here, such as a bucket or a file server, is not ours to empty."""
    for path in mounts_in(top):
        for command in (["umount", "-l"], ["fusermount3", "-uz"], ["fusermount", "-uz"]):
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                subprocess.run([*command, path], stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=True)
                break
    if left := mounts_in(top):
        raise RuntimeError(f"something is mounted at {left[0]}. Unmount it")


def remove_tree(top: Path) -> None:
    """Jobs leave read-only directories, and other nodes may be removing the same tree."""
    for _ in range(10):
        shutil.rmtree(top, ignore_errors=True)
        if not top.exists():
            return
        for parent, names, _ in os.walk(top):
            for path in (Path(parent, name) for name in names):
                with contextlib.suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        time.sleep(0.2)
    shutil.rmtree(top)


def main(directory: str, source: str, engine_source: str) -> None:
    top = Path(directory).expanduser().resolve()
    home = Path(os.path.expanduser("~")).resolve()
    if top in (home, *home.parents):
        raise ValueError("it holds the user's home")
    processes: dict[str, Any] = {"__name__": __name__}
    exec(source, processes)
    with contextlib.suppress(OSError):
        (top / "removed").touch()
    processes["end_marked"]("SKYLESS_GUEST", str(top), GRACE)
    await_supervisors(top)
    processes["end_marked"]("SKYLESS_GUEST", str(top), 0)
    engine: dict[str, Any] = {"__name__": __name__}
    exec(engine_source, engine)
    for record in top.glob(f"*/{engine['RECORD']}"):
        engine["remove"](record.parent)
    remove_links(top)
    unmount(top)
    remove_tree(top)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"skyless: {sys.argv[1]} is not yet removed: {error}")

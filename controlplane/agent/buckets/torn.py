"""Files that a managed job is still writing when the agent ends it.

The kernel closes them, and rclone would then upload half a checkpoint over a whole one. So they are taken out of its
cache while the job is suspended, which makes it pass over them. In a folder, they are renamed.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from pathlib import Path
from typing import Collection

from .. import disk
from ..run import Run
from . import daemon, open_files
from .cache import Cache
from .mount import listed

LARGEST_KEPT = 16 * 1024 * 1024  # bytes. It may be a log, and must not use up a notice


def set_aside(run: Run, pids: Collection[int], *, killing: bool) -> None:
    """`pids` are suspended, and about to get SIGKILL or else SIGTERM. One that handles that may yet finish its file."""
    doomed = {pid for pid in pids if killing or not open_files.survives_sigterm(pid)}
    for mount in listed(run.node):
        top = Path(os.path.realpath(mount.folder)) if mount.folder else mount.point
        writing = {pid: open_files.being_written(pid, top) for pid in pids}
        spared = {name for pid in pids if pid not in doomed for name in writing[pid]}
        for name in sorted({name for pid in doomed for name in writing[pid]} - spared):
            partial = (top / name).with_name(f".{os.path.basename(name)[:200]}.partial")
            with contextlib.suppress(OSError):
                if mount.folder:
                    (top / name).rename(partial)
                    kept = True
                elif (cache := Cache(mount)).is_dirty(name):
                    kept = _withdraw(run, cache.content(name), partial, mount.record["id"])
                else:
                    continue
                fate = f"is kept as {partial.name}" if kept else "is not uploaded"
                run.tell(f"{mount.destination}/{name} was still being written when the job was ended, and {fate}.")


def keep(run: Run) -> None:
    """Uploads the small ones under their other names, once the job's own files are queued."""
    usable = {mount.record["id"] for mount in listed(run.node) if daemon.is_up(mount) and not mount.held.exists()}
    for note in sorted(run.directory.glob("torn/*.json")):
        found = disk.load(note)
        with contextlib.suppress(OSError):
            if found["mount"] in usable:
                shutil.copyfile(note.with_suffix(""), found["path"])
    shutil.rmtree(run.directory / "torn", ignore_errors=True)


def _withdraw(run: Run, content: Path, partial: Path, mount_id: str) -> bool:
    if content.stat().st_size > LARGEST_KEPT:
        content.unlink()
        return False
    aside = run.directory / "torn" / hashlib.sha256(bytes(partial)).hexdigest()
    aside.parent.mkdir(exist_ok=True)
    shutil.move(str(content), aside)
    disk.save(aside.with_suffix(".json"), {"mount": mount_id, "path": str(partial)})
    return True

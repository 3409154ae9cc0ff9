"""Moves the objects that a renamed directory has left behind: see `journal`."""

from __future__ import annotations

from typing import Callable

from ..manifest import MountError
from ..mounts import locked
from . import commands, daemon, tools
from .journal import Journal
from .mount import Mount

SECONDS = 1800.0  # for one object, which the store copies by itself
GONE = (3, 4)  # rclone's exit codes


def mend(mount: Mount, journal: Journal, check: Callable[[], None]) -> None:
    if not journal.strays:
        return
    with locked(mount.directory / "mending", check):
        rclone, lease = tools.find_rclone(mount.node), mount.lease()
        if rclone is None:
            raise MountError("rclone is gone")
        journal.read()
        while journal.strays:
            name, home = next(iter(journal.strays.items()))
            old, new = (f"{lease.remote.rstrip('/')}/{each}" for each in (name, home))
            command = ["moveto", "--ignore-times", old, new] if home else ["deletefile", old]
            done = commands.call(
                [rclone.program, *command], lease.environment(mount.node), mount.directory, check, SECONDS
            )
            if done.code and done.code not in GONE:
                raise MountError(f"{name} could not be moved to {home}: {daemon.explain(done, lease)}")
            journal.note_mended(name)

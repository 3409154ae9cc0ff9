"""Keeps one mount going: renews its credentials, holds it when they run out, and mounts it again if it dies.

To hold a mount is to suspend its rclone. A job that uses it then waits in the kernel, and gets no error.
"""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from typing import Callable

from .. import disk
from ..link import Away, Link
from ..manifest import MountError
from ..mounts import locked
from ..node import RUN_MARKER
from ..processes import Tree
from ..run import Run
from ..runs import Runs
from . import daemon, grants, open_files, strays, tools
from .cache import Cache
from .journal import Journal
from .mount import Mount, listed

TICK = 0.5
ASK_EVERY = 10.0  # seconds, while a renewal is due
RETRY_EVERY = 10.0  # between tries to mount, or to mend
LONGEST_REFUSAL = 12 * 3600.0  # of holding a mount while the control plane answers, and renews nothing
LARGEST_LOG = 16 * 1024 * 1024


class _Retired(Exception):
    """The mount is no longer wanted."""


class Tender:
    """One mount's threads. Nothing that may be slow shares one with the watch on its credentials' expiry."""

    def __init__(self, mount: Mount, link: Link, runs: Runs, closing: threading.Event) -> None:
        self.mount = mount
        self.retired = threading.Event()
        self.uploading = False
        self._link = link
        self._runs = runs
        self._closing = closing
        self._journal = Journal(mount.log)
        self._refusal: tuple[float, str] | None = None  # since when the control plane has renewed nothing, and why
        self._asked = (0.0, 0)  # when, and at which of the link's recoveries
        self._told: set[Run] = set()
        self._told_why = ""
        self._paused = mount.node.state / f"paused-for-{mount.record['id']}"
        self._resume_jobs()  # if the last agent was killed while it had them suspended
        for step in (self._renew, self._watch, self._repair):
            threading.Thread(target=self._repeat, args=(step,), daemon=True).start()

    def _repeat(self, step: Callable[[], None]) -> None:
        said = None
        with contextlib.suppress(_Retired):
            while True:
                self._check()
                try:
                    step()
                    said = None
                except (MountError, OSError) as error:
                    if said != (said := type(error).__name__):
                        disk.say(f"the mount at {self.mount.destination} is not well: {error}")
                    self.retired.wait(TICK if step == self._watch else RETRY_EVERY)
                self.retired.wait(TICK)

    def _check(self) -> None:
        if self.retired.is_set() or self._closing.is_set():
            raise _Retired

    def _renew(self) -> None:
        mount, now, (asked_at, recoveries) = self.mount, time.time(), self._asked
        if now < mount.lease().renew_at:
            self._refusal = None
            return
        if abs(now - asked_at) < ASK_EVERY and recoveries == self._link.recoveries:
            return
        self._asked, why = (now, self._link.recoveries), ""
        try:
            grant = grants.ask(self._link, mount.record["key"])
        except Away:
            self._refusal = None
            return
        except MountError as refusal:
            grant, why = None, str(refusal)
        if grant is not None:
            with locked(mount.directory / "renewing", self._check):
                mount.lease().keep(grant)
        self._refusal = (self._refusal[0] if self._refusal else now), why

    def _watch(self) -> None:
        mount, journal, now = self.mount, self._journal, time.time()
        journal.read()
        cache = Cache(mount)
        refused = {name for name, failure in journal.failures.items() if failure.is_refusal and not mount.held.exists()}
        self.uploading = bool(journal.strays) or any(map(cache.is_dirty, journal.queued - refused))
        if not self.uploading and journal.offset > LARGEST_LOG:
            os.truncate(mount.log, 0)
        lease, refusal, was_held = daemon.lease_in_use(mount), self._refusal, mount.held.exists()
        # Early if that leaves nothing in the cache, so that a node which then stops itself has nothing to lose.
        hold = now >= lease.lapses_at or (now >= lease.wanes_at and (was_held or not self.uploading))
        hold = hold and not (refusal and now > refusal[0] + LONGEST_REFUSAL)
        going = [run for run in self._runs.open() if not run.record.ended]
        if hold:
            mount.held.touch()
            if refusal and refusal[1]:
                mount.refused.touch()
            # A process that waits for a suspended rclone may not die, even of SIGKILL.
            ending = any(run.cancelled or (run.record.outcome and run.record.ended_at is None) for run in going)
            daemon.send(mount, signal.SIGCONT if ending else signal.SIGSTOP)
            why = f" ({refusal[1].rstrip('.')})" if refusal and refusal[1] else ""
            for run in set(going) - (self._told if why in ("", self._told_why) else set()):
                run.tell(
                    f"The credentials for {mount.source} are running out, and the control plane has not renewed "
                    f"them{why}. Whatever uses {mount.destination} waits until it does."
                )
            self._told, self._told_why = set(going), why or self._told_why
        elif was_held or self._told:
            daemon.send(mount, signal.SIGCONT)
            mount.refused.unlink(missing_ok=True)
            mount.held.unlink(missing_ok=True)
            for run in self._told.intersection(going) if now < lease.wanes_at else ():
                run.tell(f"The credentials for {mount.source} are renewed.")
            self._told = set()

    def _repair(self) -> None:
        mount = self.mount
        if time.time() >= mount.lease().wanes_at or not mount.lease().grant:
            return
        if not daemon.is_up(mount) or self._is_due_for_replacement():
            with locked(mount.directory, self._check):
                if any(other.top == mount.top for other in listed(mount.node)):
                    self._mount_again()
        if self._journal.strays:
            journal = Journal(mount.log)
            journal.read()
            strays.mend(mount, journal, self._check)

    def _is_due_for_replacement(self) -> bool:
        mount, now = self.mount, time.time()
        if not daemon.is_outdated(mount) or now < (lease := daemon.lease_in_use(mount)).replace_at:
            return False
        return now >= lease.wanes_at or not (self.uploading or open_files.in_use(mount.point))

    def _mount_again(self) -> None:
        """The jobs are suspended meanwhile, so that none finds an empty folder there."""
        mount = self.mount
        if (rclone := tools.find_rclone(mount.node)) is None:
            raise MountError("rclone is gone")
        self._paused.touch()
        for tree in self._trees():
            tree.freeze()
        try:
            if not daemon.is_up(mount) or self._is_due_for_replacement():
                daemon.start(mount, rclone, self._check)
                disk.say(f"mounted {mount.destination} again")
        finally:
            self._resume_jobs()

    def _resume_jobs(self) -> None:
        if self._paused.exists():
            for tree in self._trees():
                tree.send(tree.living(), signal.SIGCONT)
            self._paused.unlink(missing_ok=True)

    def _trees(self) -> list[Tree]:
        going = [run for run in self._runs.open() if run.record.outcome is None]
        return [Tree(RUN_MARKER, run.marker, self.mount.node.own_system) for run in going]

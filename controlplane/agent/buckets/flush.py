"""The wait, at the end of a run, for what it wrote to reach the buckets."""

from __future__ import annotations

import contextlib
import functools
import time
from typing import Callable

from ..manifest import MountError
from ..run import Run
from ..script import Verdict
from . import daemon, open_files, strays, torn
from .cache import Cache
from .journal import TRIES, Journal
from .mount import Mount, listed

PATIENCE = 600.0  # seconds after a cancel; and for uploads that fail or make no headway
UNQUEUED_SECONDS = 30.0
QUIET_SECONDS = 3.0  # of waiting, before the job's log says so
NOTICE_SPARED = 1.0  # seconds, to report how the run ended
CLOCK_SLACK = 0.05  # file times lag the clock by up to a tick
HEADWAY = 1024 * 1024  # bytes


class _OutOfTime(Exception):
    """The run may wait no longer."""


def conclude(run: Run, verdict: Verdict) -> Verdict:
    """A run whose scripts have succeeded does so only once its files are uploaded."""
    problem = _flush(run)
    if problem is None:
        return verdict._replace(ended_at=None)
    if run.record.ending:
        return Verdict(run.record.ending, None, problem)
    return Verdict("failed_setup" if run.record.progress == "preparing" else "failed", None, problem)


def salvage(run: Run) -> None:
    """For any other run, once its processes are gone."""
    if not (run.directory / "flush.failed").exists():
        torn.keep(run)
        _flush(run)


def drain(mount: Mount, since: float, check: Callable[[], None], tell: Callable[[str], None]) -> None:
    """Waits for the files that were written between `since` and now, or raises `MountError`."""
    began, cache, journal = time.time(), Cache(mount), Journal(mount.log)
    journal.read()
    watch, told = _Watch(mount, journal), False
    while True:
        # One that has been written since is another job's.
        sizes = {
            name: found.st_size
            for name, found in cache.dirty()
            if found.st_ctime >= since - CLOCK_SLACK and not began < cache.written_at(name) <= time.time()
        }
        still_open = sizes.keys() & open_files.held(open_files.everyone(), mount.point) if sizes else set()
        still_open |= watch.never_queued(set(sizes))
        waiting = sizes.keys() - still_open
        if not waiting:
            break
        look_again_at = time.monotonic() + UNQUEUED_SECONDS / 3
        while (waiting := set(filter(cache.is_dirty, waiting))) and time.monotonic() < look_again_at:
            check()
            watch.judge(waiting)
            if not told and time.time() > began + QUIET_SECONDS:
                told, megabytes = True, sum(sizes[name] for name in waiting) / 1e6
                tell(f"Waiting for {_files(len(waiting))} ({megabytes:,.1f} MB) to reach {mount.source}.")
            time.sleep(min(0.05 + len(waiting) / 2000, 2))
    journal.read()
    strays.mend(mount, journal, check)
    for name in sorted(still_open)[:10]:
        tell(f"{mount.destination}/{name} is still open in a process, and is uploaded only when that closes it.")


def _flush(run: Run) -> str | None:
    """What went wrong, if anything. The log has been told."""
    give_up_at = float("inf")

    def check(mount: Mount) -> None:
        nonlocal give_up_at
        record, now, held = run.record, time.time(), mount.held.exists()
        run.note_waiting(held)
        if record.ending:
            give_up_at = min(give_up_at, now if record.ending == "lost" else now + PATIENCE)
        if record.ending and run.notice.at is not None:
            give_up_at = min(give_up_at, run.notice.at - NOTICE_SPARED)
        if now >= give_up_at or (record.ending == "cancelled" and mount.refused.exists()):
            raise _OutOfTime

    problems = []
    for mount in listed(run.node):
        try:
            if mount.uploads:
                drain(mount, run.record.assigned_at, functools.partial(check, mount), run.tell)
        except _OutOfTime:
            problems.append(f"Some files in {mount.destination} had not reached {mount.source} when the job was ended.")
        except (MountError, OSError) as error:
            problems.append(f"Files in {mount.destination} cannot be uploaded to {mount.source}: {error}")
    run.note_waiting(False)
    for problem in problems:
        run.tell(problem)
        with contextlib.suppress(OSError):
            (run.directory / "flush.failed").touch()
    return problems[0] if problems else None


class _Watch:
    """Tells an upload that is slow from one that cannot succeed."""

    def __init__(self, mount: Mount, journal: Journal) -> None:
        self._mount = mount
        self._journal = journal
        self._known = dict(journal.failures)
        self._count = self._moved = 0
        self._headway_at = time.monotonic()

    def never_queued(self, names: set[str]) -> set[str]:
        """Those that an idle rclone leaves alone. They are open in a process that is hidden from us, as root's are."""
        idle = time.monotonic() > self._headway_at + UNQUEUED_SECONDS and daemon.is_up(self._mount)
        return names - self._journal.queued - self._journal.failures.keys() if idle else set()

    def judge(self, waiting: set[str]) -> None:
        mount, now = self._mount, time.monotonic()
        self._journal.read()
        failing = {name: each for name, each in self._journal.failures.items() if name in waiting}
        moved = open_files.bytes_moved(daemon.pid(mount) or 0)
        sending = abs(moved - self._moved) > HEADWAY and all(each.tries < TRIES for each in failing.values())
        if len(waiting) != self._count or sending or mount.held.exists():
            self._count, self._moved, self._headway_at = len(waiting), moved, now
        stalled = now > self._headway_at + PATIENCE
        for name, failure in failing.items():
            if stalled or (failure.is_refusal and failure != self._known.get(name) and not mount.held.exists()):
                raise MountError(f"{name}: {mount.lease().scrub(failure.cause)}")
        if stalled:
            cause = "nothing has been sent" if daemon.is_up(mount) else "the bucket has not been mounted"
            raise MountError(f"{min(waiting)}: {cause} for {PATIENCE / 60:.0f} minutes")


def _files(count: int) -> str:
    return f"{count:,} file{'' if count == 1 else 's'}"

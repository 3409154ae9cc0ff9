"""A mount's rclone. It holds a lock for as long as it lives, and is the node's process and no job's.

Whoever starts or stops it holds the lock of the mount's directory.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import threading
import time
from typing import Callable

from ..manifest import MountError
from . import commands, mountpoints, options, tools
from .lease import Lease
from .mount import Mount

START_SECONDS = 120.0
STOP_SECONDS = 5.0
STARTED = "started.json"  # the lease that it was started with
IMPATIENT = ("--retries=1", "--low-level-retries=3", "--contimeout=10s")
NOT_FOUND = 3  # rclone's exit code


def pid(mount: Mount) -> int | None:
    """None unless it lives."""
    lock = mount.directory / mountpoints.LOCK
    with contextlib.suppress(FileNotFoundError):
        if mountpoints.is_locked(lock):
            return int(lock.read_bytes() or 0) or None
    return None


def is_up(mount: Mount) -> bool:
    return pid(mount) is not None and bool(mountpoints.within(mount.point))


def is_outdated(mount: Mount) -> bool:
    """Whether it was started with credentials that have since been replaced, and that it cannot read again."""
    started, latest = Lease(mount.directory, STARTED), mount.lease()
    return bool(started.grant and latest.grant) and started.fingerprint != latest.fingerprint


def lease_in_use(mount: Mount) -> Lease:
    return Lease(mount.directory, STARTED) if is_outdated(mount) else mount.lease()


def send(mount: Mount, number: int) -> None:
    if process := pid(mount):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, number)


def probe(mount: Mount, rclone: tools.Rclone, check: Callable[[], None]) -> None:
    """rclone would mount a bucket that it cannot read. A folder that is not there is quick to list."""
    lease = mount.lease()
    if lease.grant["kind"] == "folder":
        return
    argv = [rclone.program, "lsf", *IMPATIENT, f"{lease.remote.rstrip('/')}/.skyless-probe/"]
    done = commands.call(argv, lease.environment(mount.node), mount.directory, check, START_SECONDS)
    if done.code:
        raise MountError(explain(done, lease))


def explain(done: commands.Done, lease: Lease) -> str:
    if done.code == NOT_FOUND:
        return "there is no such bucket"
    anonymous = not lease.grant.get("credentials") and not lease.grant.get("identity")
    return _cause(done.complaint, lease) + (" (it was asked with no credentials)" if anonymous else "")


def start(mount: Mount, rclone: tools.Rclone, check: Callable[[], None]) -> None:
    """What an earlier rclone left in the cache is uploaded by this one."""
    node, lease = mount.node, mount.lease()
    argv = [
        *(rclone.program, "mount", lease.remote, str(mount.point), f"--cache-dir={mount.directory / 'cache'}"),
        *("--verbose", "--use-json-log", "--stats=0", "--poll-interval=0", "--allow-non-empty"),
        *(["--allow-other"] if tools.lets_others_in(node) else []),
        *options.flags(mount.record, rclone.version, shutil.disk_usage(mount.directory).free),
    ]
    stop(mount)
    mount.point.mkdir(exist_ok=True)
    lease.copy_to(STARTED)
    lock_file = mount.directory / mountpoints.LOCK
    lock_file.unlink(missing_ok=True)  # a child of the last rclone may still hold it
    with lock_file.open("wb", buffering=0) as lock, mount.log.open("ab") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)
        logged = log.tell()
        # The shell writes the process id, so that it is there even if the agent is killed at this moment.
        process = subprocess.Popen(
            ["/bin/sh", "-c", f'echo $$ >{mountpoints.LOCK} && exec "$@"', "rclone", *argv],
            env={**lease.environment(node), "PATH": tools.path(node)},
            cwd=mount.directory,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    deadline = time.monotonic() + START_SECONDS
    try:
        while not is_up(mount):
            check()
            if process.returncode is not None or time.monotonic() > deadline:
                raise MountError(_why_not(mount, logged))
            time.sleep(0.02)
    except BaseException:
        process.kill()
        close(mount)
        raise


def stop(mount: Mount) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        send(mount, number)
        send(mount, signal.SIGCONT)
        deadline = time.monotonic() + STOP_SECONDS
        while pid(mount) and time.monotonic() < deadline:
            time.sleep(0.01)
    mountpoints.detach_buckets(mount.point)


def close(mount: Mount) -> None:
    """Stops it, and leaves the destination leading nowhere, so that nothing is written there in vain."""
    stop(mount)
    if not mount.on_file_server:
        with contextlib.suppress(OSError):
            mount.point.rmdir()


def _why_not(mount: Mount, logged: int) -> str:
    with mount.log.open("rb") as log:
        log.seek(logged)
        said = log.read(1 << 20)
    cause = commands.last_words(said)
    with contextlib.suppress(ValueError, KeyError, TypeError):
        cause = json.loads(cause)["msg"]
    cause = _cause(cause, mount.lease())
    if b"fusermount" in said and (b"not permitted" in said or b"ermission denied" in said):
        return f"this node is not permitted to mount. {tools.advice(mount.node)}"
    return cause


def _cause(said: str, lease: Lease) -> str:
    return lease.scrub(said.rpartition("last error was: ")[2]).lstrip("0123456789/: ")

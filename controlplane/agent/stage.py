"""One script of a run (`setup`, `run` or a hook) as the agent sees it: through a lock and a status file.

The agent takes the lock and passes it to the runner, so from before the runner exists until it has written the status,
the lock is held. Whoever gets the lock therefore knows everything:

    no status file           the script has not started, and no runner is about to start it
    blank, or "started PID"  it was claimed, and its runner died: the script is lost, and is never started again
    any other status         it has ended
"""

from __future__ import annotations

import contextlib
import fcntl
import marshal
import os
import subprocess
import sys
import threading
from typing import NamedTuple

from . import masking
from .run import Run
from .runner import boot_id
from .shell import Command

# Imports the runner as this package was imported: from a directory or a zip, and under whatever name.
BOOTSTRAP = (
    "import sys; root, module, status, lock = sys.argv[1:]; sys.path.insert(0, root); "
    "__import__(module, fromlist=['main']).main(status, int(lock))"
)


class Status(NamedTuple):
    kind: str  # "exited", "killed", "unstarted" or "lost"
    number: int = 0  # the exit code, signal or errno
    started_at: float | None = None
    ended_at: float | None = None


class Stage:
    def __init__(self, run: Run, name: str) -> None:
        self.name = name
        self._run = run
        self._lock = run.directory / f"{name}.lock"
        self._status = run.directory / f"{name}.status"
        self._awaited = False

    def claimed_at(self) -> float | None:
        try:
            return self._status.stat().st_mtime
        except FileNotFoundError:
            return None

    def busy(self) -> bool:
        """Whether a runner holds the lock. If so, the run's lifecycle is woken when it lets go."""
        with self._lock.open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return False
            except BlockingIOError:
                pass
        if not self._awaited:
            self._awaited = True
            threading.Thread(target=self._await_release, daemon=True).start()
        return True

    def status(self) -> Status | None:
        """How the script ended, or None if it has not started. Ask only when the stage is not busy."""
        words = self._words()
        if words is None:
            return None
        if not words or words[0] == "started":
            return Status("lost")
        # The runner names the boot if it got SIGTERM. A shutdown sends that to all, and a script may exit 0 on it.
        if words[4:] and words[4] != boot_id():
            return Status("lost")
        return Status(words[0], int(words[1]), *map(float, words[2:4]))

    def script(self) -> int | None:
        """The script's process id, from just after it starts until its status is written."""
        words = self._words() or []
        return int(words[1]) if len(words) == 2 and words[0] == "started" else None

    def has_ended(self) -> bool:
        """Whether the status is written, even if the runner has yet to let go of the lock."""
        words = self._words()
        return bool(words and words[0] != "started")

    def start(self, command: Command) -> None:
        run = self._run
        orders = run.orders or {}
        envs = set(orders.get("env_names", ()))
        secrets = [value for name, value in orders.get("secrets", {}).items() if name not in envs]
        package = __name__.rpartition(".")[0]
        root = os.path.abspath(__file__)
        for _ in __name__.split("."):
            root = os.path.dirname(root)
        argv = [sys.executable, "-I", "-S", "-c", BOOTSTRAP, root, f"{package}.runner", str(self._status)]
        with self._lock.open("ab") as lock, run.log.open("ab") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            runner = subprocess.Popen(
                [*argv, str(lock.fileno())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                cwd=run.node.workdir,
                env={**os.environ, **run.markers(self.name)},
                start_new_session=True,
            )
        threading.Thread(target=runner.wait, daemon=True).start()
        assert runner.stdin is not None
        with contextlib.suppress(BrokenPipeError), runner.stdin:
            runner.stdin.write(marshal.dumps((tuple(command), masking.known(secrets))))

    def _words(self) -> list[str] | None:
        try:
            return self._status.read_bytes().strip(b"\0").decode().split()
        except FileNotFoundError:
            return None

    def _await_release(self) -> None:
        with contextlib.suppress(OSError), self._lock.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
        self._awaited = False
        self._run.wake_lifecycle.set()

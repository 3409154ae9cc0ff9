"""The process that the provider started. While it lives the pod or allocation is held, and it may be PID 1."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from .. import disk, mounts_outside, processes
from ..buckets import mountpoints
from ..node import KILL_GRACE, NODE_MARKER
from . import layout

TICK = 0.1
STEADY = 60.0  # seconds that an agent must last to count as one that works
LONGEST_PAUSE = 10.0
# A scheduler may send SIGTERM to every process. The children inherit it blocked, and the agent then takes it as notice.
CHILD = (
    "import sys; code, module = sys.argv[1:3]; sys.path.insert(0, code); "
    "sys.exit(__import__(module, fromlist=['main']).main(sys.argv[3:]))"
)


class Supervisor:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._boot = disk.load(directory / layout.BOOT)
        self._marker = f"{self._boot['attempt']}-{self._boot['index']}"
        self._shared = directory.parent / layout.SHARED
        self._made: list[dict[str, object]] = []  # kept, since another node may remove a shared directory first
        self._child: subprocess.Popen[bytes] | None = None
        self._leave_at = float("inf")

    def serve(self) -> int:
        (self._directory / layout.NOTICE).unlink(missing_ok=True)
        signal.signal(signal.SIGTERM, self._take_notice)
        signal.signal(signal.SIGHUP, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        try:
            return self._keep_agent()
        finally:
            self._clear_up()

    def _keep_agent(self) -> int:
        installed, worked_at, pause = False, time.monotonic(), TICK
        while not self._must_leave(has_agent=installed):
            began = time.monotonic()
            code = self._run("__main__" if installed else "guest.install", has_agent=installed)
            if code is None or (self._directory / "halted").exists():
                break
            if code == 0 and not installed:
                installed, worked_at = True, time.monotonic()
                continue
            if time.monotonic() - began > STEADY:
                worked_at, pause = time.monotonic(), TICK
            if time.monotonic() - worked_at > self._boot["patience"]:
                disk.say("giving up: the agent does not stay alive")
                return 1
            disk.say(f"{'the agent' if installed else 'the set-up'} ended with status {code}, and will start again")
            resume_at, pause = time.monotonic() + pause, min(pause * 2, LONGEST_PAUSE)
            while time.monotonic() < resume_at and not self._must_leave(has_agent=installed):
                self._tick()
        return 0

    def _run(self, module: str, has_agent: bool) -> int | None:
        """The child's exit status, or None if the node must go first."""
        package = __name__.rsplit(".", 2)[0]
        arguments = [str(self._directory / layout.CODE), f"{package}.{module}", str(self._directory)]
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            self._child = child = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", CHILD, *arguments],
                stdin=subprocess.DEVNULL,
                cwd="/",
                env={**os.environ, NODE_MARKER: self._marker},
            )
        except OSError as error:
            disk.say(f"cannot start a process: {error}")
            return 1
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        while child.returncode is None:
            if self._must_leave(has_agent):
                return None
            self._tick()
        return child.returncode

    def _tick(self) -> None:
        time.sleep(TICK)
        self._recall_links()
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if self._child and pid == self._child.pid:
                    self._child.returncode = os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status)

    def _recall_links(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._made = mounts_outside.read_ledger(self._shared) or self._made

    def _take_notice(self, *_: object) -> None:
        if self._leave_at == float("inf") and not self._removed():
            seconds, now = self._boot["notice_seconds"], time.time()
            self._leave_at = time.monotonic() + seconds
            disk.save_if_possible(self._directory / layout.NOTICE, {"at": now + seconds, "given_at": now})

    def _must_leave(self, has_agent: bool) -> bool:
        return self._removed() or self._leave_at < (time.monotonic() if has_agent else float("inf"))

    def _removed(self) -> bool:
        try:
            (self._directory / layout.BOOT).stat()
        except FileNotFoundError:
            return True
        except OSError:
            return False  # a file server that falters has removed nothing
        return os.path.exists(self._directory.parent / layout.REMOVED)

    def _clear_up(self) -> None:
        if self._child and self._child.returncode is None:
            self._child.kill()
        grace = max(min(KILL_GRACE, self._leave_at - time.monotonic()), 0)
        try:
            processes.end_marked(NODE_MARKER, self._marker, grace)
            mountpoints.detach_dead_buckets(self._directory.parent)
            self._recall_links()
            if not self._boot["home"]:
                mounts_outside.remove_listed(self._made, self._shared)
        except (processes.Survivors, OSError) as error:
            disk.say(str(error))
        disk.say("this node has stopped")


def main() -> None:
    os.chdir("/")
    sys.exit(Supervisor(Path(sys.argv[1])).serve())

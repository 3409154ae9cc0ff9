"""The detached process that starts one script, copies its output to the log, masked, and records how it ended.

It inherits the stage's lock from the agent and keeps it until the status is written. The command arrives on standard
input, since it holds secrets, and standard output is the log. It then stays for as long as the script's background
processes do: it reads their output, so that they get no SIGPIPE, and adopts them, so that they can be found.

Every script waits for this process to start, so it imports next to nothing.
"""

from __future__ import annotations

import errno
import marshal
import os
import select
import signal
import sys
import time

from .masking import Masker

STATUS_BYTES = 256
QUIET = 0.1  # seconds of silence after which output that outlasts the script (`exec > >(tee log)`) is taken as done
LONGEST_TAIL = 1.0
PAUSE = 0.5  # seconds of silence after which the few bytes that might have begun a secret are shown
PR_SET_CHILD_SUBREAPER = 36


def main(status_path: str, lock: int) -> None:
    os.set_inheritable(lock, False)
    try:
        (argv, env, hosts), secrets = marshal.loads(sys.stdin.buffer.read())
    except (EOFError, ValueError):
        return  # the agent died before it had said everything, and its successor will start another runner
    directory = os.path.dirname(status_path)
    if hosts:
        from . import namespace

        if not namespace.show_hosts(hosts):
            namespace.say_names_do_not_resolve(directory)
    script = _Script(sealed=os.path.join(directory, "sealed"), masker=Masker(secrets) if secrets else None)
    status = _claim(status_path)
    try:
        pid = script.start(argv, env)
    except OSError as error:
        _write_status(status, f"unstarted {error.errno or errno.EINVAL}")
        return
    started_at = time.time()
    os.pwrite(status, f"started {pid}".encode(), 0)
    result = script.wait()
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.fsync(1)
    except OSError:
        pass
    _write_status(status, f"{result} {started_at} {time.time()} {boot_id() if script.told_to_end else ''}")
    os.close(lock)
    script.outlast()


def boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return ""


def _claim(path: str) -> int:
    """Only one process ever creates this file. Its space is taken now, in case the script fills the disk."""
    status = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    os.write(status, b" " * STATUS_BYTES)
    directory = os.open(os.path.dirname(path), os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)
    return status


def _write_status(status: int, text: str) -> None:
    os.pwrite(status, text.encode().ljust(STATUS_BYTES), 0)
    os.fsync(status)


def _adopt_orphans() -> bool:
    if sys.platform != "linux":
        return False
    try:
        import ctypes

        return bool(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)
    except (ImportError, OSError, AttributeError):
        return False


class _Script:
    def __init__(self, sealed: str, masker: Masker | None) -> None:
        self._sealed = sealed
        self._masker = masker
        self._adopts = _adopt_orphans()
        self._pid = 0
        self._result = ""
        self._has_children = True
        self.told_to_end = False
        self._output: int | None = None
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # SIGTERM is meant for the script. The runner stays to log its last words, and leaves once it has gone.
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "told_to_end", True))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def start(self, argv: list[bytes], env: dict[bytes, bytes]) -> int:
        self._output, sink = os.pipe()
        self._pid = os.posix_spawn(
            argv[0],
            argv,
            env,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, sink, 1),
                (os.POSIX_SPAWN_DUP2, sink, 2),
            ],
            setpgroup=0,  # so that `kill -9 0` in the script spares the runner
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
        )
        os.close(sink)
        if self.told_to_end:
            os.kill(self._pid, signal.SIGTERM)
        return self._pid

    def wait(self) -> str:
        """Returns "exited CODE" or "killed SIGNAL", once all that the script printed is in the log."""
        while not self._result:
            self._step(None)
        self._step(0)  # one read empties a pipe, however late it is
        deadline = time.monotonic() + LONGEST_TAIL
        while self._output is not None and time.monotonic() < deadline and self._step(QUIET):
            pass
        self._release()
        return self._result

    def outlast(self) -> None:
        while self._output is not None or self._has_children:
            self._step(None)
        while not self._adopts and self._group_lives():  # its members are found through the runner's session
            time.sleep(0.25)

    def _step(self, timeout: float | None) -> bool:
        """Handles the next output or signal, and says whether there was any."""
        sources = [self._signals] if self._output is None else [self._signals, self._output]
        pausing = timeout is None and self._masker is not None and self._masker.holds_little
        ready = select.select(sources, [], [], PAUSE if pausing else timeout)[0]
        if pausing and not ready:
            self._release()
        if self._output is not None and self._output in ready:
            self._copy(self._output)
        if self._signals in ready:
            os.read(self._signals, 4096)
            self._reap()
        return bool(ready)

    def _copy(self, output: int) -> None:
        data = os.read(output, 1 << 20)
        if data:
            self._log(self._masker.feed(data) if self._masker else data)
        else:
            os.close(output)
            self._output = None
            self._release()

    def _release(self) -> None:
        if self._masker:
            self._log(self._masker.release())

    def _log(self, data: bytes) -> None:
        try:
            while data and not os.access(self._sealed, os.F_OK):
                data = data[os.write(1, data) :]
        except OSError:
            pass  # on a full disk the output is lost, and the script goes on

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                self._has_children = False
                return
            if pid == 0:
                return
            if pid == self._pid and not self._result:
                killed = os.WIFSIGNALED(status)
                self._result = f"killed {os.WTERMSIG(status)}" if killed else f"exited {os.WEXITSTATUS(status)}"

    def _group_lives(self) -> bool:
        try:
            os.killpg(self._pid, 0)
        except OSError:
            return False
        return True

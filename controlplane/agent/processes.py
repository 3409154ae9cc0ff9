"""Ends whole process trees, found by a variable in their environment.

A process id on disk may name a stranger by the time it is read, but a marker is inherited and names only its own. A
process that has dropped the marker (`env -i`) is found through its parent or its session, and is remembered once seen.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from typing import Callable, Iterable, Iterator, NamedTuple

KILL_PATIENCE = 10.0  # seconds for a killed process to go; releasing a GPU can take several
STOP_PATIENCE = 2.0  # seconds for a process to obey SIGSTOP, or to finish exiting


class Survivors(RuntimeError):
    """Some processes outlived SIGKILL: they belong to another user, or are stuck in the kernel."""


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    born: bytes  # tells it from a later process with the same id
    marked: bool
    suspended: bool


def end_marked(variable: str, value: str, grace: float, sudo: bool = False) -> None:
    """Ends every process that has `variable=value` in its environment, and all their descendants, but not the caller.

    They get SIGTERM, and SIGKILL after `grace` seconds. Returns as soon as none is left, or raises `Survivors`.
    With `sudo`, descendants that run as another user are signalled as root.
    """
    Tree(variable, value, sudo).end(grace)


class Tree:
    longest_pause = 0.1  # seconds between looks at processes that are to exit

    def __init__(self, variable: str, value: str, sudo: bool) -> None:
        self._marker = os.fsencode(f"{variable}={value}")
        self._sudo = sudo
        self._seen: set[tuple[int, bytes]] = set()

    def living(self) -> dict[int, Process]:
        others = list(self._others())
        dependants: dict[int, list[Process]] = {}
        for process in others:
            dependants.setdefault(process.parent, []).append(process)
            dependants.setdefault(process.session, []).append(process)
        found: dict[int, Process] = {}
        queue = [process for process in others if process.marked or (process.pid, process.born) in self._seen]
        while queue:
            process = queue.pop()
            if process.pid not in found:
                found[process.pid] = process
                queue += dependants.get(process.pid, [])
        self._seen = {(process.pid, process.born) for process in found.values()}
        return found

    def end(self, grace: float) -> None:
        asked = self.freeze()
        self.send(asked, signal.SIGTERM)
        self.send(asked, signal.SIGCONT)
        if asked and not self.await_exit(asked, countdown(grace)):
            self.kill()

    def freeze(self) -> set[int]:
        """Suspends the tree, so that nothing is forked between listing it and signalling it."""
        frozen: set[int] = set()
        for _ in range(20):  # bounded, because another user's process cannot be suspended and may go on forking
            living = set(self.living())
            if living <= frozen:
                break
            self.send(living - frozen, signal.SIGSTOP)
            frozen |= living
        return living

    def holds(self, pid: int) -> bool:
        """After `freeze`, whether it caught this process, which may have been on its way out already."""
        for _ in polls(countdown(STOP_PATIENCE)):
            process = self.living().get(pid)
            if process is None or process.suspended:
                return process is not None
        return True

    def await_exit(self, asked: set[int], time_left: Callable[[], float]) -> bool:
        """Says whether the tree has gone in time. `asked` have had their SIGTERM."""
        for _ in polls(time_left, self.longest_pause):
            living = self.living()
            if not living:
                return True
            # A new child of a process that is shutting down may be its clean-up, and is left to finish.
            strays = {pid for pid, process in living.items() if pid not in asked and process.parent not in living}
            self.send(strays, signal.SIGTERM)
            asked = asked | strays
        return False

    def kill(self) -> None:
        for _ in polls(countdown(KILL_PATIENCE)):
            left = self.freeze()
            if not left:
                return
            self.send(left, signal.SIGKILL)
        survivors = sorted(self.living())
        if survivors:
            raise Survivors(f"These processes could not be ended: {', '.join(map(str, survivors))}.")

    def send(self, pids: Iterable[int], number: int) -> None:
        refused = []
        for pid in pids:
            try:
                os.kill(pid, number)
            except ProcessLookupError:
                pass
            except PermissionError:
                refused.append(str(pid))
        if refused and self._sudo:
            with contextlib.suppress(OSError):
                kill = ["sudo", "-n", "sh", "-c", 'kill "$@"', "kill", f"-{int(number)}", *refused]
                subprocess.run(kill, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)

    def _others(self) -> Iterator[Process]:
        listing = _list_from_proc if os.path.exists("/proc/self/environ") else _list_from_ps
        return (process for process in listing(self._marker) if process.pid not in (1, os.getpid()))


def described(stat: bytes, marked: bool) -> Process | None:
    """From the text of /proc/PID/stat. None if the process has gone."""
    fields = stat.rpartition(b")")[2].split()
    if not fields:
        return None
    state, parent, session, threads, born = fields[0], fields[1], fields[3], fields[17], fields[19]
    if state in b"ZX" and int(threads) <= 1:  # with more threads, only the first has exited
        return None
    return Process(int(stat.split()[0]), int(parent), int(session), born, marked, state in b"Tt")


def _list_from_proc(marker: bytes) -> Iterator[Process]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        process = described(_read(f"/proc/{name}/stat"), marked=False)
        if process:
            yield process._replace(marked=marker in _read(f"/proc/{name}/environ").split(b"\0"))


def _list_from_ps(marker: bytes) -> Iterator[Process]:
    command = ["ps", "axeww", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "lstart=", "-o", "command="]
    table = subprocess.run(command, env={"PATH": "/bin:/usr/bin"}, stdout=subprocess.PIPE, check=True).stdout
    for line in table.splitlines():
        words = line.split()
        if len(words) < 9 or not words[0].isdigit() or words[2].startswith(b"Z"):
            continue
        try:
            session = os.getsid(int(words[0]))
        except ProcessLookupError:
            continue
        except PermissionError:
            session = 0
        born, marked = b" ".join(words[3:8]), b" %b " % marker in line + b" "
        yield Process(int(words[0]), int(words[1]), session, born, marked, words[2][:1] in b"Tt")


def _read(path: str) -> bytes:
    """The file's bytes, or none if its process has gone or is not ours to inspect."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def countdown(seconds: float) -> Callable[[], float]:
    deadline = time.monotonic() + seconds
    return lambda: deadline - time.monotonic()


def polls(time_left: Callable[[], float], longest: float = 0.1) -> Iterator[None]:
    """Yields often at first, since most processes exit at once, then less often until the time is up."""
    pause = 0.005
    while True:
        yield
        left = time_left()
        if left <= 0:
            return
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, longest)

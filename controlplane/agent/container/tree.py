"""A job's processes in the container. The agent may neither see nor signal them, so a shell inside does both."""

from __future__ import annotations

import contextlib
import os
import signal
from typing import Iterable, Iterator

from .. import disk, processes
from ..node import Node
from ..run import Run
from . import engine, keeping, launcher
from .engine import DockerError
from .keeping import Container

LIST = 'for each in /proc/[0-9]*; do echo "$1"; cat $each/stat; echo "$1"; cat $each/environ; done 2>/dev/null; :'
SEND = 'kill "$@" 2>/dev/null; :'


class Tree(processes.Tree):
    longest_pause = 0.5  # each look costs a `docker exec`

    def __init__(self, container: Container, variable: str, value: str) -> None:
        super().__init__(variable, value, sudo=False)
        self._container = container

    def send(self, pids: Iterable[int], number: int) -> None:
        words = [str(pid) for pid in pids]
        if words:  # by name, since the numbers of a Mac are not those of its Linux
            self._inside(SEND, "-s", signal.Signals(number).name[3:], *words)

    def _others(self) -> Iterator[processes.Process]:
        boundary = os.urandom(16).hex()
        parts = self._inside(LIST, boundary).split(f"{boundary}\n".encode())
        for stat, environ in zip(parts[1::2], parts[2::2]):
            process = processes.described(stat, self._marker in environ.split(b"\0"))
            if process and process.pid != 1:
                yield process

    def _inside(self, script: str, *arguments: str) -> bytes:
        """A container that does not run holds nothing. Otherwise a failure is not taken for an answer."""
        docker, record = self._container
        for _ in processes.polls(lambda: float("inf"), longest=5):
            try:
                return self._container.as_root(script, *arguments)
            except DockerError as error:
                disk.say(f"cannot look into the container: {error}")
            try:
                found = docker.inspect("container", record["name"])
                if not found or not found["State"]["Running"]:
                    break
            except DockerError as error:
                if engine.is_down(error):
                    break
        return b""


def of(node: Node, variable: str, value: str) -> Tree | None:
    container = keeping.existing(node)
    return container and Tree(container, variable, value)


def bar(run: Run, name: str) -> None:
    """From now on the script does not start. So once its tree is frozen, it is either in there or will never run."""
    with contextlib.suppress(OSError):
        launcher.file(run, name, "stop").touch()


def script(run: Run, name: str) -> int | None:
    """The process id of the script's shell, once it has started."""
    try:
        return int(launcher.file(run, name, "pid").read_bytes())
    except (OSError, ValueError):
        return None

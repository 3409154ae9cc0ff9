"""What processes have open, and what they wait for, as far as /proc tells this user."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from pathlib import Path
from typing import Iterable, Iterator

WAITS_FOR_A_FILE = re.compile(r"request_wait_answer|fuse|folio_wait|wait_on_page|lock_page")


def everyone() -> list[int]:
    return [int(name) for name in _listed("/proc") if name.isdigit()]


def held(pids: Iterable[int], top: Path) -> set[str]:
    """The files under `top` that any of them has open or mapped, by their paths from there."""
    prefix, names = f"{top}/", set()
    for pid in pids:
        mapped = (line.split(None, 5)[-1] for line in _read(f"/proc/{pid}/maps").splitlines() if prefix in line)
        for path in (*(path for _, path in _descriptors(pid)), *mapped):
            if path.startswith(prefix):
                names.add(path[len(prefix) :])
    return names


def in_use(top: Path) -> bool:
    """Whether any process has it or something in it open, or works there."""
    for pid in everyone():
        with contextlib.suppress(OSError):
            paths = [os.readlink(f"/proc/{pid}/cwd"), *(path for _, path in _descriptors(pid))]
            if any(f"{path}/".startswith(f"{top}/") for path in paths) or f"{top}/" in _read(f"/proc/{pid}/maps"):
                return True
    return False


def being_written(pid: int, top: Path) -> set[str]:
    """Those that it has open to write, and not merely to append."""
    prefix, names = f"{top}/", set()
    for number, path in _descriptors(pid):
        if path.startswith(prefix) and (found := re.search(r"flags:\s*(\d+)", _read(f"/proc/{pid}/fdinfo/{number}"))):
            flags = int(found[1], 8)
            if flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND:
                names.add(path[len(prefix) :])
    return names


def survives_sigterm(pid: int) -> bool:
    masks = re.findall(r"Sig(?:Cgt|Ign|Blk):\s*([0-9a-f]+)", _read(f"/proc/{pid}/status"))
    return any(int(mask, 16) >> (signal.SIGTERM - 1) & 1 for mask in masks)


def waits_for_a_file(pid: int) -> bool:
    return any(
        WAITS_FOR_A_FILE.search(_read(f"/proc/{pid}/task/{task}/wchan")) for task in _listed(f"/proc/{pid}/task")
    )


def bytes_moved(pid: int) -> int:
    return sum(map(int, re.findall(r"wchar: (\d+)", _read(f"/proc/{pid}/io"))))


def _descriptors(pid: int) -> Iterator[tuple[str, str]]:
    for number in _listed(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            yield number, os.readlink(f"/proc/{pid}/fd/{number}")


def _listed(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


def _read(path: str) -> str:
    try:
        return os.fsdecode(Path(path).read_bytes())
    except OSError:
        return ""

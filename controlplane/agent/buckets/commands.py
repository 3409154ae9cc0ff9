"""Runs a program to its end, and gives up on it when told to."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

OUTPUT_KEPT = 4096  # bytes


class Done(NamedTuple):
    code: int
    output: bytes
    complaint: str  # the last line of its standard error


def call(
    argv: Sequence[str],
    env: dict[str, str],
    directory: Path,
    check: Callable[[], None] = lambda: None,
    seconds: float = float("inf"),
) -> Done:
    """`check` is called often meanwhile. If it raises, the program is killed."""
    with tempfile.TemporaryFile(dir=directory) as output, tempfile.TemporaryFile(dir=directory) as errors:
        process = subprocess.Popen(
            argv, env=env, cwd=directory, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
        )
        deadline = time.monotonic() + seconds
        try:
            while process.poll() is None:
                check()
                if time.monotonic() > deadline:
                    return Done(1, b"", f"there was no answer in {seconds:.0f} s")
                time.sleep(0.02)
        finally:
            if process.poll() is None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        output.seek(0)
        errors.seek(max(errors.seek(0, os.SEEK_END) - OUTPUT_KEPT, 0))
        return Done(process.returncode, output.read(OUTPUT_KEPT), last_words(errors.read()))


def last_words(output: bytes) -> str:
    """The last line that starts at the margin, and what is indented under it."""
    lines = [line for line in output.decode(errors="replace").splitlines() if line.strip()]
    starts = [index for index, line in enumerate(lines) if not line.startswith(("\t", " ", "caused by"))]
    return " ".join(lines[starts[-1] if starts else 0 :]) or "it gave no reason"

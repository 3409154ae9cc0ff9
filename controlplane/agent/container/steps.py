"""A slow command that belongs to a run. It ends with the run, and what it prints may go to the job's log."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
import time
from typing import Callable, Mapping, Sequence

from ..downloads import Cancelled
from ..run import Run
from .engine import complaint

POLL = 0.05
OUTPUT_KEPT = 1000  # bytes


def perform(
    run: Run, argv: Sequence[str], env: Mapping[str, str], stdin: bytes = b"", shown: Callable[[], None] | None = None
) -> str | None:
    """What went wrong, if anything. With `shown`, which is called at each, its lines of output go to the log."""
    with tempfile.TemporaryFile(dir=run.node.state) as errors, tempfile.TemporaryFile(dir=run.node.state) as output:
        process = subprocess.Popen(
            argv,
            env={**env, **run.markers("container")},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(stdin)
        told, going = 0, True
        while going:
            if run.cancelled:
                raise Cancelled
            time.sleep(POLL)
            going = process.poll() is None
            lines = os.pread(output.fileno(), 1 << 20, told).rpartition(b"\n")[0] if shown else b""
            if shown and lines:
                shown()
                run.tell(lines.decode(errors="replace"))
                told += len(lines) + 1
        errors.seek(max(errors.seek(0, os.SEEK_END) - OUTPUT_KEPT, 0))
        return (complaint(errors.read()) or f"exit code {process.returncode}") if process.returncode else None


def pause(run: Run, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not run.cancelled:
        if time.monotonic() >= deadline:
            return
        time.sleep(POLL)
    raise Cancelled

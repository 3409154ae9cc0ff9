"""What a job waits for, or fails on, before its first script runs on a machine."""

from __future__ import annotations

import contextlib
import fcntl
import re
import time
from pathlib import Path
from typing import IO, Any

from ..container import wanted
from ..downloads import Cancelled
from ..run import Run
from ..shell import Unrunnable
from . import conda, layout

TOOLS_PATIENCE = 180.0  # seconds
AWS_CALL = re.compile(r"(?<![\w./-])aws[ \t]+[a-z\\-]")
NOT_INSTALLED = "This machine's image has no {}, and it could not be installed at boot."


def prepare(run: Run, body: dict[str, Any]) -> None:
    refuse_if_failed(run, layout.FAILURE)
    with contextlib.suppress(FileNotFoundError), layout.TOOLS_LOCK.open("rb") as lock:
        take(run, lock, fcntl.LOCK_SH, TOOLS_PATIENCE)
    if wanted.of(run.node):
        return
    scripts = f"{body['setup'] or ''}\n{body['run'] or ''}"
    with contextlib.suppress(FileNotFoundError):
        for name in layout.TOOLS_MISSING.read_text().split():
            if re.search(rf"\b{name}\b", scripts) and not conda.on_path(run.node, name):
                run.tell(NOT_INSTALLED.format(name))
    if AWS_CALL.search(conda.COMMENT.sub("", scripts)) and not conda.on_path(run.node, "aws"):
        await_aws(run)
        if not conda.on_path(run.node, "aws"):
            run.tell(NOT_INSTALLED.format("aws"))
    provide_conda(run, body)


def await_aws(run: Run) -> None:
    with contextlib.suppress(FileNotFoundError), layout.AWS_LOCK.open("rb") as lock:
        take(run, lock, fcntl.LOCK_SH, TOOLS_PATIENCE)


def refuse_if_failed(run: Run, failure: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        headline, _, output = failure.read_text(errors="replace").partition("\n")
        if output.strip():
            run.tell(output.rstrip())
        raise Unrunnable(f"{headline} Launch a new cluster, or mend node {run.node.rank} and remove {failure}.")


def provide_conda(run: Run, body: dict[str, Any]) -> None:
    if conda.is_used(body):
        with (run.node.state / "conda.lock").open("ab") as lock:
            take(run, lock, fcntl.LOCK_EX, float("inf"))
            conda.install(run, lock.fileno())


def take(run: Run, lock: IO[bytes], kind: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, kind | fcntl.LOCK_NB)
            return
        if run.cancelled:
            raise Cancelled
        time.sleep(0.1)

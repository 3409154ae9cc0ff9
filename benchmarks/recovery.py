"""Managed jobs on the sim: how soon they run again, a hundred at once, and what one costs while it runs."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.measure import REPEATS, Samples, User, new_user

SILENT_LOSSES = 4
SECONDS_BETWEEN_LOSSES = 15  # so that they fall across the schedule's minute
CROWD = 100
PATIENCE_SECONDS = 900

# Each run notes when it starts, and when it leaves on SIGTERM.
SCRIPT = """
note() { python3 -c 'import time; print(time.time())' >> "$NOTES/$1"; }
trap 'note exits; exit 143' TERM
note starts
sleep 3600 & wait
"""


class Watched:
    def __init__(self, user: User, name: str, scratch: Path) -> None:
        self._user, self._notes = user, scratch / f"notes-{name}"
        self._notes.mkdir()
        flags = ("--yes", "--detach-run", "--infra", "sim", "--use-spot", "--env", f"NOTES={self._notes}")
        (number,) = json.loads(user.run("jobs", "launch", "-n", name, *flags, "-o", "json", SCRIPT))["job_ids"]
        self.cluster = f"{name}-{number}"
        self.time_of("starts", 0)

    def time_of(self, event: str, index: int) -> float:
        file = self._notes / event
        until(lambda: file.exists() and file.read_text().count("\n") > index, 0.05)
        return float(file.read_text().split()[index])


def until(probe: Callable[[], object], every: float) -> None:
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not probe():
        if time.monotonic() > give_up:
            raise RuntimeError(f"Nothing came of {PATIENCE_SECONDS} s of waiting.")
        time.sleep(every)


def _nodes(user: User) -> list[Any]:
    nodes: list[Any] = json.loads(user.run("sim", "nodes", "-o", "json"))
    return nodes


def after_notice(program: Path, scratch: Path) -> Samples:
    """The job exits as soon as it is asked to, so the whole launch of its replacement is in the figure."""
    with new_user(program, scratch / "notice") as user:
        job, seconds = Watched(user, "noticed", scratch), []
        for index in range(REPEATS):
            user.run("sim", "preempt", job.cluster, "--notice", "120")
            seconds.append(job.time_of("starts", index + 1) - job.time_of("exits", index))
            until(lambda: len(_nodes(user)) == 1, 0.2)
    return {"recovery": seconds}


def after_silence(program: Path, scratch: Path) -> Samples:
    """Each node goes just after it has reported, which is the worst moment. Another job is left undisturbed."""
    with new_user(program, scratch / "silence") as user:
        Watched(user, "calm", scratch)
        time.sleep(SECONDS_BETWEEN_LOSSES)
        log, lost = user.server_log(), []
        calm = {line["record"] for line in log if line.get("message") == "Step"}
        began, seen = time.time(), len(log)
        for index in range(SILENT_LOSSES):
            job = Watched(user, f"lost{index}", scratch)
            lost.append((job, time.time()))
            user.run("sim", "preempt", job.cluster)
            time.sleep(SECONDS_BETWEEN_LOSSES)
        seconds = [job.time_of("starts", 1) - at for job, at in lost]
        steps = sum(line.get("record", "")[:20] in calm for line in user.server_log()[seen:])
        return {"silent recovery": seconds, "transitions": [_hourly_transitions(steps, time.time() - began)]}


def _hourly_transitions(steps: int, seconds: float) -> float:
    """A step is a Task and a Choice. The `job` machine's own timeout, too rare to be seen here, adds three states."""
    machine = json.loads((Path(__file__).parents[1] / "infra/machines/job.asl.json").read_text())
    timeout: int = machine["States"]["AwaitNews"]["TimeoutSeconds"]
    return 2 * steps * 3600 / seconds + 3 * 3600 / timeout


def crowd(program: Path, scratch: Path) -> Samples:
    def jobs() -> list[Any]:
        found: list[Any] = json.loads(user.run("jobs", "queue", "--all", "-o", "json"))
        return found

    with new_user(program, scratch / "crowd") as user:
        user.run("api", "start")
        began = time.perf_counter()
        with ThreadPoolExecutor(CROWD) as pool:
            command = ("jobs", "launch", "--yes", "--detach-run", "--infra", "sim", "echo hi")
            list(pool.map(lambda _: user.run(*command), range(CROWD)))
        until(lambda: all(job["released"] for job in jobs()), 3)
        succeeded = {job["id"] for job in jobs() if job["status"] == "SUCCEEDED"}
        return {"crowd failures": [CROWD - len(succeeded)], "crowd": [time.perf_counter() - began]}

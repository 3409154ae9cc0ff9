"""How soon a webhook is answered, and how soon its job runs."""

import json
import time
from pathlib import Path
from typing import Any

import requests

from benchmarks.measure import REPEATS, Samples, new_user
from benchmarks.recovery import until
from skyless.spec.wire.events import MAX_BODY_BYTES
from tests.beds.git import Repo
from tests.payloads import TIME, Delivery, github

BURST = 50
SECONDS_BETWEEN_PUSHES = 0.2
PATHS_IN_LARGEST = MAX_BODY_BYTES // 2 // 40 - 1000  # each is 40 bytes of JSON, and is named twice

TASK = """
resources: {infra: sim}
run: python3 -c 'import time; print(time.time())' > "$NOTES/$SKYLESS_CI_COMMIT"
"""


def measure(program: Path, scratch: Path) -> Samples:
    repo, notes = Repo(scratch / "widgets.git"), scratch / "notes-webhooks"
    notes.mkdir()
    (task := scratch / "webhook.yaml").write_text(TASK)
    samples: Samples = {"webhook": [], "busy webhook": [], "largest webhook": [], "push to run": []}
    commits = [repo.commit({"a": "first"})]

    def push(**facts: Any) -> Delivery:
        commits.append(repo.commit({"a": str(len(commits))}))
        return github.push(trigger["secret"], before=commits[-2], after=commits[-1], time=TIME + len(commits), **facts)

    def has_run() -> bool:
        return (notes / commits[-1]).exists() and (notes / commits[-1]).read_text().endswith("\n")

    def is_quiet() -> bool:
        return has_run() and all(job["released"] for job in json.loads(user.run("jobs", "queue", "-a", "-o", "json")))

    with new_user(program, scratch / "webhooks") as user:
        flags = ("--source", "github", "--repo", repo.file_url, "--task", str(task), "--env", f"NOTES={notes}")
        trigger = json.loads(user.run("triggers", "create", "bench", *flags, "-o", "json"))
        for _ in range(REPEATS):
            delivery, sent = push(), time.time()
            samples["webhook"].append(_milliseconds(trigger["url"], delivery))
            until(has_run, 0.05)
            samples["push to run"].append(float((notes / commits[-1]).read_text()) - sent)
            until(is_quiet, 0.2)
        for _ in range(3):
            largest = push(paths=[f"src/kernels/generated/unit_{n:07}.cu" for n in range(PATHS_IN_LARGEST)])
            samples["largest webhook"].append(_milliseconds(trigger["url"], largest))
            until(is_quiet, 0.2)
        for _ in range(BURST):
            samples["busy webhook"].append(_milliseconds(trigger["url"], push()))
            time.sleep(SECONDS_BETWEEN_PUSHES)
        until(is_quiet, 0.2)
    return samples


def _milliseconds(url: str, delivery: Delivery) -> float:
    with requests.Session() as http:  # a new connection, as a forge makes
        http.trust_env = False
        began = time.perf_counter()
        answer = http.post(url, data=delivery.body, headers=delivery.headers, timeout=60)
        elapsed = time.perf_counter() - began
    if answer.status_code != 200 or answer.json()["status"] != "WAITING":
        raise RuntimeError(f"The delivery was not taken: {answer.status_code} {answer.text}")
    return 1000 * elapsed

"""Triggers through the real CLI, agent and git server, with a fake forge."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.beds.git import GitServer, Repo
from tests.forge import FakeForge
from tests.harness import Gate, until
from tests.payloads import PROJECT, generic, github, gitlab

DUMP = f"""{sys.executable} -c 'import json, os; print("ENV", json.dumps(dict(os.environ)))'"""


@pytest.fixture
def home(shared_home):
    return shared_home


def send(trigger, delivery):
    with requests.Session() as http:
        http.trust_env = False
        answer = http.post(trigger["url"], data=delivery.body, headers=delivery.headers, timeout=60)
    assert answer.status_code == 200, answer.text
    return answer.json()


def ended(home, name):
    def probe():
        latest = home.json("triggers", "show", name)["deliveries"][0]
        return latest["status"] in ("SUCCEEDED", "FAILED", "CANCELLED") and latest

    return until(probe)


def test_a_push_runs_its_very_commit_of_a_private_repository_and_gets_its_status(home, tmp_path):
    repo, gate = Repo(tmp_path / f"{PROJECT}.git"), Gate(tmp_path / "gate")
    branch, message = 'it\'s-"$(touch${IFS}owned)"-`id`', 'Say "hi" $(touch owned)\n\n\'; exit 1 # é🚀\\n %s\n'
    repo.commit({"result": "main"})
    tested = repo.commit({"result": "tested"}, message, branch=branch)
    repo.commit({"result": "later"}, branch=branch)
    task = home.task(
        workdir=".", resources={"infra": "sim", "accelerators": "T4"}, run=f"cat result; echo; {DUMP}; ls; {gate.wait}"
    )
    with GitServer(tmp_path, token="read-only-token") as server, FakeForge(repo) as forge:
        tokens = {"GIT_TOKEN": server.token, "SKYLESS_FORGE_TOKEN": forge.token}
        flags = ["--repo", server.url(f"{PROJECT}.git"), "--task", task, "--api-url", forge.api_url("github")]
        assert "set GIT_TOKEN" in home.run("triggers", "create", "gpu", "--source", "GitHub", *flags).stderr
        made = home.run("triggers", "create", "gpu", "--source", "github", *flags, "--replace", env=tokens)
        assert "Warning" not in made.stderr
        trigger = {key.lower(): value for key, value in re.findall(r"^(URL|Secret): +(\S+)$", made.stdout, re.M)}
        assert "$0.55 an hour" in made.stderr
        send(trigger, github.push(trigger["secret"], after=tested, branch=branch, message=message))
        until(lambda: any("Running" in status.description for status in forge.statuses(tested)))
        assert set(forge.states(tested)) == {"pending"}
        gate.open()
        until(lambda: forge.states(tested)[-1] != "pending")
        delivery = ended(home, "gpu")
    final = forge.statuses(tested)[-1]
    assert (final.state, final.context) == ("success", "skyless/gpu")
    assert re.fullmatch(rf"Passed in .*\ds, \$0\.\d\d \(job {delivery['job_id']}\)", final.description)
    log = home.run("jobs", "logs", delivery["job_id"]).stdout
    env = json.loads(re.search("^ENV (.*)", log, re.M)[1])
    assert re.search("^tested$", log, re.M)
    assert not re.search("^owned$", log, re.M)
    assert (env["SKYLESS_CI_BRANCH"], env["SKYLESS_CI_MESSAGE"], env["GIT_COMMIT_HASH"]) == (branch, message, tested)
    assert forge.token not in log
    assert re.search(rf"^1 .* {tested[:7]} +SUCCEEDED", home.run("triggers", "show", "gpu").stdout, re.M)


def test_a_delivery_that_was_acknowledged_survives_kill_9(home, tmp_path):
    repo, runs = Repo(tmp_path / "widgets.git"), tmp_path / "runs"
    commit = repo.commit({"ci/gpu.yaml": f"resources: {{infra: local}}\nrun: echo $SKYLESS_CI_COMMIT $KEY >> {runs}"})
    flags = ["--repo", repo.file_url, "--task-in-commit", "ci/gpu.yaml", "--secret", "KEY=s3cret"]
    trigger = home.json("triggers", "create", "sturdy", "--source", "gitlab", *flags)
    delivery = gitlab.push(trigger["secret"], after=commit)
    send(trigger, delivery)
    assert home.kill_control_plane()
    assert ended(home, "sturdy")["status"] == "SUCCEEDED"
    trigger["url"] = home.json("triggers", "show", "sturdy")["url"]
    assert send(trigger, delivery)["duplicate"]
    assert runs.read_text() == f"{commit} s3cret\n"

    assert home.json("triggers", "rerun", "sturdy", 1)["delivery"] == 2
    assert ended(home, "sturdy")["rerun_of"] == 1
    assert runs.read_text() == f"{commit} s3cret\n" * 2


def test_triggers_are_listed_and_deleted_and_slips_are_explained(home):
    task = home.task(run="true", resources={"infra": "sim"})
    nightly = home.json(
        "triggers", "create", "nightly", "--cron", "0 3 1 1 *", "--timezone", "Asia/Tokyo", "--task", task
    )
    assert (nightly["url"], nightly["next_run_at"] % 86400) == (None, 18 * 3600)
    other = home.json("triggers", "create", "other", "--source", "generic", "--task", task, "--branch", "main")
    send(other, generic.sign(other["secret"], None, {"branch": "\x1b[2Jwip"}))
    shown = home.run("triggers", "show", "other").stdout
    assert "matches no --branch" in shown
    assert "\x1b" not in shown
    assert re.search(r"^nightly .* 0 3 1 1 \* \(Asia/Tokyo\)", home.run("triggers", "list").stdout, re.M)
    home.run("triggers", "delete", "nightly", "-y")
    assert "There is no trigger" in home.run("triggers", "show", "nightly", code=1).stderr
    for cause, flags in {
        "Give --source": ["--task", task],
        "with its unit": ["--source", "generic", "--task", task, "--timeout", "60"],
        "no such file": ["--source", "generic", "--task", "tsk.yaml"],
        "is not a git URL": ["--source", "github", "--task", task, "--repo", "acme/widgets"],
    }.items():
        assert cause in home.run("triggers", "create", "slip", *flags, code=2).stderr


def test_the_manuals_script_for_other_ci_starts_a_job(home, tmp_path):
    repo = Repo(tmp_path / "widgets.git")
    commit = repo.commit({"a": "1"})
    task = home.task(run="test -f a", resources={"infra": "local"})
    trigger = home.json("triggers", "create", "script", "--source", "generic", "--repo", repo.file_url, "--task", task)
    manual = (Path(__file__).parents[2] / "docs/triggers.md").read_text()
    script = re.search(r"## Other CI.*?```sh\n(.*?)```", manual, re.S)[1]
    env = home.env | {"URL": trigger["url"], "SECRET": trigger["secret"]}
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=repo.path, env=env, check=True)
    delivery = ended(home, "script")
    assert (delivery["status"], delivery["event"]["commit"]) == ("SUCCEEDED", commit)

"""The workflows under infra/ci, run line by line with bash, and what the end of a CI step does to its job."""

import json
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path
from string import Template

import pytest
import requests
import yaml

from tests import fake_issuer
from tests.harness import read_until, until
from tests.plane import Hold
from tests.sdk import fake_api

EXAMPLES = Path(__file__).parents[2] / "infra" / "ci"
INSTALL = 'pip install "$SKYLESS_PACKAGE"'


@dataclass
class CiJob:
    env: dict
    script: list
    fallback: list


def github(issuer, endpoint, run_id):
    (job,) = yaml.safe_load((EXAMPLES / "github-actions.yml").read_text())["jobs"].values()
    context = {"github.run_id": run_id, "github.run_attempt": "1"}
    env = {name: re.sub(r"\${{ (\S+) }}", lambda found: context[found[1]], text) for name, text in job["env"].items()}
    assert job["permissions"]["id-token"] == "write"
    lines = {
        when: [step["run"] for step in job["steps"] if "run" in step and step.get("if") == when]
        for when in (None, "cancelled()")
    }
    return CiJob(env | issuer.github_env() | {"SKYLESS_ENDPOINT": endpoint}, lines[None], lines["cancelled()"])


def gitlab(issuer, endpoint, run_id):
    (job,) = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_text()).values()
    env = {name: Template(text).substitute(CI_JOB_ID=run_id) for name, text in job["variables"].items()}
    env |= {"GITLAB_CI": "true", "SKYLESS_ENDPOINT": endpoint}
    for name, wanted in job["id_tokens"].items():
        env[name] = issuer.mint(Template(wanted["aud"]).substitute(env), "gitlab")
    return CiJob(env, job["script"], job["after_script"])


class Runner:
    """Shares the home's working directory, and has no token."""

    def __init__(self, home, issuer):
        self.home, self.issuer, self.runs = home, issuer, 0
        home.run("api", "start")
        self.endpoint = home.server().endpoint.rstrip("/")
        self.admin = requests.Session()
        self.admin.trust_env = False
        self.admin.headers["Authorization"] = f"Bearer {(home.path / 'token').read_text().strip()}"
        for source in ("github", "gitlab"):
            rule = {"name": source, "source": source, "repo_id": fake_issuer.REPO_ID, "refs": ["main"]}
            rule |= {"issuer": issuer.url, "audience": self.endpoint}
            self.admin.post(f"{self.endpoint}/v1/trust/rules", json=rule).raise_for_status()

    def job(self, example, run):
        self.runs += 1
        self.home.write("gpu-tests.yaml", json.dumps({"resources": {"infra": "sim"}, "run": run}))
        job = example(self.issuer, self.endpoint, str(self.runs))
        job.script.remove(INSTALL)
        return job

    def start(self, job, lines):
        script = self.home.write("step.sh", "\n".join(lines) + "\n")
        env = self.home.env | job.env | {"SKYLESS_HOME": str(self.home.root / "runner")}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(["bash", "-e", script], cwd=self.home.cwd, env=env, **pipes)

    def finish(self, step, code):
        output = step.communicate(timeout=60)[0].decode()
        assert step.returncode == code, output
        assert not re.search(f"eyJ|skyless_ci|Traceback|{fake_issuer.REQUEST_TOKEN}", output)
        return output

    def outcome(self, job):
        query = {"all_users": "true", "name": job.env["JOB_NAME"]}

        def released():
            (found,) = self.admin.get(f"{self.endpoint}/v1/jobs", params=query).json()["items"]
            return found["released"] and (found["user_name"], found["status"])

        return until(released)


@pytest.fixture(scope="module")
def runner(shared_home):
    with fake_issuer.serving() as issuer:
        yield Runner(shared_home, issuer)


@pytest.mark.parametrize("example", [github, gitlab])
def test_the_example_runs_its_job_with_no_stored_key(runner, example):
    job = runner.job(example, 'echo "tested by $SKYPILOT_USER"')
    assert f"tested by ci--{example.__name__}" in runner.finish(runner.start(job, job.script), 0)
    if example is gitlab:  # whose after_script always runs
        assert "no unfinished job" in runner.finish(runner.start(job, job.fallback), 0)
    assert runner.outcome(job) == (f"ci--{example.__name__}", "SUCCEEDED")


@pytest.mark.parametrize(
    ("example", "number"), [(github, signal.SIGINT), pytest.param(gitlab, signal.SIGHUP, marks=pytest.mark.thorough)]
)
def test_a_signal_to_the_steps_shell_cancels_the_job(runner, example, number):
    job = runner.job(example, "echo training; sleep 600")
    step = runner.start(job, job.script)
    read_until(step.stdout, b"training\n")
    step.send_signal(number)
    output = runner.finish(step, 128 + number)
    assert "Cancelled job" in output
    assert "goes on" not in output
    assert runner.outcome(job)[1] == "CANCELLED"


@pytest.mark.parametrize("example", [pytest.param(github, marks=pytest.mark.thorough), gitlab])
def test_the_fallback_cancels_the_job_of_a_step_that_was_killed(runner, example):
    job = runner.job(example, "sleep 600")
    step = runner.start(job, job.script)
    read_until(step.stdout, b"is submitted")
    step.kill()
    runner.finish(step, -signal.SIGKILL)
    runner.finish(runner.start(job, job.fallback), 0)
    assert runner.outcome(job)[1] == "CANCELLED"


def test_a_signal_before_the_orders_answer_cancels_the_job_that_it_made(runner):
    def forward(call):
        headers = {name: call.headers[name] for name in ("Idempotency-Key", "Content-Type")}
        answer = runner.admin.request(call.method, runner.endpoint + call.path, data=call.body, headers=headers)
        return answer.status_code, answer.content

    def lose_answer(call):
        forward(call)
        hold()
        return fake_api.HANG_UP

    job, hold = runner.job(github, "sleep 600"), Hold()
    with fake_api.serving() as proxy:
        proxy.on("/v1/jobs/launch", lose_answer, forward)
        scripted = proxy.answer
        proxy.answer = lambda call: scripted(call) if call.path in proxy.routes else forward(call)
        job.env |= {"SKYLESS_ENDPOINT": proxy.url, "SKYLESS_TOKEN": fake_api.TOKEN}
        step = runner.start(job, job.script)
        assert hold.reached.wait(60)
        step.send_signal(signal.SIGTERM)
        assert "Cancelled job" in runner.finish(step, 143)
        hold.let_go()
    assert runner.outcome(job)[1] == "CANCELLED"

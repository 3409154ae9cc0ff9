"""Secrets through the real CLI, and a search of all that is stored, logged and answered."""

import base64
import hashlib
import json
import os
import secrets
import stat

import psutil
import pytest
import requests

from controlplane.hosting.local import deployment
from controlplane.store import stack
from tests.harness import Gate, until


def spellings(value):
    """As it is, in hex, as its bare digest, and in base64 at each alignment."""
    raw = value.encode()
    encoded = [base64.b64encode(raw[skip:])[:-4] for skip in range(3)]
    return [raw, raw.hex().encode(), hashlib.sha256(raw).hexdigest().encode(), *encoded]


def histories(home):
    secret = json.loads((home.path / "data/identity.json").read_text())["emulator_secret"]
    keys = stack.Emulator(home.server().endpoint, deployment.ACCOUNT, secret)
    client = stack.Aws(deployment.REGION, keys).client("stepfunctions")
    return {
        each["executionArn"]: client.get_execution_history(executionArn=each["executionArn"], maxResults=1000)
        for machine in client.list_state_machines()["stateMachines"]
        for each in client.list_executions(stateMachineArn=machine["stateMachineArn"])["executions"]
    }


def answers(home):
    found = {}
    with requests.Session() as http:
        http.trust_env = False
        http.headers["Authorization"] = f"Bearer {(home.path / 'token').read_text().strip()}"

        def get(path):
            answer = http.get(f"{home.server().endpoint}/v1/{path}", timeout=60)
            assert answer.status_code == 200, answer.text
            found[path] = answer.json()
            return found[path].get("items")

        for cluster in get("clusters"):
            for part in ("", "/events", "/jobs"):
                get(f"clusters/{cluster['cluster_hash']}{part}")
        for job in get("jobs"):
            for part in ("", "/events", "/attempts"):
                get(f"jobs/{job['job_id']}{part}")
        for request in get("requests?all=true"):
            get(f"requests/{request['request_id']}")
        get("secrets")
    return found


def files(home):
    found = {}
    for folder, _, names in os.walk(home.root):
        for path in (os.path.join(folder, name) for name in names):
            try:
                if stat.S_ISREG(os.lstat(path).st_mode):
                    with open(path, "rb") as file:
                        found[path] = file.read()
            except FileNotFoundError:
                pass
    return found


def open_to_others(folder):
    """The files that another account could read."""
    for path in folder.iterdir():
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode) and mode & 0o011:
            yield from open_to_others(path)
        elif stat.S_ISREG(mode) and mode & 0o044:
            yield path


def test_no_secret_env_or_registry_password_is_stored_logged_or_answered(home):
    names = ("GIVEN", "STORED", "PLAIN", "SKYPILOT_DOCKER_PASSWORD")
    values = {name: f"marker-{secrets.token_hex(12)}" for name in names}
    control, gate, commands = f"control-{secrets.token_hex(12)}", Gate(home.root / "gate"), []
    home.path.mkdir(0o755)
    home.write("files/.netrc", f"password {control}")
    show = "echo $GIVEN $STORED $SKYPILOT_DOCKER_PASSWORD ${#PLAIN}"
    task = {
        "envs": {"PLAIN": None, "SKYPILOT_DOCKER_USERNAME": "me", "SKYPILOT_DOCKER_SERVER": "registry.invalid"},
        "secrets": {"GIVEN": None, "STORED": None},
        "file_mounts": {"~/.netrc": "files/.netrc"},
        "config": {"hooks": [{"run": "echo ${#PLAIN}", "events": ["preemption", "down"]}]},
    }
    flags = ("--secret", "GIVEN", "--secret", "SKYPILOT_DOCKER_PASSWORD", "--env", "PLAIN")
    masked = f"*** *** *** {len(values['PLAIN'])}\n"

    def run(*args, **options):
        commands.append(home.run(*args, env={name: values[name] for name in names if name != "STORED"}, **options))
        return commands[-1]

    def places():
        found = {f"file {path}": content for path, content in files(home).items()}
        lines = psutil.process_iter(["cmdline"])
        said = {
            **{f"process {each.pid}": each.info for each in lines},
            **{f"history {arn}": history for arn, history in histories(home).items()},
            **{f"answer {path}": answer for path, answer in answers(home).items()},
            **{f"command {number}": done.stdout + done.stderr for number, done in enumerate(commands)},
        }
        return found | {place: str(content).encode() for place, content in said.items()}

    def holding(found, *wanted):
        needles = [spelling for value in wanted for spelling in spellings(value)]
        return [place for place, content in found.items() if any(needle in content for needle in needles)]

    good = home.task(**task, setup=show, run=f"{show}; echo {control}; sh -c '{gate.wait}' {control}")
    refused = run("launch", "-y", "-c", "good", good, *flags, code=2).stderr
    assert "no value for STORED" in refused
    assert [path for path in files(home) if "/uploads/" in path] == []
    run("secrets", "set", "STORED", input=values["STORED"] + "\n")
    run("launch", "-y", "-c", "good", good, *flags, "--infra", "local", "-d", "-n", control)
    until(lambda: any(control in each.cmdline() for each in home.processes()))
    while_running = places()
    gate.open()
    assert run("logs", "good", 1).stdout == f"{masked}{masked}{control}\n"

    failing = home.task(**task, setup=f"{show}; exit 3", run="true")
    assert run("launch", "-y", "-c", "good", failing, *flags, code=100).stdout == masked
    image = ("--infra", "local", "--image-id", "docker:registry.invalid/private")  # and there is no engine
    assert run("launch", "-y", "-c", "bad", failing, *flags, *image, code=None).returncode
    assert masked in run("jobs", "launch", "-y", home.task(**task, run=show), *flags, "--infra", "sim").stdout
    assert [path.name for path in open_to_others(home.path) if control.encode() in path.read_bytes()] == []
    run("status", "-v")
    run("down", "-a", "-y")
    assert run("logs", "good", "--hook", "down").stdout == f"{len(values['PLAIN'])}\n"
    afterwards = places()

    assert holding(while_running, *values.values()) == holding(afterwards, *values.values()) == []
    seen = " ".join(holding(while_running, control) + holding(afterwards, control))
    for place in ("data/journal", "/tasks/", "/uploads/", "/logs/", "/nodes/", "process ", "answer ", "command "):
        assert place in seen, "the search must find what is not secret"
    cluster_id = next(place.rpartition("/")[2] for place in while_running if place.startswith("answer clusters/"))
    assert any(place.startswith("history") for place in holding(afterwards, cluster_id))


@pytest.mark.thorough
def test_a_value_comes_from_a_pipe_a_file_or_the_shell_and_never_from_the_command_line(home):
    home.write("key.pem", "first line\nsecond line\n")
    home.run("secrets", "set", "A", input="from a pipe\r\n")
    home.run("secrets", "set", "workspace.B", "--from-file", "key.pem")
    assert "not be masked" in home.run("secrets", "set", "C", "--scope", "global", "--from-env", env={"C": "c"}).stderr
    for slip in (["A=typed-value"], ["A", "typed-value"], ["typed-value"], ["A"], ["UNSET", "--from-env"]):
        assert "typed-value" not in home.run("secrets", "set", *slip, code=2).stderr
    listed = [(each["scope"], each["name"]) for each in home.json("secrets", "ls")]
    assert listed == [("personal", "A"), ("workspace", "B"), ("global", "C")]

    task = home.task(secrets=["secrets:A", "secrets:workspace.B"], managed_secrets=["C"], run="echo ${#A} ${#B} $C")
    assert home.launch("dev", task, "--infra", "local").stdout == "11 23 c\n"
    assert [home.json("secrets", "delete", "A", "-y")["deleted"] for _ in range(2)] == [True, False]
    assert "No secret is stored as A" in home.run("exec", "dev", task, code=2).stderr

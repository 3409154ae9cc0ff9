"""Making and changing triggers."""

import secrets

import pytest

from controlplane import outbound
from controlplane.store import blobs
from controlplane.teams import tokens
from tests.ci.hooked import body_of

CRON = {"source": "cron", "cron": "0 2 * * *"}


def test_what_is_wrong_with_a_trigger_is_said_when_it_is_made(hooks):
    cases = [
        ({"name": "gpu tests"}, "A trigger's name"),
        ({"repo": None}, "needs --repo"),
        ({"repo": "https://me:hunter2@git.invalid/a/b"}, "cannot hold a password"),
        ({"job": None}, "Give --task"),
        ({"job": None, "task_in_commit": "a.yaml", "allow_forks": True}, "a fork runs the stored task"),
        ({"task": {"setup": "make"}}, 'no "run"'),
        ({"task_in_commit": "../a.yaml"}, "from the repository's root"),
        ({"allow_forks": True}, "needs --on pull_request"),
        ({"tags": ["v*"]}, "needs --on tag"),
        ({"branches": ["refs/heads/main"]}, "without refs/heads/"),
        ({"paths": ["./src"]}, "no .gitignore pattern"),
        ({"paths": ["#src"]}, "no .gitignore pattern"),
        ({"cron": "0 2 * * *"}, "takes no other --source"),
        ({**CRON, "cron": "0 2 * *"}, "has 4 fields"),
        ({**CRON, "cron": "0 25 * * *"}, "bad hour"),
        ({**CRON, "timezone": "Europe/Berlim"}, 'Did you mean "Europe/Berlin"'),
        ({**CRON, "timezone": "A/../../../etc/passwd"}, "not the name of a time zone"),
        ({**CRON, "branches": ["release/*"]}, "not the name of a branch"),
        ({"source": "generic", "forge": None, "api_url": None, "forge_token": "t"}, "--forge github"),
        ({"max_concurrent": 51}, "max_concurrent"),
        ({"colour": "red"}, "colour"),
    ]
    for fields, cause in cases:
        message = hooks.post(hooks.order(**fields), status=400)["message"]
        assert cause in message, fields
        assert "hunter2" not in message


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"repo": "file:///srv/widgets.git", "api_url": None}, "only the local control plane"),
        ({"api_url": "https://127.0.0.1/api/v3"}, "private address"),
        ({"api_url": "http://git.invalid/api/v3"}, "must be an https URL"),
    ],
)
def test_a_hosted_control_plane_reads_no_disk_and_calls_no_private_forge(hooks, monkeypatch, fields, cause):
    monkeypatch.setattr(outbound, "_private_allowed", False)
    assert cause in hooks.post(hooks.order(**fields), status=400)["message"]


def test_replacing_a_trigger_keeps_its_url_and_secret(hooks):
    private = {"secrets": {"GIT_TOKEN": "read-only"}}
    hook = hooks.create(statuses=True, task=hooks.jobs.task(**private))
    changed = hooks.order(name=hook.name, task=hooks.jobs.task(run="new", **private), forge_token=hooks.forge.token)
    assert "--replace" in hooks.post(changed, status=400)["message"]
    changed["replace"] = True
    assert "would stop" in hooks.post({**changed, "forge_token": None}, status=400)["message"]
    assert "delete it first" in hooks.post({**changed, "source": "gitlab"}, status=400)["message"]
    assert "GIT_TOKEN" in hooks.post({**changed, "job": hooks.order()["job"]}, status=400)["message"]
    again = hooks.post(changed)
    assert (again["id"], again["secret"]) == (hook.made["id"], hook.secret)
    assert body_of(hook.job(hook.push(after=hooks.repo.commit({"a": "1"}))))["run"] == "new"


def test_an_order_that_is_sent_twice_makes_one_trigger_and_no_secret_is_stored_bare(hooks):
    hidden = ["task-s3cret", "commit-s3cret", hooks.forge.token]
    task = hooks.jobs.task(secrets={"KEY": hidden[0]})
    order = hooks.order(task=task, task_in_commit="a.yaml", secrets={"KEY": hidden[1]}, forge_token=hidden[2])
    first, second = (hooks.post(order, key="same") for _ in range(2))
    assert first == second
    shown = [hooks.plane.call("GET", path) for path in ("/triggers", f"/triggers/{order['name']}")]
    recipes = [blobs.get(key, 2**20) for key, _ in blobs.listing("tasks/", "", 1000)[0] if key.endswith(".recipe")]
    everything = str([shown, recipes]) + (hooks.plane.home.root / "data/journal").read_text(errors="replace")
    assert order["name"] in everything
    assert [each for each in [*hidden, first["secret"]] if each in everything] == []
    hooks.plane.call("POST", f"/triggers/{order['name']}/delete")
    assert "since been deleted" in hooks.post(order, key="same", status=400)["message"]


def test_a_trigger_is_its_owners_and_has_no_more_power_than_they_do(hooks):
    token = tokens.new_token()
    tokens.grant(token, tokens.Caller(f"u{secrets.token_hex(4)}", "default", "user"))
    hook = hooks.create()
    hook.delete(token=token, status=403)
    hook.rerun(1, token=token, status=403)
    hooks.plane.call("GET", f"/triggers/{hook.name}/deliveries", token=token, status=403)
    hooks.post(hooks.order(name=hook.name, replace=True), token=token, status=403)
    lending = {"aws": {"remote_identity": "admin"}}
    hooks.post(hooks.order(task=hooks.jobs.task(config=lending)), token=token, status=403)
    hooks.post(hooks.order(job=None, task_in_commit="a.yaml", settings=lending), token=token, status=403)

"""What the webhook's URL takes in, and what it turns away."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from controlplane.ci import desk
from tests.payloads import generic, github


def test_the_same_delivery_twenty_times_at_once_makes_one_job(hooks):
    hook = hooks.create()
    delivery = github.push(hook.secret, delivery="first")

    def send(_):
        with requests.Session() as http:
            http.trust_env = False
            return hook.send(delivery, http=http)

    with ThreadPoolExecutor(20) as pool:
        receipts = list(pool.map(send, range(20)))
    assert {receipt["delivery"] for receipt in receipts} == {1}
    assert [receipt["duplicate"] for receipt in receipts].count(False) == 1
    job = hook.job(1)

    under_a_new_id = hook.send(github.push(hook.secret, delivery="second"))
    another_body = hook.send(github.push(hook.secret, delivery="first", message="Reworded"))
    assert [(each["duplicate"], each["job_id"]) for each in (under_a_new_id, another_body)] == [(True, job.number)] * 2
    assert hook.statuses() == ["STARTING"]
    assert [each["job_id"] for each in hooks.plane.call("GET", f"/jobs?name={hook.name}")["items"]] == [job.number]


@pytest.mark.parametrize("source", ["github", "gitlab", "generic"])
def test_a_wrong_or_missing_signature_gets_401_and_makes_nothing(hooks, source):
    hook, other = hooks.create(source), hooks.create(source)
    headers, body = hook.sender.push(hook.secret)
    unsigned = {name: value for name, value in headers.items() if "Signature" not in name and "Token" not in name}
    refused = [(unsigned, body), hook.sender.push(other.secret)]
    signed = hook.sender.push(hook.secret, **({"signed": True} if source == "gitlab" else {}))
    refused.append((signed.headers, signed.body.replace(b"main", b"mian")))
    assert {hook.send(each, 401)["type"] for each in refused} == {"AuthenticationError"}
    assert hook.deliveries() == {}


def test_a_malformed_or_oversized_body_is_refused_with_its_cause(hooks):
    hook = hooks.create()
    assert "JSON" in hook.send(github.sign(hook.secret, "push", b'{"ref": '), 400)["message"]
    assert "after" in hook.send(github.push(hook.secret, after="HEAD; reboot"), 400)["message"]
    assert hook.statuses() == ["REJECTED"] * 2
    assert "after" in hook.deliveries()[2]["reason"]

    def padded(size):
        body = github.push(hook.secret, branch="other", message="é").body
        return github.sign(hook.secret, "ping", body + b" " * (size - len(body)))

    assert hook.send(padded(4 * 2**20))["status"] == "SKIPPED"
    assert "4 MB" in hook.send(padded(4 * 2**20 + 1), 413)["message"]
    for unknown in "0" * 20, "trigger", "x" * 3000:
        assert hooks.plane.call("POST", f"/webhooks/{unknown}", {}, status=404)["type"] == "TriggerNotFoundError"


def test_a_body_is_verified_as_the_bytes_that_were_sent(hooks):
    hook = hooks.create("generic", branches=["main"])
    body = '\ufeff{ "branch" : "größe/🚀",\r\n "message": "\\u00e9" }\n'.encode()
    assert hook.send(generic.sign(hook.secret, None, body))["reason"] == "branch größe/🚀 matches no --branch"
    assert "UTF-8" in hook.send(generic.sign(hook.secret, None, b"\xff\xfe\x00"), 401)["message"]


def test_an_authentic_event_that_is_not_wanted_gets_200_and_is_listed_with_why(hooks):
    events = ["push", "pull_request"]
    hook = hooks.create(events=events, branches=["main", "release/*", "!release/old"], paths=["/src/", "!*.md"])
    secret = hook.secret
    cases = {
        "it is a ping": github.ping(secret),
        "it is about acme/gadgets, not acme/widgets": github.push(secret, project="acme/gadgets"),
        "the trigger has no --on tag": github.tag(secret),
        "branch wip matches no --branch": github.push(secret, branch="wip", form=True),
        "branch release/old matches no --branch": github.push(secret, branch="release/old"),
        "its base branch next matches no --branch": github.pull_request(secret, base="next"),
        "no file that it changed matches --path": github.push(secret, paths=["src/notes.md", "docs/src/a.py"]),
        "it comes from a fork, and the trigger has no --allow-forks": github.pull_request(secret, fork=True),
        "its ref was deleted": github.delete(secret),
        "the pull request was closed": github.pull_request(secret, "close"),
    }
    assert [hook.send(delivery)["reason"] for delivery in cases.values()] == list(cases)
    assert hook.statuses() == ["SKIPPED"] * len(cases)
    assert [(each["reason"], each["job_id"]) for each in reversed(hook.deliveries().values())] == [
        (reason, None) for reason in cases
    ]
    assert "--allow-forks" in hook.rerun(8, status=403)["message"]
    assert "nothing to run" in hook.rerun(9, status=400)["message"]
    assert "no such delivery" in hook.rerun(99, status=404)["message"]


def test_deliveries_past_the_limit_of_waiting_ones_are_skipped(hooks, monkeypatch):
    monkeypatch.setattr(desk, "MAX_WAITING", 1)
    hook = hooks.create(max_concurrent=1)
    hook.job(hook.push(branch="a"))
    hook.push(branch="b")
    hook.push(branch="c")
    assert hook.statuses() == ["STARTING", "WAITING", "SKIPPED"]
    assert "the limit" in hook.deliveries()[3]["reason"]
    assert "cannot be run now" in hook.rerun(3, status=409)["message"]

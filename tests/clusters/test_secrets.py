"""The store of secrets, sealed envs, and who can reach an upload."""

import hashlib
import json
import secrets

import pytest

from controlplane.clusters import assignments
from controlplane.storage import bodies
from controlplane.store import blobs
from controlplane.store.records import Job
from controlplane.store.work import atomically
from controlplane.teams import secrets as store
from controlplane.teams import tokens
from controlplane.teams.tokens import Caller
from skyless.spec import one_time
from skyless.spec.errors import PermissionDeniedError


def member(workspace="default", role="user"):
    token = tokens.new_token()
    tokens.grant(token, Caller(f"u{secrets.token_hex(4)}", workspace, role))
    return token


def put(plane, reference, value, **options):
    return plane.call("POST", f"/secrets/{reference}/set", {"value": value}, **options)


def upload(plane, data, token=None):
    digest = hashlib.sha256(data).hexdigest()
    url = plane.call("POST", "/uploads", {"digests": [digest]}, token=token)["urls"][digest]
    assert plane.http.put(url, data).status_code == 200
    return digest


def in_bucket():
    keys = [key for prefix in ("tasks/", "uploads/") for key, _ in blobs.listing(prefix, "", 1000)[0]]
    return b"".join(blobs.get(key, 2**16) for key in keys)


@pytest.fixture
def name():
    return f"KEY_{secrets.token_hex(4)}"


def test_a_name_is_looked_for_in_the_nearest_scope_and_a_job_keeps_the_value_that_it_got(rig, name):
    (agent,) = rig.up()

    def given(**reference):
        job = rig.exec(managed_secrets=[{"name": name, **reference}], envs={name: "an env of the same name"})
        put(rig.plane, f"global.{name}", "rotated")
        told = agent.sync()[job]
        agent.finish(job)
        assert told["env_names"] == []
        return told["secrets"][name]

    for scope in ("global", "workspace", "personal"):
        put(rig.plane, f"{scope}.{name}", f"the {scope} one")
        assert given() == f"the {scope} one"
    assert given(scope="global") == "rotated"
    assert rig.plane.call("POST", f"/secrets/workspace.{name}/delete") == {"deleted": True}
    task = rig.task(managed_secrets=[{"name": name, "scope": "workspace"}])
    assert f"No secret is stored as workspace.{name}" in rig.order("exec", task=task, status=400)["message"]
    task = rig.task(managed_secrets=[{"name": name, "mount_path": "/key"}])
    assert "mount_path" in rig.order("exec", task=task, status=409)["message"]


def test_a_secret_is_seen_in_its_scope_alone_and_only_an_admin_changes_a_shared_one(plane, name):
    ada, stranger = member(), member(workspace="other", role="admin")
    put(plane, name, "hers-4f1c9b", token=ada)
    for scope in ("workspace", "global"):
        put(plane, f"{scope}.{name}", "shared-4f1c9b")
        put(plane, f"{scope}.{name}", "forged", token=ada, status=403)
        plane.call("POST", f"/secrets/{scope}.{name}/delete", token=ada, status=403)
    references = [f"{scope}.{name}" for scope in ("personal", "workspace", "global")]

    def missing(token):
        return plane.call("POST", "/secret-checks", {"references": references}, token=token)["missing"]

    assert (missing(ada), missing(None), missing(stranger)) == ([], references[:1], references[:2])
    (listed,) = plane.call("GET", "/secrets", token=ada)["items"]
    assert listed.keys() == {"name", "scope", "updated_by", "updated_at"}
    assert b"4f1c9b" not in (plane.home.root / "data/journal").read_bytes()
    ci = Caller("ci--main", "default", "user", temporary=True)
    assert store.values(ci, [name]) == {name: "shared-4f1c9b"}
    for change in (lambda: store.put(ci, name, "forged"), lambda: store.delete(ci, name)):
        with pytest.raises(PermissionDeniedError, match="CI login"):
            change()


@pytest.mark.parametrize(
    ("reference", "value"),
    [("1A", "v"), ("team.A", "v"), ("A%23B", "v"), ("A" * 129, "v"), ("A", ""), ("A", "a\0b"), ("A", "x" * 70_000)],
    ids=lambda value: repr(value[:8]),
)
def test_a_bad_name_or_value_is_refused(plane, reference, value):
    assert put(plane, reference, value, status=400)["type"] == "InvalidInputError"


def test_envs_are_sealed_and_reach_jobs_and_hooks_by_the_fields_that_every_agent_reads(rig):
    envs, config = {"A": "env-77ab01"}, {"hooks": [{"run": "true", "events": ["preemption"]}]}
    (agent,) = rig.up(rig.task(setup="true", envs=envs, secrets={"B": "b"}, config=config))
    told = agent.sync()[1]
    assert (told["secrets"], told["env_names"]) == ({**envs, "B": "b"}, ["A"])
    assert rig.plane.http.get(told["body_url"]).json()["envs"] == {}
    (standby,) = agent.answer["standby"]
    hook = agent.sync(preempted=True)[standby["job"]]
    assert (standby["run_env"]["A"], hook["run_env"]["A"], standby["env_names"]) == (envs["A"], envs["A"], ["A"])
    assert b"env-77ab01" not in in_bucket()
    guess = hashlib.sha256(json.dumps(["true", envs]).encode()).hexdigest()
    assert guess not in (rig.plane.home.root / "data/journal").read_text(errors="replace")
    agent.finish(1, standby["job"])


def test_a_large_task_may_come_encrypted_or_plain_and_a_body_that_holds_its_envs_still_runs(rig):
    (agent,) = rig.up()
    key, text = one_time.new_key(), json.dumps(rig.task(envs={"A": "env-90cd12"})).encode()
    rig.plane.wait(rig.order("exec", task={"chunks": [upload(rig.plane, one_time.apply(key, text))], "key": key}))
    assert b"env-90cd12" not in in_bucket()
    rig.plane.wait(rig.order("exec", task={"chunks": [upload(rig.plane, text)]}))
    assert [told["secrets"] for told in agent.sync().values()] == [{"A": "env-90cd12"}] * 2

    blobs.put(old := f"tasks/default/someone/{'0' * 64}", b'{"envs": {"A": "as it was"}}')
    job_key = Job.key(rig.record().id, 1)
    atomically(lambda work: setattr(work.need(Job, job_key), "body_key", old))
    told = agent.sync()[1]
    assert (told["secrets"], rig.plane.http.get(told["body_url"]).json()["envs"]) == ({}, {"A": "as it was"})
    assert bodies.get_sealed(old, "default").startswith('{"envs"')
    agent.finish(1, 2)


def test_jobs_with_large_envs_take_turns_in_a_nodes_answer(rig, monkeypatch):
    monkeypatch.setattr(assignments, "ENV_BYTES_PER_ANSWER", 1000)
    monkeypatch.setattr(bodies, "MAX_ENV_BYTES", 3000)
    (agent,) = rig.up()
    for envs in ({"A": "x" * 2000}, {"A": "y"}):
        rig.exec(envs=envs)
    assert "as files" in rig.order("exec", task=rig.task(envs={"A": "x" * 3000}), status=400)["message"]
    assert (rig.record().placed, list(agent.sync())) == ([1, 2], [1])
    assert list(agent.sync({"job": 1, "state": "running"})) == [1, 2]
    agent.finish(1, 2)


def test_an_upload_is_reached_only_by_its_owners_nodes_while_they_have_files_to_place(rig):
    (agent,) = rig.up()
    plane, text = rig.plane, json.dumps(rig.task(name=rig.name)).encode()
    others = [member(), member(role="admin")]
    mine, theirs = upload(plane, text), upload(plane, rig.name.encode(), others[0])

    def fetch(digest):
        url = plane.call("POST", "/agent/downloads", {"digests": [digest]}, token=agent.token)["urls"].get(digest)
        return url and plane.http.get(url).status_code

    owner = plane.call("GET", "/info")["user"]
    for token in others:
        offered = plane.call("POST", "/uploads", {"digests": [mine]}, token=token)["urls"][mine]  # as if it were new
        assert plane.http.get(offered).status_code == 403
        assert "not been uploaded" in rig.order("launch", task={"chunks": [mine]}, token=token, status=400)["message"]
        rig.order("exec", task=rig.task(), owner=owner, token=token, status=403)
        plane.call("POST", "/agent/downloads", {"digests": [mine]}, token=token, status=401)
    rig.exec(setup="true")
    assert fetch(mine) is None
    rig.order("exec", task=rig.task(), mounts=[{"destination": "~/a", "manifest": [mine]}])
    assert (fetch(mine), fetch(theirs)) == (200, 404)
    agent.finish(1, 2)
    assert fetch(mine) is None

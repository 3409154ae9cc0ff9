"""What nodes are given for a bucket, and what stops a launch before it rents."""

import json
from dataclasses import replace

import pytest

from controlplane.ci import committed
from controlplane.ci.recipes import Recipe
from controlplane.clusters.buckets import asking, grants
from controlplane.providers.stores import credentials
from controlplane.store import envelopes, stack
from controlplane.store.buckets import Access, Uses
from controlplane.store.work import Work
from controlplane.teams.tokens import ADMIN, Caller
from skyless.spec.errors import InvalidInputError
from tests.harness import until
from tests.hosting.test_credentials import PUBLIC, hosted  # noqa: F401
from tests.storage.fake_s3 import KEY, SECRET

ROLE = "arn:aws:iam::123456789012:role/buckets"


def mounting(rig, source, mode="MOUNT", **fields):
    return rig.task(storage_mounts={"/data": {"source": source, "mode": mode}}, **fields)


def refusal(rig, task, **order):
    error = rig.plane.wait(rig.launch(task, **order), "FAILED")["error"]
    assert (error["type"], rig.cloud.calls) == ("StorageError", [])
    return error["message"]


def no_sts(call):
    return (403, "AccessDenied") if call.form else None


def test_a_node_gets_expiring_keys_for_its_own_buckets_alone_and_they_go_with_it(plane, rig, s3, user):
    mounted, copied = s3.bucket(), s3.bucket(**{"a*/b": b"-"})
    [agent] = rig.up(mounting(rig, f"s3://{mounted}", file_mounts={"~/in": f"s3://{copied}/a*/"}))
    copy, mount = user.mounts(agent)
    assert (copy["mode"], mount["mode"], mount["source"]) == ("COPY", "MOUNT", f"s3://{mounted}")
    assert rig.cloud.attempts[rig.record().attempt_id].needs.fuse

    grant = user.grant(agent, copy["key"])
    assert (grant["kind"], grant["path"], grant["endpoint"]) == ("s3", f"{copied}/a*", s3.url)
    assert grant["expires_at"] > plane.now() - plane.skew + 35 * 3600
    assert grant["credentials"]["session_token"]
    objects, _, listing = json.loads(s3.sts_calls()[-1]["Policy"])["Statement"]
    assert objects["Action"] == ["s3:GetObject"]
    assert objects["Resource"] == [f"arn:aws:s3:::{copied}/a${{*}}", f"arn:aws:s3:::{copied}/a${{*}}/*"]
    assert listing["Condition"]["StringLike"]["s3:prefix"] == ["a${*}", "a${*}/*"]
    assert user.ask(agent, "another")["refusals"] == {"another": "No job of this cluster has that bucket."}
    stored = (plane.home.root / "data/journal").read_text(errors="replace")
    assert [each for each in (SECRET, grant["credentials"]["secret_access_key"]) if each in stored] == []

    cluster_id = rig.record().id
    agent.finish(1)
    plane.wait(rig.order("down"))
    until(lambda: not Work().get(Uses, Uses.key(cluster_id)))
    assert Work().get(Access, Access.key(cluster_id, copy["key"])) is None


def test_a_grant_is_renewed_and_outlasts_a_renewal_that_fails(plane, rig, s3, user):
    [agent] = rig.up(mounting(rig, f"s3://{s3.bucket()}"))
    first, key = user.grant(agent), user.mounts(agent)[0]["key"]

    def age():
        work = Work()
        access = work.need(Access, Access.key(rig.record().id, key))
        access.renew_at = access.answered_at = access.asked_at = work.now - grants.RENEWAL_SECONDS
        work.commit()
        s3.calls.clear()

    s3.calls.clear()
    assert (user.grant(agent), s3.calls) == (first, [])
    age()
    user.grant(agent)
    assert len(s3.sts_calls()) == 1
    age()
    s3.intercept = lambda call: (403, "ExpiredToken")
    assert user.grant(agent)["credentials"]["session_token"]
    agent.finish(1)


def test_a_missing_bucket_or_path_or_a_refused_key_rents_nothing(rig, s3):
    bucket = s3.bucket(there=b"-")
    assert "s3://absent was not found" in refusal(rig, mounting(rig, "s3://absent"))
    assert "nothing at that path" in refusal(rig, mounting(rig, f"s3://{bucket}/the", "COPY"))
    s3.intercept = lambda call: (403, "InvalidAccessKeyId")
    assert "were refused: No (InvalidAccessKeyId)" in refusal(rig, mounting(rig, f"s3://{bucket}"))


def test_a_long_lived_key_goes_to_a_node_only_at_the_users_word(plane, rig, s3, user):
    source, s3.intercept = f"s3://{s3.bucket()}", no_sts
    said = refusal(rig, mounting(rig, source))
    assert "--config storage.s3.send_keys=true" in said
    assert "--secret AWS_ACCESS_KEY_ID --secret AWS_SECRET_ACCESS_KEY" in said

    [agent] = rig.up(mounting(rig, source, secrets={"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}))
    assert user.grant(agent)["credentials"] == {}
    agent.finish(1)

    def relaunch(job, **settings):
        plane.wait(rig.launch(mounting(rig, source, config={"storage": {"s3": settings}})))
        grant = user.grant(agent, user.mounts(agent, job)[0]["key"])
        agent.finish(job)
        return grant

    assert relaunch(2, send_keys=True)["credentials"] == {"access_key_id": KEY, "secret_access_key": SECRET}
    assert relaunch(3, use_node_identity=True)["identity"]
    assert "send_keys=true" in relaunch(4)  # the cluster is up already, so it is the job that hears


def test_another_user_borrows_nothing_whatever_their_settings_say(plane, rig, s3, user):
    bucket = s3.bucket()
    task = mounting(rig, f"s3://{bucket}", config={"storage": {"s3": {"shared": "*", "send_keys": True}}})
    request = rig.launch(task, token=user.colleague())
    assert "an admin lists in storage.s3.shared" in plane.wait(request, "FAILED")["error"]["message"]
    assert {call.key_id for call in s3.calls} == {None}


def test_a_commits_task_is_no_admins(plane):
    admin, text = Caller("me", "default", ADMIN), "run: x\nfile_mounts: {/d: 's3://data'}\n"
    recipe = Recipe(settings={"storage": {"s3": {"shared": ["ci-*"]}}})
    [shipped] = committed.job(admin, recipe, text.encode(), "ci.yaml").tasks
    [use] = asking.read(admin, shipped.task, []).uses
    assert (use.admin, use.settings["s3"].shared) == (False, ("ci-*",))
    with pytest.raises(InvalidInputError, match="only on the trigger"):
        committed.job(admin, recipe, f"{text}config: {{storage: {{s3: {{shared: '*'}}}}}}".encode(), "ci.yaml")


def test_a_hosted_plane_lends_its_role_for_shared_buckets_and_never_its_own(plane, rig, s3, user, hosted, monkeypatch):  # noqa: F811
    bucket = s3.bucket()
    assert f"skyless deploy --bucket {bucket}" in refusal(rig, mounting(rig, f"s3://{bucket}"))
    monkeypatch.setattr(stack, "_current", replace(stack.current(), buckets_role=ROLE))
    assert "control plane's own bucket" in refusal(rig, mounting(rig, f"s3://{stack.current().bucket}"))
    document, regions = credentials.gather(None, "s3", {"shared_read_only": bucket})
    sealed = envelopes.seal(json.dumps(document), PUBLIC, "s3-storage")
    plane.call("POST", "/credentials/s3-storage", {"public_key": PUBLIC, "sealed": sealed, "regions": regions})
    colleague = user.colleague()

    written = plane.wait(rig.launch(mounting(rig, f"s3://{bucket}"), token=colleague), "FAILED")
    assert "storage.s3.shared" in written["error"]["message"]
    request = rig.launch(mounting(rig, f"s3://{bucket}", "COPY"), token=colleague)
    until(lambda: rig.cloud.machines)
    assert (s3.sts_calls()[-1]["RoleArn"], bucket in s3.sts_calls()[-1]["Policy"]) == (ROLE, True)
    plane.call("POST", f"/requests/{request['request_id']}/cancel", token=colleague)
    until(lambda: not rig.cloud.machines)

    s3.calls.clear()
    elsewhere = {"storage": {"s3": {"endpoint": f"{s3.url}/elsewhere"}}}
    [agent] = rig.up(mounting(rig, f"s3://{bucket}", config=elsewhere))
    assert (user.grant(agent)["credentials"], s3.calls) == ({}, [])
    agent.finish(1)
    plane.call("POST", "/credentials/s3-storage/remove")


def test_a_url_is_looked_for_and_its_query_is_kept_from_all_but_the_grant(plane, rig, s3, user):
    s3.public.add(bucket := s3.bucket(weights=b"0123"))
    assert "the server answers 404" in refusal(rig, rig.task(file_mounts={"/w": f"{s3.url}/{bucket}/absent"}))
    url = f"{s3.url}/{bucket}/weights?signature=marker-of-the-query"
    [agent] = rig.up(rig.task(file_mounts={"/w": url}))
    assert user.mounts(agent)[0]["source"] == url.partition("?")[0]
    assert user.grant(agent)["path"] == url
    assert not rig.cloud.attempts[rig.record().attempt_id].needs.fuse
    assert "marker-of-the-query" not in (plane.home.root / "data/journal").read_text(errors="replace")
    agent.finish(1)

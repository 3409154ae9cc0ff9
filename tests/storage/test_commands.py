"""`storage`, `sky.Storage` and `deploy --bucket`."""

from pathlib import Path

import pytest

import skyless as sky
from controlplane.hosting import template
from controlplane.hosting.aws.deploy import _bucket_arns
from skyless.spec.errors import InvalidInputError
from tests.hosting.test_credentials import hosted, logged_in  # noqa: F401
from tests.storage.fake_s3 import SECRET


def test_named_storage_on_this_computer_needs_no_account(home):
    home.write("data/run.sh", "hello").chmod(0o755)
    task = home.task(file_mounts={"~/data": {"name": "my-data", "source": "data", "mode": "COPY"}}, run="cat ~/data/*")
    assert "hello" in home.launch("c", task, "--infra", "local").stdout

    [listed] = home.json("storage", "ls")
    assert (listed["name"], listed["store"], listed["status"]) == ("my-data", ["FOLDER"], "READY")
    assert Path(listed["location"], "run.sh").stat().st_mode & 0o100
    assert "in use by cluster c" in home.run("storage", "delete", "my-*", "-y", code=1).stderr
    home.run("down", "c", "-y")
    deleted = home.json("storage", "delete", "my-*", "absent", "-y", code=1)
    assert deleted == [{"name": "my-data", "deleted": True, "error": None}]
    assert list((home.path / "storage").iterdir()) == []


@pytest.mark.thorough
def test_a_stores_credentials_go_from_this_machine_to_a_hosted_planes_workers(plane, rig, s3, user, home, hosted):  # noqa: F811
    (home.user_home / ".vastdata").mkdir()
    keys = f"[vastdata]\naws_access_key_id = AKIAVAST\naws_secret_access_key = {SECRET}\nendpoint_url = {s3.url}\n"
    (home.user_home / ".vastdata/vastdata.credentials").write_text(keys)
    done = home.run("credentials", "set", "vastdata", "-y", env=logged_in(plane))
    assert (f"as AKIAVAST at {s3.url}; for admins' tasks only" in done.stderr, SECRET in done.stderr) == (True, False)

    [agent] = rig.up(rig.task(file_mounts={"/d": f"vastdata://{s3.bucket()}"}))
    assert user.grant(agent)["credentials"]["session_token"]
    assert {call.key_id for call in s3.calls} == {"AKIAVAST"}
    agent.finish(1)
    assert home.json("credentials", "remove", "vastdata", "-y", env=logged_in(plane))["removed"]


def test_a_storage_object_is_the_bucket_that_a_file_would_describe():
    storage = sky.Storage("data", [Path("a"), "b"], [sky.StoreType.GCS], persistent=False, mode=sky.StorageMode.COPY)
    written = {"name": "data", "source": ["a", "b"], "store": "gcs", "mode": "COPY", "persistent": False}
    task = sky.Task(run="ls").set_storage_mounts({"/data": storage})

    assert task.storage_mounts == sky.Task(file_mounts={"/data": written}).storage_mounts
    assert sky.Storage.from_yaml_config(written).to_yaml_config() == written
    with pytest.raises(InvalidInputError, match="mode"):
        sky.Storage("data", mode="LINK")
    with pytest.raises(InvalidInputError, match="one store"):
        sky.Storage("data", stores=["s3", "gcs"])


def test_the_role_for_buckets_is_opt_in_and_is_denied_the_control_planes_own():
    role = template.render("a-bucket")["Resources"]["BucketsRole"]
    allowed, denied = role["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
    assert role["Condition"] == "HasBuckets"
    assert not [action for action in allowed["Action"] if "*" in action or "Policy" in action or "Acl" in action]
    assert (denied["Effect"], denied["Action"], len(denied["Resource"])) == ("Deny", "s3:*", 4)

    arns = _bucket_arns("s3://team-*/", "aws")
    assert arns == _bucket_arns(arns, "aws") == "arn:aws:s3:::team-*,arn:aws:s3:::team-*/*"
    with pytest.raises(InvalidInputError, match="--bucket"):
        _bucket_arns("*", "aws")

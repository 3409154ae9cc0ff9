"""MOUNT and MOUNT_CACHED, with the real agent, rclone and FUSE."""

import itertools
import os
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest

from controlplane.agent.buckets import mountpoints, open_files
from controlplane.agent.processes import end_marked
from controlplane.providers.loopback.disk import remove_tree
from skyless.spec.wire.buckets import Grant
from skyless.spec.wire.node import IdleLimit
from tests.agent.buckets import RCLONE, SECRET, Granter, finish, needs_fuse, started
from tests.agent.rig import until
from tests.agent.test_downloads import upload
from tests.harness import Gate
from tests.storage.fake_s3 import FakeS3

pytestmark = needs_fuse


@pytest.fixture(scope="module")
def store():
    store = FakeS3()
    yield store
    store.close()


@pytest.fixture
def s3(store):
    store.reset()
    return store


@pytest.fixture
def site(rig, s3, tmp_path):
    yield from started(rig, s3, tmp_path)


def rclones(rig):
    found = psutil.process_iter(["name", "environ", "cmdline"])
    ours = (each for each in found if (each.info["environ"] or {}).get("SKYLESS_NODE") == rig.marker)
    return [each for each in ours if each.info["cmdline"][1:2] == ["mount"]]


def hold_uploads(s3, name):
    """Returns two events: that an upload of that name has begun, and that it may go on."""
    begun, released = threading.Event(), threading.Event()

    def intercept(call):
        if call.method == "PUT" and name in call.path:
            begun.set()
            released.wait(60)

    s3.intercept = intercept
    return begun, released


@pytest.mark.parametrize("mode", ["MOUNT", pytest.param("MOUNT_CACHED", marks=pytest.mark.thorough)])
def test_what_training_code_writes_is_in_the_bucket_when_the_job_has_succeeded(site, s3, tmp_path, mode):
    bucket = s3.bucket(**{"run/log": b"first\n", "run/tool": b"#!/bin/sh\necho ran", "outside": b""})
    script = f"""
        set -e; cd '{tmp_path}/abs/ckpt'; ./tool; echo second >> log
        printf ..tail > model.tmp; printf ok | dd of=model.tmp conv=notrunc status=none; mv model.tmp model.pt
        mkdir tmp-5; echo 5 > 'tmp-5/a: é'; mv tmp-5 step-5; cat step-5/*; rm tool
    """
    log = site.run(script, site.at(f"{tmp_path}/abs/ckpt", site.of_s3(f"{bucket}/run"), mode))

    assert log.startswith("ran\n5\n")
    expected = {"run/log": b"first\nsecond\n", "run/model.pt": b"oktail", "run/step-5/a: é": b"5\n", "outside": b""}
    assert s3.contents(bucket) == expected


def test_an_upload_that_ends_while_its_directory_is_renamed_follows_it(site, s3, rig, tmp_path):
    bucket, gate, moving, arrived = s3.bucket(), Gate(tmp_path / "gate"), threading.Event(), threading.Event()

    def intercept(call):
        if call.method == "PUT" and "/tmp/second" in call.path:
            gate.open()
            moving.wait(60)
        elif call.method == "PUT" and "/final/first" in call.path:
            moving.set()
            arrived.wait(60)

    s3.intercept = intercept
    script = f"cd ~/b; mkdir tmp; echo 1 > tmp/first; echo 2 > tmp/second; {gate.wait}; mv tmp final"
    job = site.submit(script, site.at("~/b", site.of_s3(bucket)))
    until(
        lambda: any(log.read_text().count("upload succeeded") == 2 for log in rig.directory.glob("state/*/*/own/*.log"))
    )
    arrived.set()

    finish(job)
    assert s3.contents(bucket) == {"final/first": b"1\n", "final/second": b"2\n"}


def test_a_mount_outlives_its_job_the_agent_and_a_reboot_and_keeps_what_it_had_cached(site, s3, rig):
    bucket = s3.bucket(kept=b"kept\n")
    site.run("exit 1", site.at("data", site.of_s3(bucket), "MOUNT_CACHED"), outcome="failed")
    (rclone,) = rclones(rig)
    rig.kill()
    rig.python = os.environ.get("SKYLESS_TEST_PYTHON38") or rig.python
    rig.start()
    assert (site.run("cat data/kept"), rclones(rig)) == ("kept\n", [rclone])

    begun, released = hold_uploads(s3, "late")
    (rig.workdir / "data/late").write_text("late")
    assert begun.wait(60)
    until(lambda: rig.plane.reports[-1].uploading)
    rig.kill()
    end_marked("SKYLESS_NODE", rig.marker, 0)
    s3.intercept = lambda call: None
    rig.start()

    until(lambda: "late" in s3.contents(bucket) and not rig.plane.reports[-1].uploading)
    assert site.run("cat data/kept") == "kept\n"
    released.set()


@pytest.mark.thorough
@pytest.mark.parametrize("hidden", [False, True])
def test_a_file_that_stays_open_is_named_and_does_not_hold_up_the_job(site, s3, rig, hidden):
    rig.kill()
    rig.constants.update({"buckets.flush.UNQUEUED_SECONDS": 1, "buckets.open_files.everyone": "list"} if hidden else {})
    rig.start()
    bucket = s3.bucket()
    log = site.run("exec 3> b/open; echo 1 >&3; echo 2 > b/closed; sleep 600 &", site.at("b", site.of_s3(bucket)))
    assert ("b/open is still open" in log, s3.contents(bucket)) == (True, {"closed": b"2\n"})


def test_uploaded_files_leave_a_mount_alone_unless_they_are_put_in_its_place(site, s3, rig):
    bucket = s3.bucket(theirs=b"")
    (rig.workdir / "data").mkdir(parents=True)
    (rig.workdir / "data/mine").touch()
    assert "as data.replaced-1" in site.run("true", site.at("data", site.of_s3(bucket)))

    inside = upload(rig.plane, b"rows", "data/rows")[1]
    assert "inside a mounted bucket" in site.run("true", mounts=inside, outcome="failed_setup")
    nested = site.at("data/in", site.of_s3(bucket))
    assert "inside the mount at data" in site.run("true", nested, outcome="failed_setup")
    assert site.run("cat data", mounts=upload(rig.plane, b"rows", "data")[1]) == "rows"
    assert (s3.contents(bucket), rclones(rig), mountpoints.within(rig.directory)) == ({"theirs": b""}, [], [])
    assert (rig.workdir / "data.replaced-1/mine").exists()


@pytest.mark.thorough
def test_a_mount_is_not_replaced_under_a_job_that_is_writing_to_it(site, s3, rig):
    bucket = s3.bucket()
    script = "exec 3>~/out/kept; echo 1 >&3; touch going; until [ -e go ]; do sleep 0.1; done"
    writing = site.submit(script, site.at("~/out", site.of_s3(bucket)))
    until(lambda: writing.state == "running" and (rig.workdir / "going").exists())

    other = site.at("~/out", site.of_s3(f"{bucket}/elsewhere"), "MOUNT_CACHED")
    assert "job 1 may be writing" in site.run("true", other, outcome="failed_setup")

    (rig.workdir / "go").touch()
    finish(writing)
    assert site.run("cat ~/out/kept") == "1\n"


def test_read_only_holds_for_a_preset_and_for_a_folder(site, s3, rig, tmp_path):
    (tmp_path / "folder").mkdir()
    options = {"preset": "MODEL_CHECKPOINT_RO", "cache": {"vfs_cache_max_size": "1G"}}
    first = site.at("a", site.of_s3(s3.bucket()), "MOUNT_CACHED", **options)
    second = site.at("b", Grant(kind="folder", path=str(tmp_path / "folder")), read_only=True)

    assert site.run("touch a/x b/x", first, second, outcome="failed").count("Read-only file system") == 2
    assert any("--vfs-cache-max-size=1G" in each.cmdline() for each in rclones(rig))


@pytest.mark.thorough
def test_a_bucket_that_cannot_be_mounted_fails_the_job_with_the_cause(site, s3, rig):
    bucket = s3.bucket()
    for mount, cause in [
        (site.at("b", site.of_s3("absent")), "no such bucket"),
        (site.at("b", site.of_s3(bucket, key_id=None)), "asked with no credentials"),
        (site.at("b", "Only an admin may lend it."), "Only an admin may lend it."),
        (site.at("b", site.of_s3(bucket), "MOUNT_CACHED", cache={"buffer_size": "lots"}), "lots"),
        (site.at("/etc", site.of_s3(bucket)), "it already exists on this machine"),
        (site.at("~", site.of_s3(bucket)), "that is the node's home"),
    ]:
        assert cause in site.run("true", mount, outcome="failed_setup")
    assert (rclones(rig), site.run("ls")) == ([], "")


def test_an_upload_that_is_refused_fails_its_own_job_and_no_later_one(site, s3):
    s3.intercept = lambda call: (403, "AccessDenied") if call.method == "PUT" else None
    log = site.run("echo 1 > b/model", site.at("b", site.of_s3(s3.bucket())), outcome="failed")

    assert "cannot be uploaded to s3://theirs: model: " in log
    assert "AccessDenied" in log
    site.run("true")


@pytest.mark.thorough
def test_a_cancelled_job_ends_only_once_its_files_are_uploaded(site, s3, rig):
    bucket = s3.bucket()
    begun, released = hold_uploads(s3, "saved")
    job = site.submit(
        "trap 'echo 1 > b/saved; exit' TERM; echo $$ > pids; sleep 600 & wait", site.at("b", site.of_s3(bucket))
    )
    rig.pids(1)
    rig.plane.change(job, do="cancel")
    assert begun.wait(60)
    rig.sync()
    assert job.before("ended")
    released.set()

    finish(job, "cancelled")
    assert s3.contents(bucket) == {"saved": b"1\n"}


def test_a_notice_uploads_the_finished_checkpoint_and_not_the_half_written_one(site, s3, rig):
    bucket = s3.bucket(latest=b"whole")
    script = """
        (exec 3> b/latest 4>> b/log; printf half >&3; echo line >&4; echo $BASHPID >> pids; exec sleep 600) &
        exec 5> b/saved; trap 'echo done >&5; exit' TERM; echo begun >&5; echo $$ >> pids; wait
    """
    job = site.submit(script, site.at("b", site.of_s3(bucket)), recoverable=True)
    rig.pids(2)
    rig.give_notice()

    assert "b/latest was still being written" in finish(job, "preempted")
    expected = {"latest": b"whole", ".latest.partial": b"half", "log": b"line\n", "saved": b"begun\ndone\n"}
    assert s3.contents(bucket) == expected


def test_a_job_waits_while_credentials_cannot_be_renewed_and_goes_on_with_new_ones(site, s3, rig, tmp_path):
    bucket, gate, numbers = s3.bucket(rows=b"rows\n"), Gate(tmp_path / "gate"), itertools.count()
    mount = site.at("b", lambda: site.of_s3(bucket, f"EARLY{next(numbers)}", seconds=4))
    job = site.submit(f"echo $$ > pids; {gate.wait}; cat b/rows; echo 1 > b/out", mount)
    (script,), (rclone,) = rig.pids(1), rclones(rig)
    site.grants[mount.key] = "The login has expired."
    until(lambda: b"(The login has expired). Whatever uses b waits" in job.log)
    gate.open()
    until(lambda: any(open_files.waits_for_a_file(child.pid) for child in psutil.Process(script).children()))
    rig.kill()
    rig.start()
    rig.sync()
    assert (job.state, rclone.status()) == ("running", psutil.STATUS_STOPPED)
    s3.intercept = lambda call: None if call.key_id == "LATE" else (400, "ExpiredToken")
    expiry = next(rig.directory.glob("state/buckets/*/own/expiry"))
    until(lambda: int(expiry.read_text()) < time.time())
    site.grants[mount.key] = site.of_s3(bucket, "LATE", seconds=3600)

    log = finish(job)
    assert all(words in log for words in ("are renewed", "rows\n"))
    assert (s3.contents(bucket)["out"], rclones(rig)) == (b"1\n", [rclone])
    assert SECRET not in str([log, rclone.cmdline(), rclone.environ(), rig.agent_log.read_text()])
    files = filter(Path.is_file, expiry.parent.rglob("*"))
    assert {file.stat().st_mode & 0o77 for file in files if SECRET.encode() in file.read_bytes()} == {0}


@pytest.mark.thorough
def test_a_job_that_waits_for_credentials_can_be_cancelled(site, s3, rig, tmp_path):
    bucket, gate = s3.bucket(), Gate(tmp_path / "gate")
    mount = site.at("b", lambda: site.of_s3(bucket, seconds=3))
    job = site.submit(f"exec 3> b/open; echo $$ > pids; {gate.wait}; ls b/", mount)
    rig.pids(1)
    site.grants[mount.key] = "No."
    until(lambda: b"waits until it does" in job.log)
    gate.open()
    rig.plane.change(job, do="cancel")
    finish(job, "cancelled")


@pytest.mark.thorough
def test_a_node_whose_job_is_blocked_stops_itself_and_leaves_no_mount(site, s3, rig, tmp_path):
    rig.kill()
    rig.constants.update({"deadline.GRACE": 0, "deadline.FAIR_CHANCE": 0.2, "sync.INTERVAL": 0.2})
    rig.plane.idle_limit = IdleLimit(seconds=1, despite_jobs=False)
    agent, bucket = rig.start(), s3.bucket()
    script = "echo 1 > b/saved; echo $$ > pids; while ls b/ > /dev/null; do sleep 0.1; done"
    site.submit(script, site.at("b", lambda: site.of_s3(bucket, seconds=4)))
    rig.pids(1)
    rig.plane.stop()

    assert agent.wait(60) == 0
    assert (s3.contents(bucket), mountpoints.within(tmp_path), rclones(rig)) == ({"saved": b"1\n"}, [], [])


@pytest.mark.thorough
def test_a_node_that_is_due_to_stop_itself_uploads_first(site, s3, rig):
    rig.kill()
    rig.constants.update({"deadline.GRACE": 0, "deadline.FAIR_CHANCE": 0.2, "sync.INTERVAL": 0.2})
    rig.plane.idle_limit = IdleLimit(seconds=0, despite_jobs=False)
    agent, bucket = rig.start(), s3.bucket()
    site.run("true", site.at("b", site.of_s3(bucket)))
    refusals = iter([(500, "InternalError")] * 2)
    s3.intercept = lambda call: next(refusals, None) if call.method == "PUT" else None
    (rig.workdir / "b/by-hand").write_text("1")
    until(lambda: rig.plane.reports[-1].uploading)
    rig.plane.stop()

    assert (agent.wait(60), s3.contents(bucket)) == (0, {"by-hand": b"1"})


@pytest.mark.parametrize(
    "state", [signal.SIGCONT, pytest.param(signal.SIGSTOP, marks=pytest.mark.thorough), signal.SIGKILL]
)
def test_removing_a_node_deletes_nothing_in_its_bucket_and_leaves_no_mount(site, s3, rig, tmp_path, state):
    bucket = s3.bucket(precious=b"1")
    site.run("ls b/", site.at("b", site.of_s3(bucket)))
    rig.kill()
    rclones(rig)[0].send_signal(state)

    remove_tree(rig.home)
    remove_tree(rig.directory)
    assert (s3.contents(bucket), mountpoints.within(tmp_path)) == ({"precious": b"1"}, [])


def test_a_guest_mounts_and_its_removal_spares_the_bucket(guest, s3, tmp_path):
    bucket, site = s3.bucket(precious=b"1"), Granter(guest.plane, s3)
    guest.start(env={"PATH": f"{os.path.dirname(RCLONE)}:/usr/bin:/bin"})
    mounts = site.at(f"{tmp_path}/data", site.of_s3(bucket)), site.at("~/b", site.of_s3(bucket))
    assert site.run(f"cd ~/b; cat {tmp_path}/data/precious; sleep 600 &", *mounts) == "1"

    guest.remove()
    assert (s3.contents(bucket), mountpoints.within(tmp_path)) == ({"precious": b"1"}, [])
    assert not os.path.lexists(tmp_path / "data")


def test_copy_takes_an_object_or_a_folder_with_the_jobs_own_keys(site, s3, rig):
    bucket = s3.bucket(**{"set/a": b"a", "set/in/b": b"b", "settle": b"c"})
    (rig.workdir / "set").mkdir(parents=True)
    (rig.workdir / "set/mine").write_text("m")
    keys = {"AWS_ACCESS_KEY_ID": "JOBS", "AWS_SECRET_ACCESS_KEY": SECRET}
    paths = {"set": "/set", "~/one/file": "/set/a", "all": ""}
    copies = [site.at(at, site.of_s3(bucket + path, key_id=None), "COPY") for at, path in paths.items()]

    assert (
        site.run("cat set/{a,in/b,mine} ~/one/file all/settle; ls set", *copies, secrets=keys) == "abmaca\nin\nmine\n"
    )
    assert {call.key_id for call in s3.calls} == {"JOBS"}
    assert not list(rig.directory.glob("state/copies/*/lease"))
    absent = site.at("x", site.of_s3(f"{bucket}/absent"), "COPY")
    assert "no such object or folder" in site.run("true", absent, outcome="failed_setup")

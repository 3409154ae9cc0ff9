"""Buckets for a node under test: the fake control plane's grants, and a real S3 server behind a real FUSE mount."""

import os
import shutil
import sys
import time

import pytest

from controlplane.agent.buckets import mountpoints
from controlplane.agent.processes import end_marked
from skyless.spec.wire.buckets import BucketMount, Grant, Grants, WantGrants
from skyless.spec.wire.node import JobBody
from tests.agent.fake_plane import Job
from tests.agent.rig import until

SECRET = "marker-of-a-nodes-secret"
# The distributions' own is too old: micromamba create -p .venv/rclone -c conda-forge rclone
RCLONE = shutil.which("rclone", path=f"{sys.prefix}/rclone/bin")
needs_fuse = pytest.mark.skipif(
    not (RCLONE and shutil.which("fusermount3") and os.access("/dev/fuse", os.R_OK | os.W_OK)),
    reason="needs conda-forge's rclone in .venv/rclone, fuse3 and /dev/fuse",
)
QUICK = {
    "loaded": "__import__('skyless_agent.buckets.keeper')",
    "buckets.tender.TICK": 0.1,
    "buckets.tender.ASK_EVERY": 0.2,
    "buckets.keeper.TICK": 0.1,
    "buckets.keeper.LOOK_EVERY": 0.2,
    "buckets.options.WRITE_BACK_SECONDS": (0.2, 10),
    "buckets.web.FIRST_PAUSE": 0.01,
    "buckets.tools.release.BUILDS": {},
}


class Granter:
    """Answers for the fake control plane. A grant may be a function that makes one, or the text of a refusal."""

    def __init__(self, plane, s3=None):
        self.plane, self.s3, self.grants = plane, s3, {}
        plane._grants = self._answer

    def _answer(self, body):
        found = {key: self.grants[key] for key in WantGrants.model_validate_json(body).keys}
        found = {key: each() if callable(each) else each for key, each in found.items()}
        return Grants(
            grants={key: each for key, each in found.items() if isinstance(each, Grant)},
            refusals={key: each for key, each in found.items() if isinstance(each, str)},
        ).model_dump_json()

    def at(self, destination, grant, mode="MOUNT", source="s3://theirs", **options):
        key = f"k{len(self.grants)}"
        self.grants[key] = grant
        return BucketMount(destination=destination, source=source, key=key, mode=mode, **options)

    def of_s3(self, path, key_id="NODE", seconds=None):
        credentials = {"access_key_id": key_id, "secret_access_key": SECRET} if key_id else {}
        expires_at = seconds and time.time() + seconds
        return Grant(kind="s3", path=path, endpoint=self.s3.url, credentials=credentials, expires_at=expires_at)

    def submit(self, run, *buckets, mounts=(), **options):
        body = JobBody(setup=None, run=run, envs={}, mounts=mounts, buckets=buckets)
        with self.plane._changed:
            job = self.plane.jobs[len(self.plane.jobs) + 1] = Job(len(self.plane.jobs) + 1, body, **options)
        self.plane.ring()
        return job

    def run(self, *args, outcome="succeeded", **options):
        return finish(self.submit(*args, **options), outcome)


def finish(job, outcome="succeeded"):
    """The job's log."""
    until(lambda: job.state == "closed", 60)
    assert job.report.outcome == outcome, job.log
    return job.log.decode()


def started(rig, s3, root):
    """For a fixture."""
    rig.constants.update(QUICK)
    rig.description["env"]["PATH"] = f"{os.path.dirname(RCLONE or '/usr/bin/')}:/usr/bin:/bin"
    rig.start()
    yield Granter(rig.plane, s3)
    end_marked("SKYLESS_NODE", rig.marker, 0)
    mountpoints.detach_buckets(root)

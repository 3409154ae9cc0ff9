"""A teardown's wait for cached writes, and what a pod needs in order to mount."""

import pytest

from controlplane.clusters import submissions, uploading
from controlplane.providers.kubernetes import fuse, settings
from controlplane.providers.protocol import Needs
from skyless.spec.wire.buckets import BucketMount
from skyless.spec.wire.node import Checkout, JobBody
from tests.harness import until


@pytest.mark.parametrize("finishes", [True, False])
def test_a_teardown_waits_for_uploads_but_not_for_ever(plane, rig, finishes):
    (agent,) = rig.up()
    agent.sync(uploading=True)
    down = rig.order("down")
    until(lambda: "Waiting up to 10 minutes" in rig.record().last_event)
    assert rig.cloud.zones_called("terminate") == []

    for _ in range(0 if finishes else 10):
        plane.skew += uploading.PATIENCE_SECONDS / 10 - 1
        agent.sync(uploading=True)
    if finishes:
        agent.sync(uploading=False)
    else:
        plane.skew += 10
    plane.wait(down)
    assert rig.cloud.machines == {}


@pytest.mark.parametrize("checkout", [None, Checkout(url="file:///repo")])
def test_an_agent_that_predates_buckets_fails_their_job(checkout):
    bucket = BucketMount(destination="/data", source="s3://data", key="k", mode="MOUNT")
    body = JobBody(setup="make", run=None, envs={}, mounts=[], checkout=checkout, buckets=[bucket])
    sent = submissions._safe_for_older_agents(body)
    assert ((sent.checkout or sent).setup, sent.withheld.setup) == (submissions.TOO_OLD_FOR_BUCKETS, "make")


@pytest.mark.parametrize(
    ("container", "mounts"),
    [
        ({}, False),
        ({"securityContext": {"privileged": True}}, True),
        ({"name": "sidecar", "securityContext": {"privileged": True}}, False),
        ({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}, False),
        (
            {"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}, "resources": {"limits": {"a.io/fuse": 1}}},
            True,
        ),
        ({"securityContext": "yes"}, False),
    ],
)
def test_a_pod_mounts_only_with_what_an_admin_has_granted(container, mounts):
    chosen = settings.read({"pod_config": {"spec": {"containers": [container]}}}, "context")
    assert fuse.objection(Needs(fuse=True), chosen) == (None if mounts else fuse.NEEDS)
    assert fuse.objection(Needs(), chosen) is None

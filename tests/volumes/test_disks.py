"""EBS volumes against moto, and Compute Engine's disks against the fake, through the providers."""

import secrets
from dataclasses import replace

import pytest

from controlplane.providers.protocol import Needs, NotHere, Transient
from controlplane.providers.volumes import Mount, Volume
from tests.providers import aws_wire, gcp_wire

PLACES = {"aws": ("us-east-1", "us-east-1a", "CreateVolume"), "gcp": ("us-central1", "us-central1-a", "Disks.insert")}


@pytest.fixture(params=PLACES)
def cloud(request):
    return request.getfixturevalue(request.param)


def locate(rig, name="data", **fields):
    region, zone, _ = PLACES[rig.want.cloud]
    volume = Volume(name, secrets.token_hex(10), rig.want.cloud, region=region, zone=zone, size=5)
    return rig.provider.locate_volume(replace(volume, **fields), {})


def make(rig):
    volume = locate(rig)
    return replace(volume, handle=rig.provider.create_volume("ours", volume))


def mounting(rig, named, *others):
    attempt, mounts = rig.attempt(), tuple(Mount(f"/{at}", each) for at, each in enumerate([named, *others]))
    return replace(attempt, offer=attempt.offer.model_copy(update={"zone": named.zone}), needs=Needs(volumes=mounts))


def test_a_disk_outlives_its_machine_and_an_ephemeral_one_does_not(cloud):
    provider, fake, volume = cloud.provider, cloud.faults.fake, make(cloud)
    first, second = mounting(cloud, volume, Volume("/scratch", size=7)), mounting(cloud, volume)
    assert cloud.owned() == set()

    provider.launch(first)
    named, scratch = provider.attach_volumes(first)

    assert provider.attach_volumes(first) == [named, scratch]
    assert named != scratch
    assert all(each.devices[0].startswith("/dev/disk/by-id/") for each in (named, scratch))
    for refused in (lambda: provider.launch(second), lambda: provider.delete_volume("ours", volume)):
        with pytest.raises(Transient, match="is attached to"):
            refused()
    cloud.remove(first)
    assert fake.resources() == {volume.handle}
    provider.launch(second)
    assert provider.attach_volumes(second) == [named]
    cloud.remove(second)
    for _ in range(2):
        provider.delete_volume("ours", volume)
    assert (provider.has_volume("ours", volume), fake.resources()) == (False, set())
    with pytest.raises(NotHere, match="no longer exists"):
        provider.launch(mounting(cloud, volume))
    assert fake.resources() == set()


def test_a_disk_whose_reply_was_lost_is_made_once_and_can_be_deleted_with_no_handle(cloud):
    fake, volume = cloud.faults.fake, locate(cloud)
    fake.refuse(PLACES[volume.cloud][2], {"aws": aws_wire, "gcp": gcp_wire}[volume.cloud].LOST, times=1)
    with pytest.raises(Transient):
        cloud.provider.create_volume("ours", volume)

    assert {cloud.provider.create_volume("ours", volume)} == fake.resources()
    cloud.provider.delete_volume("ours", volume)
    assert fake.resources() == set()


def test_an_existing_disk_is_described_as_it_is_found(cloud):
    theirs = make(cloud)

    found = locate(cloud, theirs.handle, existing=True, size=None)

    assert (found.handle, found.size, found.zone, found.account) == (theirs.handle, 5, theirs.zone, theirs.account)
    assert "is in" in cloud.provider.cannot_mount(replace(found, account="other"), cloud.offers()[0])
    for wrong in ({"name": "absent", "existing": True}, {"zone": "nowhere"}):
        with pytest.raises(NotHere):
            locate(cloud, **wrong)


def test_a_machine_that_takes_only_hyperdisks_is_left_out(gcp):
    volume = locate(gcp)
    offers = [gcp.offers(instance_type=kind)[0] for kind in ("n2-standard-4", "n4-standard-4")]
    assert [gcp.provider.cannot_mount(volume, each) for each in offers] == [
        None,
        "n4-standard-4 takes no pd-balanced disk",
    ]

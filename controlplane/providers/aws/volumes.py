"""EBS volumes. A named one is attached once its instance runs, and an ephemeral one is made with the instance."""

import re
import time
from dataclasses import replace

from controlplane.providers.aws import instances, removal, tags
from controlplane.providers.aws.api import Api, Json
from controlplane.providers.aws.settings import Settings
from controlplane.providers.protocol import Attempt, NotHere, Offer, ProviderError, Transient
from controlplane.providers.volumes import Attached, Volume, distinct

POLL_SECONDS = 2.0
_LETTERS = "qrstuvwxyz"  # images take theirs from the start of the alphabet
_BY_ID = "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_"


def locate(api: Api, volume: Volume, settings: Settings) -> Volume:
    if api.region not in replace(api, region=api.login.home_region).enabled_regions():
        raise NotHere(f"the account has no region {api.region}, or has not enabled it")
    zones, volume = _zones(api), replace(volume, account=api.account())
    if volume.existing:
        by = "volume-id" if re.fullmatch(r"vol-[0-9a-f]{8,17}", volume.name) else "tag:Name"
        found = _standing(api.describe("Volumes", {by: [volume.name]}))
        found = [each for each in found if volume.zone in (None, zone := each["AvailabilityZone"], zones.get(zone))]
        if len(found) != 1:
            raise NotHere(f"{len(found) or 'no'} EBS volumes there have that id or Name tag")
        (disk,) = found
        config = volume.config.model_copy(update={"volume_type": disk["VolumeType"]})
        zone = disk["AvailabilityZone"]
        volume = replace(volume, handle=disk["VolumeId"], size=disk["Size"], zone=zone, config=config)
    elif why := tags.objection(labels := settings.tags | volume.labels):
        raise NotHere(why)
    else:
        volume = replace(volume, labels=labels)
    if volume.zone not in (*zones, *zones.values()):
        raise NotHere(f"there is no subnet in {volume.zone}, only in: {', '.join(sorted(zones)) or 'no zone'}")
    return replace(volume, zone=zones.get(volume.zone or "", volume.zone))


def create(api: Api, deployment: str, volume: Volume) -> str:
    """It returns once the volume is listed as ready, so that a later listing which lacks it is proof."""
    if not listed(api, deployment, volume):
        marks = {"Name": volume.name, **volume.labels, tags.DEPLOYMENT: deployment, tags.VOLUME: volume.id}
        if not (zone := next((name for name, key in _zones(api).items() if key == volume.zone), None)):
            raise NotHere(f"there is no subnet in {volume.zone}")
        api.need(
            "ec2:CreateVolume",
            ClientToken=volume.id,
            AvailabilityZone=zone,
            Size=volume.size,
            TagSpecifications=[{"ResourceType": "volume", "Tags": [{"Key": k, "Value": v} for k, v in marks.items()]}],
            **_performance(volume),
        )
    try:
        while not (found := listed(api, deployment, volume)) or found[0]["State"] == "creating":
            time.sleep(POLL_SECONDS)  # until the api's deadline
    except ProviderError as error:
        raise Transient(f"it is not listed as ready: {error}") from error
    if found[0]["State"] == "error":
        raise Transient(f"EC2 reports that {found[0]['VolumeId']} has failed")
    return str(found[0]["VolumeId"])


def listed(api: Api, deployment: str, volume: Volume) -> list[Json]:
    ours = tags.of_deployment(deployment) | {f"tag:{tags.VOLUME}": [volume.id]}
    return _standing(api.describe("Volumes", {"volume-id": [volume.handle]} if volume.handle else ours))


def delete(api: Api, deployment: str, volume: Volume) -> None:
    for disk in listed(api, deployment, volume):
        if others := _holders(disk):
            raise Transient(f"it is attached to {others[0]}")
        removal.delete(api, removal.DISK, disk["VolumeId"])


def cannot_mount(volume: Volume, offer: Offer) -> str | None:
    if not volume.config.is_exclusive:
        return f"an EBS volume cannot be {volume.config.access_mode}"
    if volume.account and offer.account not in (None, volume.account):
        return f"volume {volume.name} is in account {volume.account}, and the credentials are for {offer.account}"
    return None


def mappings(api: Api, attempt: Attempt) -> list[Json]:
    """For `RunInstances`, the ephemeral ones. Raises first if a named one could not be attached afterwards."""
    found = []
    for letter, volume in _lettered(attempt):
        if volume.is_ephemeral:
            disk = {"VolumeSize": volume.size, "DeleteOnTermination": True, **_performance(volume)}
            found.append({"DeviceName": f"/dev/sd{letter}", "Ebs": disk})
        else:
            _require_free(_need(api, attempt, volume), volume)
    return found


def attach(api: Api, attempt: Attempt) -> list[Attached]:
    instance = next(iter(instances.existing(api, tags.of_attempt(attempt))), None)
    if instance is None:
        raise Transient("the instance is not listed")
    made = {each["DeviceName"]: each["Ebs"] for each in instance.get("BlockDeviceMappings", []) if "Ebs" in each}
    found = {}
    for letter, volume in _lettered(attempt):
        device = f"/dev/sd{letter}"
        if volume.is_ephemeral:
            handle = made.get(device, {}).get("VolumeId")
        else:
            handle = _attach(api, attempt, volume, instance["InstanceId"], device)
        # Nitro shows a disk as NVMe, with its id for a serial number. Xen shows it under the letter that was asked for.
        found[volume.name] = handle and Attached((_BY_ID + handle.replace("-", ""), f"/dev/xvd{letter}"))
    if not all(found.values()):
        raise Transient("EC2 is attaching them")
    return [found[mount.volume.name] for mount in attempt.needs.volumes]


def _attach(api: Api, attempt: Attempt, volume: Volume, instance: str, device: str) -> str | None:
    """Its id, once it is attached."""
    disk = _need(api, attempt, volume)
    if instance not in _holders(disk):
        _require_free(disk, volume)
        later = ["VolumeInUse", "IncorrectState"]
        api.call("ec2:AttachVolume", VolumeId=volume.handle, InstanceId=instance, Device=device, tolerate=later)
        disk = _need(api, attempt, volume)
    done = any((each["InstanceId"], each["State"]) == (instance, "attached") for each in disk.get("Attachments", []))
    return volume.handle if done else None


def _need(api: Api, attempt: Attempt, volume: Volume) -> Json:
    if not (found := listed(api, attempt.deployment, volume)):
        raise NotHere(f"volume {volume.name} ({volume.handle}) no longer exists")
    return found[0]


def _require_free(disk: Json, volume: Volume) -> None:
    if others := _holders(disk):
        raise Transient(f"volume {volume.name} is attached to {others[0]}")


def _holders(disk: Json) -> list[str]:
    return [each.get("InstanceId", "a service") for each in disk.get("Attachments", []) if each["State"] != "detached"]


def _lettered(attempt: Attempt) -> list[tuple[str, Volume]]:
    return [(_LETTERS[at], volume) for at, volume in enumerate(distinct(attempt.needs.volumes))]


def _performance(volume: Volume) -> Json:
    config = volume.config
    speeds = {"Iops": config.iops, "Throughput": config.throughput}
    return {"Encrypted": True, "VolumeType": config.volume_type or "gp3", **{k: v for k, v in speeds.items() if v}}


def _standing(disks: list[Json]) -> list[Json]:
    return [disk for disk in disks if disk["State"] not in ("deleting", "deleted")]


def _zones(api: Api) -> dict[str, str]:
    """Ids, by this account's names for them. No machine could be launched in a zone that has no subnet."""
    return {subnet["AvailabilityZone"]: subnet["AvailabilityZoneId"] for subnet in api.describe("Subnets")}

"""Zonal disks. A named one is attached once its instance runs, and an ephemeral one is made with the instance."""

import re
from dataclasses import replace

from controlplane.providers.gcp import errors, families, instances, marks
from controlplane.providers.gcp.api import Api, Json, Message, last_part
from controlplane.providers.gcp.settings import Settings
from controlplane.providers.protocol import Attempt, NotHere, Offer, ProviderError, Transient
from controlplane.providers.volumes import Attached, Volume, distinct

DEFAULT_TYPE = "pd-balanced"
_IN_USE = ("RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",)


def locate(api: Api, volume: Volume, settings: Settings) -> Volume:
    zone = (volume.zone or "").lower()
    if zone not in {each.name for each in api.listed("Zones.list")}:
        raise NotHere(f"the project has no zone {zone}")
    if (region := zone.rpartition("-")[0]) != (volume.region or region).lower():
        raise NotHere(f"{zone} is in {region}, and not in {volume.region}")
    volume = replace(volume, account=api.project, region=region, zone=zone)
    if volume.existing:
        volume = replace(volume, handle=volume.name)
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,62}", volume.name) or (disk := find(api, volume)) is None:
            raise NotHere(f"{zone} of {api.project} has no disk of that name")
        volume, kind = replace(volume, size=disk.size_gb), last_part(disk.type_)
    elif why := marks.objection(labels := settings.all_labels | volume.labels):
        raise NotHere(why)
    else:
        volume, kind = replace(volume, labels=labels), volume.config.disk_type or DEFAULT_TYPE
    return replace(volume, config=volume.config.model_copy(update={"disk_type": kind}))


def create(api: Api, deployment: str, volume: Volume) -> str:
    """Its labels are not an attempt's, so no sweep lists it."""
    disk = {
        "name": _name(volume),
        "description": f"Skyless volume {volume.name}",
        "size_gb": volume.size,
        "type_": f"projects/{api.project}/zones/{volume.zone}/diskTypes/{volume.config.disk_type}",
        "labels": {**volume.labels, marks.VOLUME: volume.id, marks.VOLUME_OF: deployment},
        **_performance(volume),
    }
    api.change("Disks.insert", zone=volume.zone, disk_resource=disk, tolerate=errors.EXISTS)
    try:
        found = find(api, volume)
    except ProviderError as error:
        raise Transient(f"it could not be looked up: {error}") from error
    if found is None or found.status != "READY":  # an earlier call is still making it
        raise Transient(f"it is {found.status if found else 'not listed'}")
    return _name(volume)


def find(api: Api, volume: Volume) -> Message | None:
    return api.call("Disks.get", zone=volume.zone, disk=_name(volume), tolerate=errors.GONE)


def delete(api: Api, volume: Volume) -> None:
    if (disk := find(api, volume)) is None or disk.status == "DELETING":
        return
    if disk.users:
        raise Transient(f"it is attached to {last_part(disk.users[0])}")
    api.change("Disks.delete", zone=volume.zone, disk=disk.name, tolerate=(*errors.GONE, *errors.BUSY))


def cannot_mount(volume: Volume, offer: Offer) -> str | None:
    if not volume.config.is_exclusive:
        return f"a disk cannot be {volume.config.access_mode}"
    if volume.account and offer.account not in (None, volume.account):
        return f"volume {volume.name} is in the project {volume.account}. Set gcp.project_id to that"
    if (kind := volume.config.disk_type) and not families.takes_disk(offer, kind):
        return f"{offer.instance_type} takes no {kind} disk"
    return marks.objection(volume.labels)


def disks(api: Api, attempt: Attempt, labels: dict[str, str]) -> list[Json]:
    """For `bulkInsert`, the ephemeral ones. Raises first if a named one could not be attached afterwards."""
    found = []
    for device, volume in _devices(attempt):
        if volume.is_ephemeral:
            kind = volume.config.disk_type or families.disk_type(attempt.offer, None)
            disk = {"disk_size_gb": volume.size, "disk_type": kind, "labels": volume.labels | labels}
            described = {"device_name": device, "initialize_params": disk | _performance(volume)}
            found.append({"auto_delete": True, "type_": "PERSISTENT", **described})
        else:
            _need_free(api, volume)
    return found


def attach(api: Api, attempt: Attempt) -> list[Attached]:
    instance, found = instances.listed(api, attempt).get(0), {}
    if instance is None:
        raise Transient("the instance is not listed")
    for device, volume in _devices(attempt):
        if not (volume.is_ephemeral or any(disk.device_name == device for disk in instance.disks)):
            disk = {"source": _need_free(api, volume).self_link, "device_name": device, "auto_delete": False}
            where = {"zone": attempt.offer.zone, "instance": instance.name}
            api.change("Instances.attach_disk", **where, attached_disk_resource=disk, tolerate=_IN_USE)
            if instance.name not in map(last_part, _need(api, volume).users):
                raise Transient(f"volume {volume.name} is not attached yet")
        found[volume.name] = Attached((f"/dev/disk/by-id/google-{device}",))
    return [found[mount.volume.name] for mount in attempt.needs.volumes]


def _need(api: Api, volume: Volume) -> Message:
    if (disk := find(api, volume)) is None:
        raise NotHere(f"volume {volume.name} ({_name(volume)}) no longer exists")
    return disk


def _need_free(api: Api, volume: Volume) -> Message:
    if (disk := _need(api, volume)).users:
        raise Transient(f"volume {volume.name} is attached to {last_part(disk.users[0])}")
    return disk


def _devices(attempt: Attempt) -> list[tuple[str, Volume]]:
    return [(f"{marks.PREFIX}volume-{at}", volume) for at, volume in enumerate(distinct(attempt.needs.volumes))]


def _name(volume: Volume) -> str:
    return volume.handle or f"{marks.PREFIX}volume-{volume.id}"


def _performance(volume: Volume) -> Json:
    speeds = {"provisioned_iops": volume.config.iops, "provisioned_throughput": volume.config.throughput}
    return {key: value for key, value in speeds.items() if value}

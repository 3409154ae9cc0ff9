"""The records of named volumes. As with `records`, a change here is a change of stored format."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from pydantic import JsonValue
from pynamodb.attributes import BooleanAttribute, NumberAttribute, UnicodeAttribute

from controlplane.providers.volumes import Volume
from controlplane.store import queries
from controlplane.store.items import Choice, Integer, Item, Json, Key, optional
from controlplane.store.records import Sleeper
from controlplane.store.work import Work


class Stage(StrEnum):
    CREATING = "creating"
    READY = "ready"
    DELETING = "deleting"
    GONE = "gone"


@dataclass(frozen=True)
class User:
    """A cluster that mounts the volume. It is not struck out when it goes: whoever asks reads the cluster."""

    cluster_id: str
    task: int | None = None  # of the managed job that keeps the cluster. It needs the volume until it has ended


class VolumeRecord(Sleeper, discriminator="volume"):
    """Written before the provider is called. A cluster begins to use it, and a deletion begins, under its version."""

    MACHINE = "volume"

    name = UnicodeAttribute()
    volume = Json(Volume)
    asked = UnicodeAttribute()  # a digest of what `apply` was given, to tell a repeat from a change
    settings = Json(dict[str, JsonValue], default=dict)  # its infra's section, until it is located
    located = BooleanAttribute(default=False)
    stage = Choice(Stage, default=Stage.CREATING)
    stage_at = NumberAttribute()
    created_at = NumberAttribute()
    request_ids = Json(list[str], default=list)  # that wait for it to come to rest
    purge = BooleanAttribute(default=False)
    failures = Integer(default=0)  # provider calls that have failed in a row
    problem = optional(UnicodeAttribute())
    # Calls that may still be creating it, and until when. While there is one, its absence proves nothing.
    claims = Json(dict[str, float], default=dict)
    calls = Integer(default=0)  # to create it, less those that are known to have been refused

    users = Json(list[User], default=list)
    attached_at = optional(NumberAttribute())
    used = BooleanAttribute(default=False)  # a job has run with it, so it has a file system

    @staticmethod
    def key(volume_id: str) -> Key:
        return f"volume#{volume_id}", "volume"


class VolumeName(Item, discriminator="volume-name"):
    """Points from a name to the volume that has it. One partition lists every volume that is not gone."""

    volume_id = UnicodeAttribute()

    @staticmethod
    def key(workspace: str, name: str) -> Key:
        return "volumes", f"{workspace}#{name}"


def find(work: Work, workspace: str, name: str) -> VolumeRecord | None:
    pointer = work.get(VolumeName, VolumeName.key(workspace, name))
    record = work.need(VolumeRecord, VolumeRecord.key(pointer.volume_id)) if pointer else None
    return record if record and record.stage is not Stage.GONE else None  # it went between the two reads


def page(work: Work, workspace: str | None, cursor: str | None) -> tuple[list[VolumeRecord], str | None]:
    """With no workspace, everyone's."""
    partition, prefix = VolumeName.key(workspace or "", "")
    pointers, cursor = queries.under(VolumeName, partition, prefix if workspace else "", cursor)
    work.load(keys := [VolumeRecord.key(pointer.volume_id) for pointer in pointers])
    records = (work.need(VolumeRecord, key) for key in keys)
    return [record for record in records if record.stage is not Stage.GONE], cursor


def made_by_us() -> Iterator[VolumeRecord]:
    """Those of every workspace that may be costing money."""
    cursor = None
    while True:
        records, cursor = page(Work(), None, cursor)
        yield from (record for record in records if not record.volume.existing)
        if cursor is None:
            return

"""What a client asks of volumes."""

from pydantic import Field, JsonValue

from skyless.spec.model import Model
from skyless.spec.volumes import VolumeName, VolumeSpec


class ApplyVolume(Model):
    volume: VolumeSpec
    settings: dict[str, JsonValue] = Field({})  # its infra's section of the user's settings


class RefreshVolume(Model):
    name: VolumeName


class DeleteVolume(Model):
    name: VolumeName
    purge: bool = False

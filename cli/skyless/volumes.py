"""`sky.volumes`: disks that outlive the clusters that mount them."""

from skyless.sdk.volumes import Volume, apply, delete, ls
from skyless.spec.wire.volumes import VolumeStatus, VolumeView

__all__ = ["Volume", "VolumeStatus", "VolumeView", "apply", "delete", "ls"]

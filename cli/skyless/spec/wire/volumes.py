"""Orders about volumes, what a list of them shows, and what a node is told of those that it mounts."""

from enum import StrEnum

from pydantic import Field, JsonValue

from skyless.spec.model import Answer
from skyless.spec.wire.views import Record


class VolumeStatus(StrEnum):
    READY = "READY"
    IN_USE = "IN_USE"
    NOT_READY = "NOT_READY"  # being made or deleted, or not as the infra last showed it


class VolumeView(Record):
    name: str
    type: str
    status: VolumeStatus
    cloud: str
    region: str | None
    zone: str | None
    size: int | None  # GB
    config: dict[str, JsonValue]
    labels: dict[str, str]
    name_on_cloud: str | None
    use_existing: bool
    user_name: str
    workspace: str
    launched_at: float
    last_attached_at: float | None
    usedby_clusters: list[str]
    error_message: str | None


class NodeVolume(Answer):
    """A job's body has only `path` and `read_only`. Its assignment has the rest, for all of the cluster's volumes."""

    path: str  # starts with "/" or "~/"
    read_only: bool = False
    name: str = ""  # the same for every path at which one volume is mounted
    sub_path: str | None = None
    folder: str | None = None  # where the node has it already
    devices: list[str] = Field([])  # or the names under which its disk may appear, the surest first
    ours: bool = False  # Skyless made it
    unused: bool = False  # and no job has run with it, so it is to be formatted if nothing is recognised on it

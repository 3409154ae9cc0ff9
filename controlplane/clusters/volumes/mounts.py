"""From a task's `volumes` to what its machines need, and whether a cluster that exists has that."""

from collections.abc import Sequence
from dataclasses import replace

from controlplane.clusters import privileges
from controlplane.clusters.book import Book
from controlplane.providers.volumes import Mount, Volume, distinct
from controlplane.store import volumes
from controlplane.store.records import Demand
from controlplane.store.volumes import Stage, VolumeRecord
from controlplane.store.work import Work
from controlplane.teams.tokens import Caller
from skyless.spec import task_volumes
from skyless.spec.errors import InvalidInputError, ResourcesMismatchError, VolumeNotFoundError, VolumeNotReadyError
from skyless.spec.infra import describe_place
from skyless.spec.mounts import node_path
from skyless.spec.task import TaskSpec
from skyless.spec.volumes import NewVolume
from skyless.spec.wire.volumes import NodeVolume


def add(caller: Caller, task: TaskSpec, demand: Demand) -> Demand:
    """The demand with the task's volumes. A candidate that names no infra gets theirs."""
    if not task.volumes:
        return demand
    if refusal := next(task_volumes.refusals(task), None):  # a plan's task has had no review
        raise InvalidInputError(refusal)
    work, mounts = Work(), []
    for path, mount in task.volumes.items():
        if mount.name:
            volume = require_ready(named(work, caller.workspace, mount.name)).volume
        else:
            volume = described(caller, path, task_volumes.ephemeral(mount))
        mounts.append(Mount(node_path(path), volume, mount.sub_path))
    wanted = distinct(mounts)
    _require_one_place(wanted)
    _require_room(wanted, task.num_nodes)
    cloud = next((volume.cloud for volume in wanted if volume.cloud), None)
    candidates = tuple(want.model_copy(update={"cloud": want.cloud or cloud}) for want in demand.candidates)
    return replace(demand, candidates=candidates, needs=replace(demand.needs, volumes=tuple(mounts)))


def places(task: TaskSpec) -> list[NodeVolume]:
    return [NodeVolume(path=node_path(path)) for path in task.volumes]


def named(work: Work, workspace: str, name: str) -> VolumeRecord:
    record = volumes.find(work, workspace, name)
    if record is None:
        raise VolumeNotFoundError(f"Volume {name} does not exist. List volumes with: skyless volumes ls")
    return record


def require_ready(record: VolumeRecord) -> VolumeRecord:
    if why := trouble(record):
        raise VolumeNotReadyError(
            f"Volume {record.name} cannot be used: {why}.\n  See it:  skyless volumes ls --refresh"
        )
    return record


def trouble(record: VolumeRecord) -> str | None:
    doing = {Stage.CREATING: "it is being made", Stage.DELETING: "it is being deleted", Stage.GONE: "it was deleted"}
    return ": ".join(filter(None, [doing.get(record.stage), record.problem])) or None


def described(caller: Caller, name: str, spec: NewVolume) -> Volume:
    privileges.require_allowed(caller, {"kubernetes": {"namespace": spec.config.namespace}})
    privileges.require_plain_labels(caller, spec.labels)
    cloud, region, zone = spec.place
    return Volume(name, cloud=cloud, region=region, zone=zone, size=spec.size, labels=spec.labels, config=spec.config)


def title(volume: Volume) -> str:
    return f"the volume at {volume.name}" if volume.is_ephemeral else f"volume {volume.name}"


def place(volume: Volume) -> str:
    namespace = f", namespace {volume.config.namespace}" if volume.config.namespace else ""
    return describe_place(volume.cloud or "*", volume.region, volume.zone) + namespace


def _require_one_place(wanted: Sequence[Volume]) -> None:
    def parts(volume: Volume) -> tuple[str | None, ...]:
        zone = None if volume.is_ephemeral else volume.zone  # as typed, it may be another name for the same one
        return volume.cloud, volume.region, zone, volume.config.namespace

    for at, one in enumerate(wanted):
        for other in wanted[:at]:
            if any(a and b and a != b for a, b in zip(parts(one), parts(other), strict=True)):
                raise InvalidInputError(
                    f"No machine can mount both {title(other)}, in {place(other)}, and {title(one)}, in {place(one)}."
                )


def _require_room(wanted: Sequence[Volume], num_nodes: int) -> None:
    for volume in wanted:
        if num_nodes > 1 and volume.config.is_exclusive:
            raise InvalidInputError(
                f"{num_nodes} nodes cannot share {title(volume)}: it is {volume.config.access_mode}. "
                "Use one node, a ReadWriteMany volume on Kubernetes, or a bucket."
            )


def require_mounted(book: Book, demand: Demand) -> None:
    """For a cluster that exists. Its volumes were settled when it was made."""
    cluster, needs = book.cluster, book.attempt.needs
    has = {mount.path: mount for mount in (needs.volumes if needs else ())}
    _require_room(distinct(has.values()), demand.num_nodes)
    for wanted in demand.needs.volumes:
        found = has.get(wanted.path)
        if not (found and _serves(found, wanted)):
            what = f"a {wanted.volume.size} GB volume" if wanted.volume.is_ephemeral else title(wanted.volume)
            inside = f" (sub_path {wanted.sub_path})" if wanted.sub_path else ""
            raise ResourcesMismatchError(
                f"Cluster {cluster.name} was launched without {what}{inside} at {wanted.path}, and cannot gain it.\n"
                f"  Launch the task under another name, or remove this cluster first:  skyless down {cluster.name}"
            )


def _serves(found: Mount, wanted: Mount) -> bool:
    same = (found.volume.id, found.sub_path) == (wanted.volume.id, wanted.sub_path)
    return same and (found.volume.size or 0) >= (wanted.volume.size or 0)

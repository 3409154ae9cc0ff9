"""The two places at which `provision` waits for volumes: before it chooses an offer, and once the machines run."""

from collections.abc import Sequence

from controlplane.clusters import errands, machines, steps, teardown
from controlplane.clusters.book import Book
from controlplane.clusters.steps import DONE, Execution, Outcome
from controlplane.clusters.volumes import users
from controlplane.providers.protocol import HoldsVolumes, Node, NodeState, NotAllowed, ProviderError, Transient
from controlplane.providers.volumes import Attached, Mount
from controlplane.store.records import Attempt, Errand, Shortfall
from controlplane.store.volumes import VolumeRecord
from skyless.spec.errors import VolumeNotReadyError
from skyless.spec.wire.volumes import NodeVolume

ATTACH_PAUSE_SECONDS = 2


def await_turn(book: Book) -> Outcome | None:
    """None once the cluster has its volumes. A plain cluster has had them since it was made."""
    try:
        why = users.take(book)
    except VolumeNotReadyError as error:
        book.cluster.shortfall = Shortfall("unoffered", str(error))
        teardown.begin(book, terminate=True, why="a volume cannot be used", error=error)
        return DONE
    if why is None:
        return None
    book.say(f"{why}. Waiting for it.")
    return Outcome("wait", steps.pause(book.cluster.phase_at, book.now))


def attach(execution: Execution, book: Book, nodes: Sequence[Node]) -> Outcome | None:
    """None when there is nothing to attach yet, or any more. A start asks again, since disks may have been moved."""
    attempt = book.attempt
    mounts = attempt.needs.volumes if attempt.needs else ()
    running = sum(node.state is NodeState.RUNNING for node in nodes) >= attempt.num_nodes
    if not (mounts and running) or attempt.abandoned or (attempt.volumes and book.cluster.errand is Errand.LAUNCH):
        return None
    try:
        found = _ask(attempt)
    except ProviderError as error:
        failure = error
        return steps.fenced(execution, lambda book: _note_failure(book, attempt.id, failure))

    def note(book: Book) -> None:
        if book.cluster.attempt_id == attempt.id:
            book.attempt.volumes = [_for_node(book, *each) for each in zip(mounts, found, strict=True)]

    return steps.fenced(execution, note)


def _ask(attempt: Attempt) -> list[Attached]:
    with machines.calling(attempt) as (provider, seen):
        if not isinstance(provider, HoldsVolumes):
            raise NotAllowed("it has no volumes")
        return provider.attach_volumes(seen)


def _note_failure(book: Book, attempt_id: str, error: ProviderError) -> Outcome:
    if book.cluster.attempt_id != attempt_id or book.attempt.abandoned:
        return Outcome("abandoned")
    if isinstance(error, Transient) and book.now <= book.attempt.deadline:
        book.say(f"Waiting for the volumes: {error}")
        return Outcome("wait", max(steps.pause(book.attempt.opened_at, book.now) // 10, ATTACH_PAUSE_SECONDS))
    book.cluster.failed_boots += 1  # every try rents a machine
    return errands.fail(book, error)


def _for_node(book: Book, mount: Mount, attached: Attached) -> NodeVolume:
    volume = mount.volume
    used = not volume.is_ephemeral and book.work.need(VolumeRecord, VolumeRecord.key(volume.id)).used
    return NodeVolume(
        path=mount.path,
        read_only=volume.is_read_only,
        name=volume.name,
        sub_path=mount.sub_path,
        folder=attached.folder,
        devices=list(attached.devices),
        ours=not volume.existing,
        unused=not (volume.existing or used),
    )

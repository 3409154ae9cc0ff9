"""Running deliveries: taking in how their jobs stand, and ending those that are out of time."""

from controlplane.ci.desk import Desk
from controlplane.jobs import lookup, standing
from controlplane.store.managed import ManagedJob
from controlplane.store.triggers import Delivery
from skyless.spec.durations import spoken
from skyless.spec.statuses import ManagedJobStatus
from skyless.spec.wire.triggers import DeliveryStatus as Status

LONGEST_SEARCH_SECONDS = 24 * 3600


def running(desk: Desk) -> list[Delivery]:
    deliveries = desk.deliveries(desk.trigger.running)
    lookup.load(desk.work, desk.trigger.workspace, [each.job_id or 0 for each in deliveries])
    return deliveries


def hear(desk: Desk, delivery: Delivery) -> bool:
    """Returns whether there was anything to act on."""
    job = desk.job(delivery)
    began, limit = standing.began_at(job), deadline(desk, delivery)
    if standing.is_over(job):
        _finish(desk, delivery, job)
    elif limit is not None and limit <= desk.now:
        late = f"it ran past the limit of {spoken(desk.rules.timeout)}"
        why = late if began else f"it got no machines in {spoken(LONGEST_SEARCH_SECONDS)}"
        desk.withdraw(delivery, why, Status.FAILED)
    elif began and delivery.status is Status.STARTING and delivery.verdict is None:
        desk.enter(delivery, Status.RUNNING)
    else:
        return False
    return True


def deadline(desk: Desk, delivery: Delivery) -> float | None:
    job = desk.job(delivery)
    if delivery.verdict or job.cancelled:
        return None
    began = standing.began_at(job)
    return began + desk.rules.timeout if began else job.submitted_at + LONGEST_SEARCH_SECONDS


def _finish(desk: Desk, delivery: Delivery, job: ManagedJob) -> None:
    status = standing.status(job)
    desk.tally(delivery)
    if status is not ManagedJobStatus.CANCELLED:
        delivery.verdict = None  # it had ended by itself when it was called off
    if delivery.verdict:
        desk.enter(delivery, delivery.verdict, delivery.reason)
    else:
        ending = Status.FAILED if status.is_failed() else Status(status.value)
        desk.enter(delivery, ending, standing.deciding_task(job).reason)

"""A job's notifications."""

from controlplane.clusters import notices
from controlplane.jobs import bill, standing
from controlplane.jobs.ledger import Ledger
from controlplane.store.managed import Task
from skyless.spec.statuses import ManagedJobStatus as Status
from skyless.spec.wire.notifications import Event, JobFacts

REASON_LENGTH = 2000

_ENDINGS = {
    Status.SUCCEEDED: (Event.JOB_SUCCEEDED, "succeeded"),
    Status.CANCELLED: (Event.JOB_CANCELLED, "was cancelled"),
}


def ended(ledger: Ledger) -> None:
    status = standing.status(ledger.job)
    event, verb = _ENDINGS.get(status, (Event.JOB_FAILED, "failed"))
    if status is Status.CANCELLED and ledger.job.overran:
        event, verb = Event.JOB_FAILED, "ran out of time"
    _announce(ledger, event, verb, status, standing.deciding_task(ledger.job))


def recovering(ledger: Ledger, task: Task) -> None:
    _announce(ledger, Event.JOB_RECOVERING, "is recovering", Status.RECOVERING, task)


def _announce(ledger: Ledger, event: Event, verb: str, status: Status, task: Task) -> None:
    job = ledger.job

    def describe() -> tuple[str, JobFacts]:
        facts = JobFacts(
            job_id=job.number,
            job_name=job.name,
            status=status,
            task_name=task.name,
            reason=task.reason and task.reason[:REASON_LENGTH],
            recoveries=sum(each.recoveries for each in job.tasks),
            duration=round(bill.duration(ledger), 1),
            cost=round(bill.cost(ledger), 4),
            origin=job.command if job.sponsor else None,
        )
        return f"Job {job.number} ({job.name}) {verb}.", facts

    notices.announce(ledger.work, job, event, describe)

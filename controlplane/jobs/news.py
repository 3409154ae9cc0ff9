"""Telling others what has become of a job, in the commit that makes it so."""

from collections.abc import Sequence

from controlplane.clusters import sleepers
from controlplane.jobs import announcements, standing
from controlplane.jobs.ledger import Ledger
from controlplane.store.records import Sleeper
from skyless.spec.statuses import ManagedJobStatus as Status


def spread(ledger: Ledger, before: Sequence[Status]) -> None:
    """`before` is how the tasks stood when the step began."""
    work, job = ledger.work, ledger.job
    recovering = (
        task for task, was in zip(job.tasks, before, strict=True) if task.status is Status.RECOVERING is not was
    )
    if task := next(recovering, None):  # one speaks for a group that is lost at once, or the commit could overflow
        announcements.recovering(ledger, task)
    stage = "over" if standing.is_over(job) else "begun" if standing.began_at(job) else None
    if stage == job.stage:
        return
    job.stage = stage
    if stage == "over":
        announcements.ended(ledger)
    if job.sponsor:
        sleepers.rouse(work, work.need(Sleeper, job.sponsor))

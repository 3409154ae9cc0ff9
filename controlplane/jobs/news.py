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
    changed = (task for task, was in zip(job.tasks, before, strict=True) if task.status is not was)
    # One speaks for all that are lost at once, or the commit could overflow.
    if task := next((task for task in changed if task.status is Status.RECOVERING), None):
        announcements.recovering(ledger, task)
    stage = "over" if standing.is_over(job) else "begun" if standing.began_at(job) else None
    if stage == job.stage:
        return
    job.stage = stage
    if stage == "over":
        announcements.ended(ledger)
    if job.sponsor:
        sleepers.rouse(work, work.need(Sleeper, job.sponsor))

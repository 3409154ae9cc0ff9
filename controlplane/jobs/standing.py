"""How a job stands, given how its tasks do."""

from controlplane.store.managed import ManagedJob, Stint, Task
from skyless.spec.statuses import ManagedJobStatus as Status

_MOST_TELLING_FIRST = (Status.RECOVERING, Status.RUNNING, Status.STARTING, Status.PENDING, Status.CANCELLING)


def status(job: ManagedJob) -> Status:
    if job.cancelled:
        return Status.CANCELLED if is_over(job) else Status.CANCELLING
    task = deciding_task(job)
    if task.status is Status.CANCELLING and not task.primary:
        return Status.RUNNING
    return task.status


def deciding_task(job: ManagedJob) -> Task:
    if unfinished := [task for task in job.tasks if not task.status.is_terminal()]:
        return min(unfinished, key=lambda task: _MOST_TELLING_FIRST.index(task.status)) if job.group else unfinished[0]
    primary = [task for task in job.tasks if task.primary]
    return min(primary, key=lambda task: (not task.status.is_failed(), task.status is Status.SUCCEEDED))


def is_over(job: ManagedJob) -> bool:
    return all(task.status.is_terminal() for task in job.tasks)


def began_at(job: ManagedJob) -> float | None:
    return min((task.started_at for task in job.tasks if task.started_at), default=None)


def is_wanted(task: Task) -> bool:
    """Whether the task is still to be run."""
    return not task.status.is_terminal() and task.status is not Status.CANCELLING


def current(task: Task) -> Stint | None:
    """The stint in which the task runs, or is about to."""
    last = task.stints[-1] if task.stints and is_wanted(task) else None
    return last if last and last.ending is None and not last.doomed else None


def enter(task: Task, status: Status, reason: str | None, now: float) -> None:
    if task.running_since is not None:
        task.ran_for += max(now - task.running_since, 0)
    task.status, task.reason = status, reason
    task.running_since = now if status is Status.RUNNING else None
    if status is Status.RUNNING or not is_wanted(task):
        task.rounds, task.failed_boots, task.shortage, task.retry_at = 0, 0, None, None
    if status.is_terminal():
        task.ended_at = now


def call_off(task: Task, reason: str, now: float) -> None:
    """The task is CANCELLING for as long as it has a cluster."""
    if is_wanted(task):
        enter(task, Status.CANCELLING if task.stints else Status.CANCELLED, reason, now)

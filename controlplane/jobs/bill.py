"""What a job has taken so far."""

from controlplane.clusters import machines
from controlplane.jobs.ledger import Ledger


def cost(ledger: Ledger) -> float:
    """USD for every machine that it has had, lost ones included."""
    books = [ledger.book(stint) for task in ledger.job.tasks for stint in task.stints]
    running = sum(machines.cost(book.attempt, ledger.now) for book in books if book.cluster.attempt_id)
    return ledger.job.spent + sum(book.cluster.spent for book in books) + running


def duration(ledger: Ledger) -> float:
    """Seconds spent RUNNING. Tasks that run side by side count once."""
    spans = [task.ran_for + max(ledger.now - (task.running_since or ledger.now), 0) for task in ledger.job.tasks]
    return max(spans) if ledger.job.group else sum(spans)

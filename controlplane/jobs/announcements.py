"""A job's notifications."""

from controlplane.jobs.ledger import Ledger
from controlplane.store.managed import Task


def ended(ledger: Ledger) -> None:
    pass


def recovering(ledger: Ledger, task: Task) -> None:
    pass

"""A trigger with its deliveries, and the changes that are made to them."""

from typing import Self

from controlplane.ci import statuses
from controlplane.clusters import sleepers
from controlplane.clusters.steps import Execution
from controlplane.jobs import bill, lookup, standing
from controlplane.jobs.ledger import Ledger
from controlplane.jobs.orders import call_off
from controlplane.store.managed import ManagedJob
from controlplane.store.triggers import Delivery, Trigger
from controlplane.store.work import Work
from skyless.spec.wire.events import Event
from skyless.spec.wire.triggers import DeliveryStatus as Status

MAX_WAITING = 100
REASON_LENGTH = 1500


class Desk:
    def __init__(self, work: Work, trigger: Trigger) -> None:
        self.work, self.trigger, self.rules, self.now = work, trigger, trigger.rules, work.now

    @classmethod
    def open(cls, work: Work, execution: Execution) -> Self:
        trigger = work.need(Trigger, Trigger.key(execution.id))
        execution.check(trigger)
        return cls(work, trigger)

    def deliveries(self, numbers: list[int]) -> list[Delivery]:
        keys = [Delivery.key(self.trigger.id, number) for number in numbers]
        self.work.load(keys)
        return [self.work.need(Delivery, key) for key in keys]

    def delivery(self, number: int) -> Delivery:
        return self.deliveries([number])[0]

    def job(self, delivery: Delivery) -> ManagedJob:
        assert delivery.job_id is not None
        return lookup.load(self.work, delivery.workspace, [delivery.job_id])[delivery.job_id]

    def record(self, event: Event | None, status: Status, reason: str | None = None) -> Delivery:
        trigger = self.trigger
        trigger.delivery_count, trigger.last_delivery_at = trigger.delivery_count + 1, self.now
        delivery = Delivery(workspace=trigger.workspace, owner=trigger.owner, number=trigger.delivery_count)
        delivery.received_at, delivery.event, delivery.status = self.now, event, status
        delivery.reason = reason and reason[:REASON_LENGTH]
        return self.work.add(Delivery.key(trigger.id, delivery.number), delivery)

    def admit(self, event: Event, unwanted: str | None = None) -> Delivery:
        """An `unwanted` one gets no job, and is still evidence of the order in which the others were pushed."""
        if len(self.trigger.inbox) + len(self.trigger.waiting) >= MAX_WAITING:
            return self.record(event, Status.SKIPPED, f"{MAX_WAITING} deliveries were waiting, which is the limit")
        delivery = self.record(event, Status.SKIPPED if unwanted else Status.WAITING, unwanted)
        self.trigger.inbox.append(delivery.number)
        sleepers.rouse(self.work, self.trigger)
        return delivery

    def enter(self, delivery: Delivery, status: Status, reason: str | None = None) -> None:
        trigger = self.trigger
        delivery.status, delivery.reason = status, reason and reason[:REASON_LENGTH]
        for numbers in trigger.inbox, trigger.waiting, trigger.running:
            if delivery.number in numbers:
                numbers.remove(delivery.number)
        if not status.is_terminal():
            (trigger.waiting if status is Status.WAITING else trigger.running).append(delivery.number)
        statuses.report(self.work, trigger, delivery)

    def withdraw(self, delivery: Delivery, why: str, verdict: Status = Status.CANCELLED) -> None:
        """A job keeps its place among the running until its machines are gone."""
        if delivery.job_id is None:
            self.enter(delivery, Status.SKIPPED, delivery.reason if delivery.status is Status.SKIPPED else why)
        elif delivery.verdict is None and not standing.is_over(job := self.job(delivery)):
            call_off(self.work, job, f"cancelled by trigger {self.trigger.name}: {why}")
            delivery.verdict, delivery.reason, job.overran = verdict, why, verdict is Status.FAILED
            self.tally(delivery)
            statuses.report(self.work, self.trigger, delivery)  # now, since its machines may be slow to go

    def tally(self, delivery: Delivery) -> None:
        ledger = Ledger(self.work, self.job(delivery))
        delivery.duration = bill.duration(ledger) if standing.began_at(ledger.job) else None
        delivery.cost = bill.cost(ledger)

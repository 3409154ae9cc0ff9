"""The step of the `trigger` machine. It does one thing in each commit, until there is nothing to do but wait."""

import time
from collections.abc import Callable
from functools import partial

from controlplane.ci import cron, sorting, starting, watching
from controlplane.ci.desk import Desk
from controlplane.clusters import sleepers
from controlplane.clusters.steps import DONE, Execution, Outcome
from controlplane.store import executions
from controlplane.store.triggers import Trigger, TriggerSecrets
from controlplane.store.work import atomically
from skyless.spec.wire.triggers import DeliveryStatus as Status

BUDGET_SECONDS = 60
TOKEN_KEPT_SECONDS = 3600  # after a deleted trigger's last status was put in the outbox

Errand = Callable[[Execution], None]  # may call a forge, so it runs outside any commit


def advance(execution: Execution) -> Outcome:
    give_up = time.monotonic() + BUDGET_SECONDS
    while time.monotonic() < give_up:
        found = atomically(lambda work: _look(Desk.open(work, execution)))
        if found is DONE:
            return DONE
        if callable(found):
            found(execution)
    return Outcome("again")


def hand_over(execution: Execution) -> None:
    atomically(lambda work: executions.drive(work, Desk.open(work, execution).trigger, Trigger.MACHINE))


def _look(desk: Desk) -> Errand | Outcome | None:
    """None when something was done here. Time limits come first, so that no stream of deliveries can put them off."""
    trigger = desk.trigger
    if any(watching.hear(desk, delivery) for delivery in watching.running(desk)) or _keep_schedule(desk):
        desk.work.touch(trigger)
        return None
    if trigger.deleted_at and (left := trigger.inbox + trigger.waiting):
        desk.withdraw(desk.delivery(left[0]), "the trigger was deleted")
        return None
    if trigger.inbox:
        return partial(sorting.sort, number=trigger.inbox[0])
    waiting = desk.deliveries(trigger.waiting) if len(trigger.running) < desk.rules.max_concurrent else []
    if ready := [delivery.number for delivery in waiting if (delivery.retry_at or 0) <= desk.now]:
        return partial(starting.start, number=ready[0])
    times = [watching.deadline(desk, delivery) for delivery in watching.running(desk)]
    times += [trigger.next_run_at, _forget_token(desk), *(delivery.retry_at for delivery in waiting)]
    sleepers.sleep(desk.work, trigger, min(filter(None, times), default=None))
    return DONE


def _keep_schedule(desk: Desk) -> bool:
    """Times that were missed, as by a laptop that slept, make one run between them."""
    trigger, rules = desk.trigger, desk.rules
    if rules.cron is None or trigger.next_run_at is None or trigger.next_run_at > desk.now:
        return False
    event = cron.event(rules, trigger.next_run_at)
    if earlier := trigger.inbox + trigger.waiting:
        desk.record(event, Status.SKIPPED, f"delivery {earlier[0]} was still waiting")
    else:
        desk.admit(event)
    trigger.next_run_at = cron.next_run(rules.cron, rules.timezone, desk.now)
    return True


def _forget_token(desk: Desk) -> float | None:
    """Returns when to, if that is later."""
    trigger = desk.trigger
    if not trigger.deleted_at or trigger.running:
        return None
    if (until := trigger.reported_at + TOKEN_KEPT_SECONDS) > desk.now:
        return until
    if secrets := desk.work.get(TriggerSecrets, TriggerSecrets.key(trigger.id)):
        desk.work.delete(secrets)
    return None

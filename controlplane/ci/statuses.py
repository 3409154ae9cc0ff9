"""Commit statuses. Each commit and context has one letter, which is revised, so a late "pending" is never sent."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from controlplane.ci import repositories
from controlplane.ci.forges.protocol import State, Status
from controlplane.clusters import outbox
from controlplane.store.letters import Letter
from controlplane.store.triggers import Delivery, Trigger
from controlplane.store.work import Work
from skyless.spec.durations import spoken
from skyless.spec.wire.triggers import DeliveryStatus

TOPIC = "status"


@dataclass(frozen=True)
class Report:
    trigger_id: str
    delivery: int
    project: str
    status: Status


_REPORT = TypeAdapter(Report)


def report(work: Work, trigger: Trigger, delivery: Delivery) -> None:
    event = delivery.event
    never_shown = delivery.status is DeliveryStatus.SKIPPED and delivery.letter_id is None
    if not (trigger.posts_statuses and event and event.commit) or never_shown:
        return
    context = f"skyless/{trigger.name}" + ("" if event.kind == "push" else f" ({event.kind})")
    ref = event.ref if event.fork else event.tag or event.branch
    new = Report(trigger.id, delivery.number, event.project, Status(event.commit, context, *_say(delivery), ref))
    delivery.letter_id = outbox.id_of(trigger.id, event.commit, context)
    letter = work.get(Letter, Letter.key(delivery.letter_id))
    if letter is None or replaces(new, _REPORT.validate_json(letter.content)):
        outbox.post(work, trigger, TOPIC, _REPORT.dump_json(new).decode(), delivery.letter_id)
        trigger.reported_at = work.now


def replaces(new: Report, old: Report) -> bool:
    """A commit may be tested twice, as on two branches. The later run speaks for it, unless that was cancelled."""
    if new.delivery == old.delivery:
        return new != old
    return new.status.state != "cancelled" and (new.delivery > old.delivery or old.status.state == "cancelled")


def _say(delivery: Delivery) -> tuple[State, str]:
    """All who can see the repository read this, so it quotes no error of a provider or a task file."""
    job, took = f"job {delivery.job_id}", f"{spoken(delivery.duration or 0)}, ${delivery.cost or 0:,.2f}"
    match delivery.status:
        case DeliveryStatus.WAITING:
            return "waiting", "Waiting for its turn"
        case DeliveryStatus.STARTING:
            return "waiting", f"Getting machines ({job})"
        case DeliveryStatus.RUNNING:
            return "running", f"Running ({job})"
        case DeliveryStatus.SUCCEEDED:
            return "succeeded", f"Passed in {took} ({job})"
        case DeliveryStatus.FAILED if delivery.job_id is None:
            return "broken", f"Could not be started (delivery {delivery.number})"
        case DeliveryStatus.FAILED if delivery.verdict is DeliveryStatus.FAILED:
            return "failed", f"Timed out after {took} ({job})"
        case DeliveryStatus.FAILED if delivery.duration is None:
            return "broken", f"Could not be started ({job})"
        case DeliveryStatus.FAILED:
            return "failed", f"Failed in {took} ({job})"
        case DeliveryStatus.CANCELLED:
            return "cancelled", f"{'Superseded' if delivery.verdict else 'Cancelled'} after {took} ({job})"
        case _:
            return "cancelled", f"Not run (delivery {delivery.number})"


def send(letter: Letter) -> None:
    told = _REPORT.validate_json(letter.content)
    work = Work()
    repositories.for_statuses(work, work.need(Trigger, Trigger.key(told.trigger_id)), told.project).post(told.status)


def problem(letter: Letter | None, delivery: Delivery) -> str | None:
    if letter is None or letter.problem is None or _REPORT.validate_json(letter.content).delivery != delivery.number:
        return None
    return f"{'not posted' if letter.abandoned_at else 'being retried'}: {letter.problem}"

"""Triggers: tasks that run on a webhook or a schedule."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from skyless.sdk import client
from skyless.spec.wire.triggers import CreatedTrigger, DeliveryView, Receipt, TriggerView

if TYPE_CHECKING:
    from skyless.spec.wire.trigger_orders import CreateTrigger

View = TypeVar("View", bound=TriggerView)


def create(order: "CreateTrigger") -> CreatedTrigger:
    return _with_url(client.call(CreatedTrigger, "POST", "triggers", order))


def listed() -> list[TriggerView]:
    return [_with_url(trigger) for trigger in client.pages(TriggerView, "triggers")]


def get(name: str) -> TriggerView:
    return _with_url(client.call(TriggerView, "GET", client.route("triggers", name)))


def deliveries(name: str, limit: int) -> Iterator[DeliveryView]:
    """The newest first."""
    return islice(client.pages(DeliveryView, client.route("triggers", name, "deliveries"), {"limit": limit}), limit)


def rerun(name: str, delivery: int) -> Receipt:
    return client.call(Receipt, "POST", client.route("triggers", name, "deliveries", delivery, "rerun"))


def run(name: str) -> Receipt:
    return client.call(Receipt, "POST", client.route("triggers", name, "run"))


def delete(name: str) -> TriggerView:
    return client.call(TriggerView, "POST", client.route("triggers", name, "delete"))


def _with_url(trigger: View) -> View:
    url = None if trigger.source == "cron" else f"{client.find().endpoint}/v1/webhooks/{trigger.id}"
    return trigger.model_copy(update={"url": url})

"""Notification channels. `owner` is for an admin who means someone else's."""

import time
from collections.abc import Iterable

from skyless.sdk import client
from skyless.sdk.pacing import Pace
from skyless.spec.wire.notifications import (
    ChannelKind,
    ChannelView,
    CreateChannel,
    CreatedChannel,
    Deleted,
    Event,
    NotificationView,
    check_channel_name,
)
from skyless.spec.wire.views import Page

TEST_SECONDS = 150  # long enough for the schedule to make up for a lost execution


def create(
    name: str, kind: ChannelKind, url: str, events: Iterable[Event] = (), all_users: bool = False
) -> CreatedChannel:
    order = CreateChannel(name=name, kind=kind, url=url, events=list(events), all_users=all_users)
    return client.call(CreatedChannel, "POST", "notifications", order)


def channels(all_users: bool = False) -> list[ChannelView]:
    return list(client.pages(ChannelView, "notifications", {"all_users": all_users}))


def channel(name: str, owner: str | None = None) -> ChannelView:
    return client.call(ChannelView, "GET", _route(name), query={"owner": owner})


def history(name: str, limit: int = 20, owner: str | None = None) -> list[NotificationView]:
    """Newest first."""
    path = _route(name, "history")
    return client.call(Page[NotificationView], "GET", path, query={"owner": owner, "limit": limit}).items


def send_test(name: str, owner: str | None = None) -> NotificationView:
    """Has one notification sent, with no retry, and waits to learn how that went."""
    query, pace, give_up = {"owner": owner}, Pace(), time.monotonic() + TEST_SECONDS
    view = client.call(NotificationView, "POST", _route(name, "test"), query=query)
    while view.status == "PENDING" and time.monotonic() < give_up:
        pace.pause(changed=False)
        view = client.call(NotificationView, "GET", _route(name, "history", view.id), query=query)
    return view


def delete(name: str, owner: str | None = None) -> bool:
    """Returns whether there was such a channel."""
    return client.call(Deleted, "POST", _route(name, "delete"), query={"owner": owner}).deleted


def _route(name: str, *rest: str) -> str:
    return client.route("notifications", check_channel_name(name), *rest)

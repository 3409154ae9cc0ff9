"""Notification channels. These are not orders, so that no request's record holds a URL or a secret."""

from chalicelib import auth
from chalicelib.call import Call
from chalicelib.edge import route
from controlplane.ci.notifications import channels
from controlplane.clusters.orders import Ticket
from controlplane.teams.tokens import Caller
from skyless.spec.errors import PermissionDeniedError
from skyless.spec.wire.notifications import ChannelView, CreateChannel, CreatedChannel, Deleted, NotificationView
from skyless.spec.wire.views import Page


def _lasting(caller: Caller) -> Caller:
    if caller.temporary:
        raise PermissionDeniedError("A CI job's token may not manage notifications. Use a user's token.")
    return caller


def _user(call: Call) -> Caller:
    return _lasting(auth.user(call))


def _user_with_key(call: Call) -> Ticket:
    ticket = auth.user_with_key(call)
    _lasting(ticket.caller)
    return ticket


@route("POST", "/notifications", _user_with_key)
def create_channel(ticket: Ticket, call: Call) -> CreatedChannel:
    return channels.create(ticket, call.body(CreateChannel))


@route("GET", "/notifications", _user)
def list_channels(caller: Caller, call: Call) -> Page[ChannelView]:
    return channels.page(caller, all_users=call.flag("all_users"))


@route("GET", "/notifications/{channel}", _user)
def get_channel(caller: Caller, call: Call) -> ChannelView:
    return channels.view(caller, call.query("owner"), call.path("channel"))


@route("POST", "/notifications/{channel}/delete", _user)
def delete_channel(caller: Caller, call: Call) -> Deleted:
    return channels.delete(caller, call.query("owner"), call.path("channel"))


@route("POST", "/notifications/{channel}/test", _user_with_key)
def test_channel(ticket: Ticket, call: Call) -> NotificationView:
    return channels.post_test(ticket, call.query("owner"), call.path("channel"))


@route("GET", "/notifications/{channel}/history", _user)
def list_notifications(caller: Caller, call: Call) -> Page[NotificationView]:
    limit = call.count("limit", 20)
    return channels.history(caller, call.query("owner"), call.path("channel"), call.query("cursor"), limit)


@route("GET", "/notifications/{channel}/history/{id}", _user)
def get_notification(caller: Caller, call: Call) -> NotificationView:
    return channels.notification(caller, call.query("owner"), call.path("channel"), call.path("id"))

"""The store of secrets. These are not orders, so that no request's record has to do with a value."""

from chalicelib import auth
from chalicelib.call import Call
from chalicelib.edge import route
from controlplane.teams import secrets
from controlplane.teams.tokens import Caller
from skyless.spec.wire.secrets import FindSecrets, MissingSecrets, SecretView, SetSecret
from skyless.spec.wire.trust import Deleted
from skyless.spec.wire.views import Page


@route("GET", "/secrets", auth.user)
def list_secrets(caller: Caller, call: Call) -> Page[SecretView]:
    return secrets.page(caller, call.query("scope") or "personal", call.query("cursor"))


@route("POST", "/secrets/{reference}/set", auth.user)
def set_secret(caller: Caller, call: Call) -> SecretView:
    return secrets.put(caller, call.path("reference"), call.body(SetSecret).value)


@route("POST", "/secrets/{reference}/delete", auth.user)
def delete_secret(caller: Caller, call: Call) -> Deleted:
    return Deleted(deleted=secrets.delete(caller, call.path("reference")))


@route("POST", "/secret-checks", auth.user)
def check_secrets(caller: Caller, call: Call) -> MissingSecrets:
    return MissingSecrets(missing=secrets.missing(caller, call.body(FindSecrets).references))

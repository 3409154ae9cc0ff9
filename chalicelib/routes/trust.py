"""Trust rules, and the one route that takes a CI job's ID token in place of a token of ours."""

from chalicelib import auth
from chalicelib.call import Call
from chalicelib.edge import route
from controlplane.teams import trust
from controlplane.teams.tokens import ADMIN, Caller
from skyless.spec.errors import AuthenticationError, InvalidInputError, PermissionDeniedError
from skyless.spec.wire.trust import CreateRule, Deleted, Exchange, RuleView, TemporaryToken
from skyless.spec.wire.views import Page


def _admin(call: Call) -> Caller:
    caller = auth.user(call)
    if caller.role != ADMIN or caller.temporary:
        raise PermissionDeniedError("Only an admin may see or change trust rules.")
    return caller


def _id_token(call: Call) -> str:
    """It travels in the body, because GitLab's can outgrow the 10 KB that API Gateway allows for headers."""
    try:
        return call.body(Exchange).id_token
    except InvalidInputError as error:
        raise AuthenticationError(f"The body must hold the CI job's ID token, and nothing else. {error}") from None


@route("POST", "/trust/rules", _admin)
def create_trust_rule(caller: Caller, call: Call) -> RuleView:
    return trust.create(caller, call.body(CreateRule))


@route("GET", "/trust/rules", _admin)
def list_trust_rules(caller: Caller, call: Call) -> Page[RuleView]:
    return trust.page(caller, call.query("cursor"))


@route("POST", "/trust/rules/{name}/delete", _admin)
def delete_trust_rule(caller: Caller, call: Call) -> Deleted:
    return trust.delete(caller, call.path("name"))


@route("POST", "/trust/exchange", _id_token)
def exchange_id_token(id_token: str, call: Call) -> TemporaryToken:
    return trust.exchange(id_token)

"""Trust rules, under which CI jobs log in with no stored key. All of this is for admins."""

from collections.abc import Sequence

from skyless.sdk import client
from skyless.sdk.results import checked
from skyless.spec.wire.trust import CreateRule, Deleted, RuleView, Source, check_rule_name


def create(
    name: str,
    source: Source,
    repo_id: int,
    refs: Sequence[str],
    *,
    issuer: str | None = None,
    audience: str | None = None,
    allow_events: Sequence[str] = (),
) -> RuleView:
    """The audience is the endpoint unless given, so an ID token that was made for another control plane is refused."""
    body = checked(
        CreateRule,
        name=check_rule_name(name),
        source=source,
        repo_id=repo_id,
        refs=refs,
        issuer=issuer,
        audience=client.find().endpoint if audience is None else audience,
        allow_events=allow_events,
    )
    return client.call(RuleView, "POST", "trust/rules", body)


def rules() -> list[RuleView]:
    return list(client.pages(RuleView, "trust/rules"))


def delete(name: str) -> bool:
    """Whether there was such a rule. Its tokens end at once, and what they launched goes on."""
    return client.call(Deleted, "POST", client.route("trust", "rules", check_rule_name(name), "delete")).deleted

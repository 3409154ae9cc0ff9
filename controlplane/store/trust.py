"""The records of trust rules. As with `records`, a change here is a change of stored format."""

import hashlib
from dataclasses import dataclass

from pynamodb.attributes import NumberAttribute, UnicodeAttribute

from controlplane.store.items import Item, Json, Key


@dataclass(frozen=True)
class Terms:
    source: str
    issuer: str
    audience: str
    repo_id: int
    refs: tuple[str, ...]
    allow_events: tuple[str, ...] = ()


class TrustRule(Item, discriminator="trust-rule"):
    """Its owner is the admin who made it. It never changes."""

    id = UnicodeAttribute()  # its tokens carry it, so a later rule of the same name does not revive them
    name = UnicodeAttribute()
    terms = Json(Terms)
    created_at = NumberAttribute()

    @staticmethod
    def key(workspace: str, name: str) -> Key:
        return f"trust#{workspace}", name


class TrustEntry(Item, discriminator="trust-entry"):
    """A rule's place under its issuer and repository, which are all that an ID token says of where to look."""

    name = UnicodeAttribute()

    @staticmethod
    def list_of(issuer: str) -> str:
        return f"issuer#{hashlib.sha256(issuer.encode(errors='replace')).hexdigest()}"

    @staticmethod
    def key(rule: TrustRule) -> Key:
        return TrustEntry.list_of(rule.terms.issuer), f"{rule.terms.repo_id}#{rule.workspace}#{rule.name}"

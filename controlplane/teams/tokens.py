"""Users' tokens. The table holds only their digests."""

import hashlib
import secrets
from dataclasses import dataclass

from controlplane.store.records import Token
from controlplane.store.work import Work, atomically
from skyless.spec.errors import AuthenticationError, PermissionDeniedError

DEFAULT_WORKSPACE = "default"
ADMIN = "admin"


@dataclass(frozen=True)
class Caller:
    user: str
    workspace: str
    role: str
    temporary: bool = False  # a CI job, which may not make anything that gives access after its token has ended

    def acting_for(self, owner: str | None) -> str:
        """The owner of the records that the caller means."""
        if owner in (None, self.user):
            return self.user
        if self.role != ADMIN:
            raise PermissionDeniedError(f"Only an admin may act on what belongs to {owner}.")
        return str(owner)


def new_token() -> str:
    return f"skyless_{secrets.token_hex(24)}"


def digest(secret: str) -> str:
    """Secrets are long and random, so a quick unsalted hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def grant(token: str, caller: Caller) -> None:
    """Make the token good for the caller, unless it is known already."""
    key = Token.key(digest(token))

    def record(work: Work) -> None:
        if work.get(Token, key) is None:
            work.add(key, Token(workspace=caller.workspace, owner=caller.user, role=caller.role, created_at=work.now))

    atomically(record)


def authenticate(token: str) -> Caller:
    found = Work().get(Token, Token.key(digest(token)))
    if found is None:
        raise AuthenticationError("The control plane does not know this token. Log in with: skyless api login")
    return Caller(found.owner, found.workspace, found.role)

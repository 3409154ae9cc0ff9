"""A signed JSON object from any other CI. Scripts fill it from variables, so an empty string is the same as no key."""

import re
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from controlplane.ci.sources import payload, signatures
from controlplane.ci.sources.payload import BRANCHES, TAGS, Commit, Fact, Message, Number, Paths, Repository, Time
from controlplane.ci.sources.protocol import Irrelevant, Posted, Reading
from skyless.spec.errors import InvalidInputError
from skyless.spec.model import Answer
from skyless.spec.wire.events import Event

_PULL_REF = re.compile("refs/(?P<space>pull|merge-requests)/(?P<number>[1-9][0-9]{0,17})/(head|merge)")


def _repository(value: object) -> object:
    if not isinstance(value, str):
        return value
    return {"clone_url" if ":" in value else "full_name": value}


class _Kind(Answer):
    event: Fact = ""


class _Body(_Kind):
    ref: Fact = ""
    branch: Fact = ""
    tag: Fact = ""
    commit: Commit = Field(None, validation_alias=AliasChoices("commit", "sha", "after"))
    before: Commit = None
    timestamp: Time = None
    message: Message = ""
    actor: Fact = ""
    paths: Paths | None = None
    pull_request: Number | None = None
    base_branch: Fact = ""
    fork: bool = True  # of a pull request, which gets no secrets unless its sender vouches for it
    repository: Annotated[Repository | None, BeforeValidator(_repository)] = None

    @property
    def gone(self) -> bool:
        """Its commit is all zeros, which is how git's hooks tell of a deletion."""
        return self.commit is None and "commit" in self.model_fields_set


def secret(key: bytes) -> str:
    return key.hex()


def verify(posted: Posted, secret: str) -> None:
    signatures.verify_hex(posted, secret, "X-Skyless-Signature-256", "X-Hub-Signature-256")


def delivery_id(posted: Posted) -> str | None:
    return signatures.first_id(posted, "X-Skyless-Delivery")


def read(posted: Posted) -> Reading:
    found = {key: value for key, value in payload.document(posted.body).items() if value not in (None, "")}
    if (kind := payload.parse(_Kind, found).event) not in ("", "push", "tag", "pull_request"):
        raise Irrelevant(f"an event of the kind {payload.named(kind)}, not push, tag or pull_request")
    body = payload.parse(_Body, found)
    repository = body.repository or Repository()
    event = _event(
        body,
        commit=body.commit,
        before=body.before,
        at=body.timestamp,
        gone=body.gone,
        message=body.message,
        actor=body.actor,
        project=repository.project,
    )
    return Reading(event, frozenset(body.paths) if body.paths else None, repository.names)


def _event(body: _Body, **facts: Any) -> Event:
    if body.event == "pull_request" or body.pull_request or _PULL_REF.fullmatch(body.ref):
        return _pull_request(body, facts)
    if not (body.ref or body.branch or body.tag or body.commit):
        raise InvalidInputError('The payload needs a "ref", a "branch", a "tag" or a "commit".')
    ref = _full_ref(body)
    if body.event == "tag" and not ref.startswith(TAGS):
        raise InvalidInputError('A tag event needs a "tag", or a "ref" that names one.')
    return payload.moved(ref, **facts) if ref else Event(kind="push", **facts)


def _full_ref(body: _Body) -> str:
    if body.ref.startswith("refs/"):
        return body.ref
    if tag := body.tag or (body.ref if body.event == "tag" else ""):
        return TAGS + tag
    branch = body.branch or body.ref
    return branch and BRANCHES + branch.removeprefix(BRANCHES)


def _pull_request(body: _Body, facts: dict[str, Any]) -> Event:
    """Whatever `event` says, so that a fork's commit cannot pass for a push."""
    pull_ref = _PULL_REF.fullmatch(body.ref)
    number = int(pull_ref["number"]) if pull_ref else body.pull_request
    if number is None:
        raise InvalidInputError('A pull_request event needs its number, as "pull_request".')
    if body.pull_request not in (None, number):
        raise InvalidInputError('The payload\'s "ref" and "pull_request" name different pull requests.')
    if not (body.ref or body.branch or body.commit or body.gone):
        raise InvalidInputError('The payload needs a "ref", a "branch" or a "commit".')
    return Event(
        kind="pull_request",
        ref=f"refs/{pull_ref['space'] if pull_ref else 'pull'}/{number}/head",
        branch=(body.branch or ("" if pull_ref else body.ref)).removeprefix(BRANCHES) or None,
        pull_request=number,
        base_branch=body.base_branch.removeprefix(BRANCHES) or None,
        fork=body.fork,
        **facts,
    )

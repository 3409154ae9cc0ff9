"""GitHub's webhooks, in either of its content types."""

import binascii
from typing import Any

from controlplane.ci.sources import payload, signatures
from controlplane.ci.sources.payload import Commit, Commits, Fact, Message, Number, Pushed, StatedCommit, Time
from controlplane.ci.sources.protocol import Irrelevant, Posted, Reading
from skyless.spec.errors import InvalidInputError
from skyless.spec.model import Answer
from skyless.spec.wire.events import Event

_FORM = b"payload="


class _Repository(payload.Repository):
    id: Number | None = None
    pushed_at: Time = None


class _User(Answer):
    login: Fact = ""


class _Delivery(Answer):
    repository: _Repository | None = None
    sender: _User | None = None
    before: Commit = None


class _Push(_Delivery):
    ref: Fact
    after: StatedCommit
    deleted: bool = False
    forced: bool = False
    head_commit: Pushed | None = None
    commits: Commits = ()


class _Base(Answer):
    ref: Fact = ""
    repo: _Repository | None = None


class _Head(_Base):
    sha: StatedCommit


class _Pull(Answer):
    number: Number | None = None
    state: Fact = ""
    title: Message = ""
    updated_at: Time = None
    head: _Head
    base: _Base | None = None


class _Action(Answer):
    action: Fact
    changes: dict[str, Any] | None = None


class _PullRequest(_Delivery):
    number: Number | None = None
    pull_request: _Pull


def secret(key: bytes) -> str:
    return key.hex()


def verify(posted: Posted, secret: str) -> None:
    signatures.verify_hex(posted, secret, "X-Hub-Signature-256")


def delivery_id(posted: Posted) -> str | None:
    return signatures.first_id(posted, "X-GitHub-Delivery")


def read(posted: Posted) -> Reading:
    found = payload.document(_from_form(posted.body) if posted.body.startswith(_FORM) else posted.body)
    match posted.headers.get("x-github-event", "").strip():
        case "push":
            return _push(payload.parse(_Push, found))
        case "pull_request":
            return _pull_request(found)
        case "ping":
            raise Irrelevant("a ping")
        case "":
            raise InvalidInputError("The delivery has no X-GitHub-Event header.")
        case other:
            raise Irrelevant(f"an event of the kind {payload.named(other)}")


def _from_form(body: bytes) -> bytes:
    """Quoted-printable is the same code with "=" for "%", and its decoder is many times as fast as urllib's."""
    field = body.removeprefix(_FORM).partition(b"&")[0]
    decoded = binascii.a2b_qp(field.replace(b"+", b" ").replace(b"=", b"=3D").replace(b"%", b"="))
    if len(decoded) != len(field) - 2 * field.count(b"%"):
        raise InvalidInputError('The form\'s payload has a "%" that two hex digits do not follow.')
    return decoded


def _push(push: _Push) -> Reading:
    repository, head = push.repository or _Repository(), push.head_commit
    commit = None if push.deleted else push.after
    if commit and head and push.ref.startswith(payload.TAGS):  # for an annotated tag, `after` is the tag's own object
        commit = head.id or commit
    event = payload.moved(
        push.ref,
        commit=commit,
        before=push.before,
        at=repository.pushed_at,
        gone=commit is None,
        message=head.message if head else payload.message_of(commit, push.commits),
        actor=push.sender.login if push.sender else "",
        project=repository.project,
    )
    return Reading(event, None if push.forced else payload.touched(event, push.commits), repository.names)


def _pull_request(found: dict[str, Any]) -> Reading:
    done = payload.parse(_Action, found)
    retargeted = done.action == "edited" and "base" in (done.changes or {})
    if not (retargeted or done.action in ("opened", "synchronize", "reopened", "closed")):
        raise Irrelevant(f"a pull request's action {payload.named(done.action)}")
    delivery, gone = payload.parse(_PullRequest, found), done.action == "closed"
    pull, base = delivery.pull_request, delivery.pull_request.base or _Base()
    number, repository = delivery.number or pull.number, delivery.repository or base.repo or _Repository()
    if number is None:
        raise InvalidInputError("The payload is malformed. number: Field required.")
    if pull.state == "closed" and not gone:
        raise Irrelevant("a change to a closed pull request")
    event = Event(
        kind="pull_request",
        ref=f"refs/pull/{number}/head",
        commit=None if gone else pull.head.sha,
        before=pull.head.sha if gone else delivery.before,
        at=pull.updated_at,
        gone=gone,
        branch=pull.head.ref or None,
        pull_request=number,
        base_branch=base.ref or None,
        fork=not _is_same(pull.head.repo, base.repo or repository),
        message=pull.title,
        actor=delivery.sender.login if delivery.sender else "",
        project=repository.project,
    )
    return Reading(event, None, repository.names)


def _is_same(head: _Repository | None, base: _Repository) -> bool:
    if head is None:  # the fork has been deleted
        return False
    if head.id and base.id:
        return head.id == base.id
    return bool(head.full_name) and head.full_name == base.full_name

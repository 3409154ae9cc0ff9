"""GitLab's webhooks. The one secret serves as its secret token, which it sends back, or as its signing token."""

import base64
import hmac
from typing import Any

from controlplane.ci.sources import payload, signatures
from controlplane.ci.sources.payload import Commit, Commits, Fact, Message, Number, Repository, StatedCommit, Time
from controlplane.ci.sources.protocol import Irrelevant, Posted, Reading
from skyless.spec.errors import AuthenticationError, InvalidInputError
from skyless.spec.model import Answer
from skyless.spec.wire.events import Event

_PREFIX = "whsec_"
_MOST_LISTED = 20  # commits in a push
_KINDS = {"Push Hook": "push", "Tag Push Hook": "tag_push", "Merge Request Hook": "merge_request"}


class _Kind(Answer):
    object_kind: Fact = ""


class _Delivery(Answer):
    project: Repository | None = None
    repository: Repository | None = None  # deprecated, and with no path

    @property
    def named(self) -> Repository:
        return self.project or self.repository or Repository()


class _Push(_Delivery):
    ref: Fact
    before: Commit = None
    after: StatedCommit
    checkout_sha: Commit = None  # for an annotated tag, `after` is the tag's own object
    message: Message = ""  # of an annotated tag
    user_username: Fact = ""
    commits: Commits = ()
    total_commits_count: int | None = None


class _User(Answer):
    username: Fact = ""


class _LastCommit(Answer):
    id: StatedCommit


class _Attributes(Answer):
    iid: Number
    action: Fact = ""
    state: Fact = ""
    oldrev: Commit = None  # only if the update brought commits
    title: Message = ""
    updated_at: Time = None
    source_branch: Fact = ""
    target_branch: Fact = ""
    source_project_id: Number | None = None
    target_project_id: Number | None = None
    last_commit: _LastCommit | None = None


class _MergeRequest(_Delivery):
    user: _User | None = None
    object_attributes: _Attributes
    changes: dict[str, Any] | None = None


def secret(key: bytes) -> str:
    return _PREFIX + base64.b64encode(key).decode()


def verify(posted: Posted, secret: str) -> None:
    token, signed = posted.headers.get("x-gitlab-token", ""), posted.headers.get("webhook-signature", "")
    if not (token or signed):
        raise AuthenticationError(
            "The delivery has neither X-Gitlab-Token nor webhook-signature. Give GitLab the trigger's secret."
        )
    if not ((token and signatures.same(token, secret)) or (signed and _is_signed(posted, signed, secret))):
        header = "webhook-signature" if signed else "X-Gitlab-Token"
        raise AuthenticationError(f"{header} does not match the trigger's secret.")


def _is_signed(posted: Posted, signed: str, secret: str) -> bool:
    """By Standard Webhooks. Its age is not held against it, since a body that comes again makes no second job."""
    stamp = f"{posted.headers.get('webhook-id', '')}.{posted.headers.get('webhook-timestamp', '')}."
    key = base64.b64decode(secret.removeprefix(_PREFIX))
    expected = (
        "v1," + base64.b64encode(hmac.digest(key, stamp.encode(errors="replace") + posted.body, "sha256")).decode()
    )
    return any(signatures.same(each, expected) for each in signed.split())


def delivery_id(posted: Posted) -> str | None:
    """Never X-Gitlab-Event-UUID, which different events can share."""
    return signatures.first_id(posted, "Idempotency-Key", "webhook-id")


def read(posted: Posted) -> Reading:
    found, header = payload.document(posted.body), posted.headers.get("x-gitlab-event", "").strip()
    match payload.parse(_Kind, found).object_kind or _KINDS.get(header, header):
        case "push" | "tag_push":
            return _push(payload.parse(_Push, found))
        case "merge_request":
            return _merge_request(payload.parse(_MergeRequest, found))
        case "":
            raise InvalidInputError("The delivery has neither an object_kind nor an X-Gitlab-Event header.")
        case other:
            raise Irrelevant(f"an event of the kind {payload.named(other)}")


def _push(push: _Push) -> Reading:
    """GitLab does not say when a push was made, nor whether it was forced."""
    commit = push.after and (push.checkout_sha or push.after)
    event = payload.moved(
        push.ref,
        commit=commit,
        before=push.before,
        gone=commit is None,
        message=payload.message_of(commit, push.commits) or push.message,
        actor=push.user_username,
        project=push.named.project,
    )
    listed, total = len(push.commits), push.total_commits_count
    whole = listed < _MOST_LISTED if total is None else listed == total
    may_rename = any(each.added for each in push.commits)  # a renamed file is listed as added, and its old name nowhere
    return Reading(event, payload.touched(event, push.commits) if whole and not may_rename else None, push.named.names)


def _merge_request(delivery: _MergeRequest) -> Reading:
    request = delivery.object_attributes
    action = request.action or ("open" if request.state == "opened" else "")  # the Test button sends none
    gone = action in ("close", "merge")
    if action == "update" and not (request.oldrev or "target_branch" in (delivery.changes or {})):
        raise Irrelevant("an update of a merge request that brought no commits")
    if not (gone or action in ("open", "reopen", "update")):
        raise Irrelevant(f"a merge request's action {payload.named(action)}")
    if request.state in ("closed", "merged") and not gone:
        raise Irrelevant("a change to a closed merge request")
    head = request.last_commit.id if request.last_commit else None
    if not (head or gone):
        raise Irrelevant("a merge request with no commit")
    event = Event(
        kind="pull_request",
        ref=f"refs/merge-requests/{request.iid}/head",
        commit=None if gone else head,
        before=head if gone else request.oldrev,
        at=request.updated_at,
        gone=gone,
        branch=request.source_branch or None,
        pull_request=request.iid,
        base_branch=request.target_branch or None,
        fork=request.source_project_id is None or request.source_project_id != request.target_project_id,
        message=request.title,
        actor=delivery.user.username if delivery.user else "",
        project=delivery.named.project,
    )
    return Reading(event, None, delivery.named.names)

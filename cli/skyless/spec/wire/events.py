"""What sets a trigger off, in the same words for every source."""

from typing import Literal

from skyless.spec.model import Answer

Source = Literal["github", "gitlab", "generic", "cron"]
ForgeKind = Literal["github", "gitlab"]
EventKind = Literal["push", "tag", "pull_request", "schedule"]

MAX_BODY_BYTES = 4 * 2**20
MAX_MESSAGE_LENGTH = 8000
MAX_FACT_LENGTH = 1000


class Event(Answer):
    """Its text is what strangers typed. It is stored with its delivery, so a default here is part of the format."""

    kind: str  # an `EventKind`, or one that a later release adds
    ref: str | None = None  # refs/heads/B, refs/tags/T, refs/pull/N/head or refs/merge-requests/N/head
    commit: str | None = None  # in full, and in lower case. None: wherever the ref stands when its turn comes
    before: str | None = None  # the commit from which the ref moved, if it had one and the source says
    at: float | None = None  # when it moved, by the source's clock. Never a commit's own date, which anyone can set
    gone: bool = False  # the ref was deleted, or the pull request closed or merged. `before` is where it stood
    branch: str | None = None  # that was pushed, or that the pull request comes from
    tag: str | None = None
    pull_request: int | None = None
    base_branch: str | None = None  # into which the pull request would be merged
    fork: bool = False  # the pull request comes from another repository, or from one that cannot be told
    message: str = ""  # the commit's, or the pull request's title
    actor: str = ""
    project: str = ""  # OWNER/NAME, as the forge has it

"""From bytes to checked fields. Whatever the bytes are, the only failure is an `InvalidInputError`."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_core import PydanticCustomError

from controlplane.ci.sources.protocol import Irrelevant
from skyless.spec.errors import InvalidInputError
from skyless.spec.model import Answer, invalid
from skyless.spec.wire.events import MAX_FACT_LENGTH, MAX_MESSAGE_LENGTH, Event

BRANCHES, TAGS = "refs/heads/", "refs/tags/"
MAX_COMMITS = 2048  # at which GitHub cuts its list short. GitLab does at 20, and gives the true count
_YEAR_3000 = 32_503_680_000  # a later time is in milliseconds, and would outrank every event to come
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

Shape = TypeVar("Shape", bound=Answer)


def document(body: bytes) -> dict[str, Any]:
    """Pydantic's own parser would refuse a whole push for one broken character in a commit's message."""
    try:
        found = json.loads(body.decode("utf-8-sig", "replace"))
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"The body is not JSON: {error}.") from None
    except RecursionError:
        raise InvalidInputError("The body's JSON is nested too deeply.") from None
    except ValueError:
        raise InvalidInputError("The body's JSON holds a number with too many digits.") from None
    if not isinstance(found, dict):
        raise InvalidInputError("The body must be a JSON object.")
    return found


def parse(shape: type[Shape], found: dict[str, Any]) -> Shape:
    try:
        return shape.model_validate(found)
    except ValidationError as error:
        causes = re.sub(r"dictionary or instance of \w+", "object", str(invalid(error))).replace("tuple", "list")
        raise InvalidInputError(f"The payload is malformed. {causes}.") from None


def named(text: str) -> str:
    """A sender's word, short and plain enough to stand in a message."""
    return json.dumps(text[:60])


def storable(text: str) -> str:
    """An environment cannot hold a NUL, nor UTF-8 half of a surrogate pair."""
    return _UNSTORABLE.sub("\ufffd", text)


def _text(value: object) -> str:
    if not isinstance(value, str | None):
        raise PydanticCustomError("text", "must be a string")
    return value or ""


def _fact(value: object) -> str:
    if len(text := _text(value)) > MAX_FACT_LENGTH:
        raise PydanticCustomError("fact", "can have at most {most} characters", {"most": MAX_FACT_LENGTH})
    return storable(text)


def _message(value: object) -> str:
    return storable(_text(value)[:MAX_MESSAGE_LENGTH])


def _commit(value: object) -> str | None:
    if value is None:
        return None
    if not (isinstance(value, str) and re.fullmatch("[0-9a-fA-F]{40}([0-9a-fA-F]{24})?", value)):
        raise PydanticCustomError("commit", "must be a commit's whole hash, of 40 or 64 hex digits")
    return value.lower() if value.strip("0") else None


def _there(value: object) -> object:
    if value is None:
        raise PydanticCustomError("null", "cannot be null")
    return value


def _time(value: object) -> float | None:
    if value is None:
        return None
    seconds = _seconds(value) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds < _YEAR_3000:
        raise PydanticCustomError("time", "must be Unix seconds or an ISO 8601 time")
    return round(float(seconds), 6)


def _seconds(text: str) -> float | None:
    if len(text) > 64:
        return None
    if re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,20})?", text):
        return float(text)
    try:  # GitLab also writes "2017-09-15 16:52:00 UTC" and "2017-09-15 18:52:00 +0200"
        time = datetime.fromisoformat(re.sub(" (?=[-+Z])", "", text.replace("UTC", "Z")))
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise PydanticCustomError("number", "must be a number")
    return value


def _whole(commits: object) -> object:
    return () if commits is None or (isinstance(commits, list) and len(commits) >= MAX_COMMITS) else commits


def _paths(paths: list[str]) -> list[str]:
    """Checked all at once, since a push may list 100,000."""
    joined = "".join(paths)
    if "\0" not in joined and (joined.isascii() or joined.encode(errors="replace").decode() == joined):
        return paths
    return [storable(path) for path in paths]


Fact = Annotated[str, BeforeValidator(_fact)]  # null reads as empty, here and in a message
Message = Annotated[str, BeforeValidator(_message)]
Commit = Annotated[str | None, BeforeValidator(_commit)]  # all zeros reads as None
StatedCommit = Annotated[Commit, BeforeValidator(_there)]  # so that None can only be the zeros of a deletion
Time = Annotated[float | None, BeforeValidator(_time)]
Number = Annotated[int, Field(gt=0, lt=2**63), BeforeValidator(_not_boolean)]
Paths = Annotated[list[str], Field(fail_fast=True), AfterValidator(_paths)]


class Pushed(Answer):
    """A commit in a push, which both forges describe alike."""

    id: Commit = None
    message: Message = ""
    added: Paths | None = None
    modified: Paths | None = None
    removed: Paths | None = None


Commits = Annotated[tuple[Pushed, ...], Field(fail_fast=True), BeforeValidator(_whole)]


class Repository(Answer):
    """By GitHub's names, and then by GitLab's."""

    full_name: Fact = ""
    html_url: Fact = ""
    clone_url: Fact = ""
    ssh_url: Fact = ""
    path_with_namespace: Fact = ""
    web_url: Fact = ""
    git_http_url: Fact = ""
    git_ssh_url: Fact = ""

    @property
    def project(self) -> str:
        return self.full_name or self.path_with_namespace

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (getattr(self, field) for field in Repository.model_fields))))


def moved(ref: str, **facts: Any) -> Event:
    """A push or a tag, whichever the full ref says."""
    if len(ref) > MAX_FACT_LENGTH:
        raise InvalidInputError(f"The payload is malformed. ref: can have at most {MAX_FACT_LENGTH} characters.")
    if not ref.startswith("refs/") or ref in (BRANCHES, TAGS):
        raise InvalidInputError(f"The payload is malformed. ref: must be a full ref, such as {BRANCHES}main.")
    if ref.startswith(BRANCHES):
        return Event(kind="push", ref=ref, branch=ref.removeprefix(BRANCHES), **facts)
    if ref.startswith(TAGS):
        return Event(kind="tag", ref=ref, tag=ref.removeprefix(TAGS), **facts)
    raise Irrelevant(f"a push to {named(ref)}, which is neither a branch nor a tag")


def message_of(commit: str | None, commits: Iterable[Pushed]) -> str:
    return next((each.message for each in commits if commit and each.id == commit), "")


def touched(event: Event, commits: Iterable[Pushed]) -> frozenset[str] | None:
    """What the commits changed, if they lead a branch from one commit to another and each lists its files."""
    if event.kind != "push" or not (event.before and event.commit):
        return None
    lists = [(each.added, each.modified, each.removed) for each in commits]
    if (None, None, None) in lists:
        return None
    return frozenset().union(*(paths or () for three in lists for paths in three)) or None

"""What the forges' REST APIs have in common: how they are called, and what a refusal means."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

from pydantic import ValidationError

from controlplane.ci.calls import Failed, call, retry_after
from controlplane.outbound import Reply
from skyless.spec.model import Answer

DESCRIPTION_LENGTH = 140
PAGE_SIZE = 100
MAX_PAGES = 10
MAX_ANSWER_BYTES = 16 * 2**20  # a list of changed files comes with their patches
RATE_LIMIT_SECONDS = 60  # when the forge does not say how long

Shape = TypeVar("Shape", bound=Answer)


class Page(Answer, Generic[Shape]):
    """An answer that is a list."""

    items: list[Shape]


@dataclass(frozen=True)
class Api:
    name: str
    project: str
    url: str  # of the project
    token: str | None = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    needs: str  # what a token must be allowed

    def get(self, path: str, query: Mapping[str, object], *, accept: str = "", limit: int = 0) -> Reply:
        url = f"{self.url}/{path}?{urlencode(query)}" if query else f"{self.url}/{path}"
        return call("GET", url, self._headers({"Accept": accept} if accept else {}), limit=limit or MAX_ANSWER_BYTES)

    def post(self, path: str, body: Mapping[str, str]) -> Reply:
        if not self.token:
            raise Failed(f"{self.name} takes no status without a token. {self.needs}", final=True)
        headers = self._headers({"Content-Type": "application/json"})
        return call("POST", f"{self.url}/{path}", headers, json.dumps(body).encode())

    def look_up(self, shape: type[Shape], path: str, query: Mapping[str, object]) -> Shape | None:
        """For what one can do without. None if the forge does not have it, or it is too large to read."""
        try:
            reply = self.get(path, query)
        except Failed as failure:
            if failure.final:
                return None
            raise
        return None if reply.status in (404, 422) else self.parse(shape, reply)

    def pages(self, shape: type[Page[Shape]], path: str) -> list[Shape] | None:
        """Every item, or None if there are too many to be worth asking for."""
        items: list[Shape] = []
        for number in range(1, MAX_PAGES + 1):
            if (page := self.look_up(shape, path, {"per_page": PAGE_SIZE, "page": number})) is None:
                return None
            items += page.items
            if len(page.items) < PAGE_SIZE:
                return items
        return None

    def parse(self, shape: type[Shape], reply: Reply) -> Shape:
        self.check(reply)
        found = _json(reply)
        try:
            return shape.model_validate({"items": found} if isinstance(found, list) else found)
        except ValidationError:
            raise self.strange() from None

    def check_posted(self, reply: Reply) -> None:
        """A sign-in page in front of the forge may answer anything with 200."""
        self.check(reply)
        if reply.body.lstrip().startswith(b"<"):
            raise self.strange()

    def strange(self) -> Failed:
        return Failed(f"the answer is not one that {self.name}'s API gives. Check the API's URL", final=True)

    def unknown(self, commit: str) -> Failed:
        """Not final: a webhook can outrun the forge's own replicas, or a mirror."""
        return Failed(f"{self.name} does not know commit {commit[:12]} of {self.project} yet")

    def check(self, reply: Reply) -> None:
        if 200 <= reply.status < 300:
            return
        said = self.said(reply)
        what = f"{self.name} answered {reply.status} for {self.project}" + (f" ({said})" if said else "")
        if _is_rate_limit(reply, said):
            raise Failed(what, retry_after=retry_after(reply) or _until_reset(reply) or RATE_LIMIT_SECONDS)
        if reply.status >= 500 or reply.status in (408, 409):
            raise Failed(what, retry_after=retry_after(reply))
        raise Failed(f"{what}. {self._advice(reply.status)}".removesuffix(". "), final=True)

    def said(self, reply: Reply) -> str:
        """The forge's own words for a refusal, on one line and without the token."""
        found = _json(reply)
        if reply.status < 300 or not isinstance(found, dict):
            return ""
        parts = (found.get(key) for key in ("message", "error", "error_description", "errors"))
        text = ": ".join(part if isinstance(part, str) else json.dumps(part) for part in parts if part)
        return one_line(text.replace(self.token, "***") if self.token else text, 200)

    def _advice(self, status: int) -> str:
        if 300 <= status < 400 or status == 405:
            return "If the repository was renamed or moved, use its new address. Otherwise check the API's URL"
        if status in (401, 403, 404) and not self.token:
            return f"Check the repository's name. A private one takes a token. {self.needs}"
        return {
            401: "The token is wrong, expired or revoked",
            403: self.needs,
            404: f"Check the repository's name and the API's URL, and that the token can see it. {self.needs}",
        }.get(status, "")

    def _headers(self, more: Mapping[str, str]) -> dict[str, str]:
        if self.token and not re.fullmatch("[!-~]+", self.token):
            raise Failed(f"the token for {self.name} holds a space, or a character that is not ASCII", final=True)
        return {**self.headers, **more}


def segment(text: str) -> str:
    """One part of a URL's path, whatever it holds."""
    return text.replace(".", "%2E") if text in (".", "..") else quote(text, safe="", errors="replace")


def one_line(text: str, length: int) -> str:
    """GitHub refuses a status with a character beyond the first plane, such as an emoji."""
    line = " ".join(re.sub("[^ -~\xa0-\ud7ff\ue000-\uffff]", " ", text).split())
    return line if len(line) <= length else line[: length - 1] + "…"


def _json(reply: Reply) -> Any:
    try:
        return json.loads(reply.body.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _is_rate_limit(reply: Reply, said: str) -> bool:
    spent = reply.headers.get("x-ratelimit-remaining") == "0" or "retry-after" in reply.headers
    return reply.status == 429 or (reply.status == 403 and (spent or "rate limit" in said.lower()))


def _until_reset(reply: Reply) -> int:
    """GitHub sends the hourly quota's reset with every answer, so it counts only once that quota is spent."""
    for prefix in ("x-ratelimit", "ratelimit"):
        reset = reply.headers.get(f"{prefix}-reset", "")
        if reply.headers.get(f"{prefix}-remaining") == "0" and re.fullmatch("[0-9]{1,12}", reset):
            return max(1, int(reset) - int(time.time()))
    return 0

"""A call to a forge or to someone's webhook, and whether one that fails is worth making again."""

from collections.abc import Mapping

from controlplane import outbound
from controlplane.outbound import Reply


class Failed(Exception):
    """Its message is shown to users, so it holds no secret."""

    def __init__(self, message: str, *, final: bool = False, retry_after: int = 0) -> None:
        super().__init__(message)
        self.final, self.retry_after = final, retry_after


def call(method: str, url: str, headers: Mapping[str, str], body: bytes | None = None, *, limit: int = 2**20) -> Reply:
    try:
        return outbound.send(method, url, headers, body, limit=limit)
    except outbound.Unanswered as error:
        raise Failed(str(error), final=isinstance(error, outbound.Barred | outbound.TooLarge)) from None


def retry_after(reply: Reply) -> int:
    asked = reply.headers.get("retry-after", "").strip()
    return int(asked) if asked.isascii() and asked.isdigit() and len(asked) < 9 else 0

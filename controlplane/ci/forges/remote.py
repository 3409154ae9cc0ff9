"""A repository that is reached by git's own HTTP protocol, with no forge's API. It can tell only where refs stand."""

import base64
import re
from dataclasses import dataclass, field

from controlplane.ci.calls import Failed, call
from skyless.spec import git
from skyless.spec.wire.events import Event

MAX_LIST_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Remote:
    url: str
    token: str | None = field(repr=False)

    def head(self, ref: str) -> str | None:
        address = git.address(self.url)
        login = base64.b64encode(f"{address.token_user}:{self.token}".encode()).decode()
        url = self.url.replace(f"//{address.user}@", "//", 1).rstrip("/") + "/info/refs?service=git-upload-pack"
        reply = call("GET", url, {"Authorization": f"Basic {login}"} if self.token else {}, limit=MAX_LIST_BYTES)
        if reply.status != 200:
            raise Failed(f"{address.host} answered {reply.status}", final=reply.status < 500)
        # Each line is four digits of length, a hash and a name. A tag's commit follows the tag, as NAME^{}.
        line = rb"([0-9a-f]{40}) " + re.escape(ref.encode(errors="replace")) + rb"(?:\^\{\})?[\n\0]"
        found: list[bytes] = re.findall(line, reply.body)
        return found[-1].decode() if found else None

    def changed(self, event: Event) -> None:
        return None

    def read(self, commit: str, path: str, limit: int) -> bytes:
        raise Failed(f"{path} cannot be read without the forge's API", final=True)

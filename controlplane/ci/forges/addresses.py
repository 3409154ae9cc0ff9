"""What a repository's URL says about its forge. Any text may be given, and None means that it does not say."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from skyless.spec.wire.events import ForgeKind

_HOST = r"(?:[^/@]*@)?(?P<host>[\w.-]+|\[[0-9A-Fa-f:.]+\])"
_WITH_SCHEME = re.compile(rf"(?P<scheme>https?|ssh|git)://{_HOST}(?P<port>:[0-9]+)?/(?P<path>[^?#]*).*", re.I | re.A)
_SCP_LIKE = re.compile(rf"{_HOST}:(?!//)(?P<path>.+)", re.ASCII)
_ALIASES = {
    "www.github.com": "github.com",
    "ssh.github.com": "github.com",
    "www.gitlab.com": "gitlab.com",
    "altssh.gitlab.com": "gitlab.com",
}
_KINDS: dict[str, ForgeKind] = {"github.com": "github", "gitlab.com": "gitlab"}


class _Address(NamedTuple):
    host: str
    site: str  # where its web pages are, with no path
    path: str


def kind_of(repo_url: str) -> ForgeKind | None:
    address = _address(repo_url)
    return _KINDS.get(address.host) if address else None


def default_api_url(kind: str, repo_url: str) -> str | None:
    if (address := _address(repo_url)) is None:
        return None
    if kind == "gitlab":
        return f"{address.site}/api/v4"
    if address.host == "github.com" or address.host.endswith(".ghe.com"):
        return f"https://api.{address.host}"
    return f"{address.site}/api/v3"


def project_of(url_or_path: str) -> str | None:
    if address := _address(url_or_path):
        path = address.path
    elif ":" in url_or_path or url_or_path.startswith(("/", "~")):
        return None
    else:
        path = url_or_path
    parts = path.strip("/").removesuffix(".git").split("/")
    return "/".join(parts) if len(parts) > 1 and path.isprintable() and not {"", ".", ".."} & set(parts) else None


def _address(url: str) -> _Address | None:
    found = _WITH_SCHEME.fullmatch(url) or _SCP_LIKE.fullmatch(url)
    if not found or url.lower().startswith("file:"):
        return None
    scheme, host = found.groupdict().get("scheme", "").lower(), found["host"].lower()
    host = _ALIASES.get(host, host)
    on_web = scheme in ("http", "https") and host not in _KINDS  # the port of SSH says nothing of the API's
    site = f"{scheme}://{host}{found['port'] or ''}" if on_web else f"https://{host}"
    return _Address(host, site, unquote(found["path"]) if scheme else found["path"])

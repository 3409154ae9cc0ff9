"""The address and the ref of a git workdir. Both reach git as single arguments, so neither may pass for an option."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

from skyless.spec.problem import Problem, quote

TOKEN = "GIT_TOKEN"  # the names of the secrets that open a private repository
SSH_KEY = "GIT_SSH_KEY"

MAX_LENGTH = 2000
_FORMS = "https://HOST/PATH, ssh://USER@HOST/PATH, USER@HOST:PATH or file:///PATH"
_USER = r"(?:(?P<user>\w[\w.%+~-]*)@)?"
_HOST = r"(?P<host>\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
_WITH_SCHEME = rf"(?P<scheme>https?|ssh)://{_USER}{_HOST}(?::(?P<port>[0-9]{{1,5}}))?/(?P<path>.*)"
_SCP_LIKE = rf"(?!(?:https?|ssh|file):){_USER}{_HOST}:(?!:|//)(?P<path>.+)"
_TOKEN_AS_USER = r"gh[pousr]_\w{20,}|github_pat_\w+|glpat-.+|hf_\w{20,}|[0-9A-Za-z]{40,}"


class Address(NamedTuple):
    scheme: Literal["https", "http", "ssh", "file"]
    user: str | None = None
    host: str = ""
    port: int | None = None

    @property
    def secret(self) -> str | None:
        """The name of the secret that this kind of address can use."""
        return {"ssh": SSH_KEY, "file": None}.get(self.scheme, TOKEN)

    @property
    def token_user(self) -> str:
        """The user name that goes with a token."""
        usual = (
            "x-token-auth" if self.host == "bitbucket.org" else "oauth2" if "gitlab" in self.host else "x-access-token"
        )
        return unquote(self.user or usual)


def check_url(url: str) -> str:
    """The URL, if a node may fetch from it. No cause shows a part that could be a credential."""
    address(url)
    return url


def address(url: str) -> Address:
    if len(url) > MAX_LENGTH:
        raise Problem(f"a git URL can have at most {MAX_LENGTH} characters")
    if not url.isprintable():
        raise Problem("a git URL must be one line, with no control characters")
    if re.fullmatch("file:///.+", url):
        return Address("file")
    if _holds_credential(url):
        raise Problem(
            f"a git URL is stored and shown, so it cannot hold a password or token; give that as --secret {TOKEN}"
        )
    found = re.fullmatch(_WITH_SCHEME, url, re.ASCII) or re.fullmatch(_SCP_LIKE, url, re.ASCII)
    if not found or found["path"].startswith("-") or int(found.groupdict().get("port") or 0) > 65535:
        raise Problem(f"{quote(shown(url))} is not a git URL; write {_FORMS}")
    parts = found.groupdict()
    scheme = parts.get("scheme", "ssh")
    if scheme != "ssh" and re.search("[ ?#]", parts["path"]):
        raise Problem(f'{quote(shown(url))} cannot be followed by "?" or "#", or hold a space; name a branch as "ref"')
    port = int(parts["port"]) if parts.get("port") else None
    return Address(scheme, parts["user"], parts["host"], port)  # type: ignore[arg-type]  # the patterns allow no other


def shown(url: str) -> str:
    """Any text that was given as a URL, less what could be a credential."""
    if _holds_credential(url):
        url = re.sub(r"^([A-Za-z+]+://)?.*@", r"\1", url, flags=re.DOTALL)
    return url.partition("?")[0]


def _holds_credential(url: str) -> bool:
    scheme, found, rest = url.partition("://")
    if not found:
        return re.match(r"[^/@:]+:[^/@]+@[^/@:]+[:/]", url) is not None
    user = rest.partition("/")[0].rpartition("@")[0]
    if re.match(r"[^/@:\[]+:(?![0-9]+/)[^@]*@", rest):  # a password, which may itself hold a slash
        return True
    return ":" in user or (scheme != "ssh" and re.fullmatch(_TOKEN_AS_USER, user) is not None)


def check_ref(ref: str) -> str:
    """The ref, if git would take it as the name of a branch, tag or commit."""
    forbidden = r"^[-+/]|[ ~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|[/.]$|^@?$"
    if len(ref) > MAX_LENGTH or not ref.isprintable() or re.search(forbidden, ref):
        raise Problem(f"{quote(ref)} is not the name of a branch, tag or commit")
    return ref


def is_commit(ref: str | None) -> bool:
    """Whether it is a whole hash, which needs no looking up."""
    return re.fullmatch("[0-9a-fA-F]{40}", ref or "") is not None

"""What the client does for a git workdir: it forwards the credential, and pins the ref to a commit."""

import base64
import os
import re
from pathlib import Path

from skyless.spec.errors import InvalidInputError
from skyless.spec.git import SSH_KEY, TOKEN, address

KEY_PATH = "GIT_SSH_KEY_PATH"
_MAX_KEY_BYTES = 32 * 1024


def credentials(url: str) -> dict[str, str]:
    """The secrets to forward, from the environment: only the one that this kind of URL can use."""
    name = address(url).secret
    if name == TOKEN and (token := os.environ.get(TOKEN, "").strip()):
        return {TOKEN: token}
    if name == SSH_KEY and (path := os.environ.get(KEY_PATH)):
        return {SSH_KEY: _read_key(path)}
    return {}


def _read_key(path: str) -> str:
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:
            key = file.read(_MAX_KEY_BYTES).decode(errors="replace")
    except OSError as error:
        raise InvalidInputError(f"{KEY_PATH}: cannot read {path}: {error.strerror}.") from None
    if "PRIVATE KEY-----" not in key:
        raise InvalidInputError(f"{KEY_PATH}: {path} is not a private key. Name the file without .pub.")
    if _has_passphrase(key):
        raise InvalidInputError(f"{KEY_PATH}: {path} has a passphrase, which a node cannot type. Use a deploy key.")
    return key


def _has_passphrase(key: str) -> bool:
    if found := re.search(r"BEGIN OPENSSH PRIVATE KEY-----\s+([A-Za-z0-9+/]{32})", key):
        return not base64.b64decode(found[1]).startswith(b"openssh-key-v1\0\0\0\0\4none")
    return "ENCRYPTED" in key

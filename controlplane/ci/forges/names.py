"""Commits, refs and paths are strangers' text. Each is checked here before it becomes part of a URL or a command."""

import json
import re

from controlplane.ci.calls import Failed

COMMIT = "[0-9a-f]{40}([0-9a-f]{24})?"
_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f\ud800-\udfff~^:?*\[\\]|\.\.|@\{|//|/\.|[/.]$")


def commit(text: str) -> str:
    if not re.fullmatch(COMMIT, text):
        raise Failed(f"{shown(text)} is not a commit's whole hash", final=True)
    return text


def is_ref(text: str) -> bool:
    """Whether a ref could have this full name. Git would read some other names as expressions, such as `main~2`."""
    return text == "HEAD" or (text.startswith("refs/") and not _NOT_IN_A_REF.search(text))


def path(text: str) -> str:
    """From the repository's root, with no `.` or empty part."""
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or re.search("[\0\ud800-\udfff]", text):
        raise Failed(f"{shown(text)} is not a path inside the repository", final=True)
    return "/".join(parts)


def shown(text: str) -> str:
    return json.dumps(text[:200], ensure_ascii=not text.isprintable())


def no_file(commit: str, path: str) -> Failed:
    return Failed(f"commit {commit[:12]} has no file {shown(path)}", final=True)


def too_large(path: str, limit: int) -> Failed:
    return Failed(f"{shown(path)} is over the limit of {limit:,} bytes", final=True)

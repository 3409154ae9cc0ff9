"""A repository on this machine, read by git's plumbing, which runs no hook, filter or pager."""

import os
import subprocess
from urllib.parse import unquote

from controlplane.ci.calls import Failed
from controlplane.ci.forges import names
from skyless.spec.wire.events import Event

TIMEOUT_SECONDS = 20
_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "",  # or a partial clone would fetch what it lacks
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}


class OnDisk:
    def __init__(self, file_url: str) -> None:
        self._url = file_url

    def read(self, commit: str, path: str, limit: int) -> bytes:
        listed = self._git("ls-tree", "--long", "-z", "--full-tree", names.commit(commit), "--", names.path(path))
        if listed is None:
            raise Failed(f"{self._url} has no commit {commit[:12]}", final=True)
        if not listed.startswith(b"100"):  # the modes of a plain file
            raise names.no_file(commit, path)
        _, _, blob, size = listed.partition(b"\t")[0].decode().split()
        if size.isdigit() and int(size) > limit:
            raise names.too_large(path, limit)
        if (content := self._git("cat-file", "blob", blob)) is None:
            raise Failed(f"{self._url} lacks the content of {names.shown(path)}", final=True)
        return content

    def head(self, ref: str) -> str | None:
        return self._hash("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}") if names.is_ref(ref) else None

    def changed(self, event: Event) -> frozenset[str] | None:
        if event.commit is None:
            return None
        start, end = event.before, names.commit(event.commit)
        if event.pull_request:
            base = self.head(f"refs/heads/{event.base_branch}") if event.base_branch else None
            start = self._hash("merge-base", base, end) if base else None
        if start is None or (event.pull_request and start == end):  # merged since
            return None
        listed = self._git("diff-tree", "-r", "-z", "--name-only", "--no-renames", names.commit(start), end, "--")
        return None if listed is None else frozenset(listed.decode(errors="replace").split("\0")[:-1])

    def _hash(self, *arguments: str) -> str | None:
        return (self._git(*arguments) or b"").decode().strip() or None

    def _git(self, *arguments: str) -> bytes | None:
        """What it printed, or None if the repository lacks what was named."""
        command = ["git", f"--git-dir={self._directory()}", "-c", "core.fsmonitor=false", *arguments]
        environment = {"PATH": os.environ.get("PATH", os.defpath), **_ENVIRONMENT}
        try:
            done = subprocess.run(
                command,
                env=environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"git took more than {TIMEOUT_SECONDS} s to read {self._url}") from None
        except FileNotFoundError:
            raise Failed(f"git is not installed, so {self._url} cannot be read", final=True) from None
        except OSError as error:
            raise Failed(f"git could not be started: {error.strerror}") from None
        if b"not a git repository" in done.stderr:
            raise self._missing()
        return None if done.returncode else done.stdout

    def _directory(self) -> str:
        """Where `git clone` would look. Named outright, so that git cannot settle on a repository further up."""
        path = unquote(self._url.removeprefix("file://")).rstrip("/")
        if self._url.startswith("file:///"):
            for directory, sign in (f"{path}/.git", ""), (path, "/HEAD"), (f"{path}.git", "/HEAD"):
                if os.path.exists(directory + sign):
                    return directory
        raise self._missing()

    def _missing(self) -> Failed:
        return Failed(f"{names.shown(self._url)} is not a git repository", final=True)

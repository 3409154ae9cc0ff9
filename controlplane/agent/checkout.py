"""Brings the workdir to one commit of a git repository, with its submodules and LFS files.

There is no `git clone`: a repository is made in place and the commit fetched into it, which also serves a directory
that already holds files, an earlier checkout, or one that was cut short. Files that git does not track stay.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import re
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from . import disk, ending
from .downloads import Cancelled
from .git import SCRIPT, Failed, Git, key_file
from .run import Run
from .shell import Unrunnable

OURS = ".git/skyless"  # marks a repository that was made here
BUSY = ".git/skyless-busy"  # while it is being changed
BRANCH, TAG = "refs/heads/", "refs/tags/"
# Where to look for a commit that the server will not hand over by its hash, each in turn.
HISTORIES = (("heads/*", "tags/*"), ("pull/*/head", "merge-requests/*/head"))


class Target(NamedTuple):
    commit: str  # perhaps abbreviated
    ref: str = ""  # the whole name of the ref that led to it


def check_out(run: Run, wanted: dict[str, Any], variables: dict[str, str]) -> None:
    """`wanted` is the body's `checkout`, and `variables` the job's envs and secrets. Safe to repeat after a kill."""
    if run.checked_out.exists():
        return
    url, workdir = wanted["url"], run.node.workdir
    run.checkout_begun.touch()
    with _turn(run) as lock:
        git = Git(run, url, variables, lock)
        try:
            with git.holding_key(), _Repository(run, git, workdir, url).opened() as repository:
                target = repository.resolve(wanted["ref"], wanted["commit"])
                commit = repository.move_to(target, variables)
        except Failed as failure:
            raise Unrunnable(f"Cannot check out {url}. git said: {failure}") from None
    name, value = "GIT_COMMIT_HASH", commit
    for prefix, variable in (BRANCH, "GIT_BRANCH"), (TAG, "GIT_TAG"):
        if target.ref.startswith(prefix):
            name, value = variable, target.ref[len(prefix) :]
    run.tell(f"Checked out {commit[:8]}{'' if value == commit else f' ({value})'} of {url}.")
    disk.save(run.checked_out, {"GIT_URL": url, name: value})


def clear_up(run: Run) -> None:
    """Ends what an earlier agent left of this run's checkout."""
    ending.end_script(run, SCRIPT)
    with contextlib.suppress(OSError):
        key_file(run).unlink()


def make_way(run: Run) -> None:
    """Before a workdir is uploaded: a checkout's `.git` would misdescribe it, or be mixed with its own."""
    if (run.node.workdir / OURS).exists():
        with _turn(run):
            if (run.node.workdir / OURS).exists():
                _set_aside(run, run.node.workdir)


class _Repository:
    def __init__(self, run: Run, git: Git, directory: Path, url: str) -> None:
        self._run, self._git, self._directory, self._url = run, git, directory, url

    @contextlib.contextmanager
    def opened(self) -> Iterator[_Repository]:
        directory = self._directory
        directory.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(directory / ".git") and not (directory / OURS).exists():
            _set_aside(self._run, directory)  # its settings and its unpushed commits are not ours to act on
        (directory / ".git").mkdir(exist_ok=True)
        (directory / OURS).touch()
        if (directory / BUSY).exists():
            for stale in [*directory.glob(".git/*.lock"), *directory.glob(".git/refs/**/*.lock")]:
                stale.unlink()
        (directory / BUSY).touch()
        self._local("init", "--quiet")
        self._local("config", "--replace-all", "remote.origin.url", self._url)
        self._local("config", "--replace-all", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
        yield self
        (directory / BUSY).unlink()

    def resolve(self, ref: str | None, pinned: str | None) -> Target:
        ref = ref or "HEAD"
        if re.fullmatch("[0-9a-fA-F]{40}", ref):
            return Target(ref.lower())
        if pinned and ref.startswith("refs/"):
            return Target(pinned, ref)
        if ref != "HEAD":
            found = _named(self._list("--heads", "--tags"), BRANCH + ref, TAG + ref, ref)
            if found:
                return found._replace(commit=pinned or found.commit)
        tips = self._list("--symref")
        found = _named(tips, ref, f"refs/{ref}")
        if found:
            return Target(pinned or found.commit, tips.get(f"ref: {found.ref}", found.ref))
        if pinned:
            return Target(pinned)
        if re.fullmatch("[0-9a-fA-F]{4,}", ref):
            matches = {commit for commit in tips.values() if commit.startswith(ref.lower())}
            return Target(matches.pop() if len(matches) == 1 and len(ref) >= 7 else ref.lower())
        if ref == "HEAD":
            raise Unrunnable(f"{self._url} has no default branch. Name a branch, tag or commit as the workdir's ref.")
        raise Unrunnable(f'{self._url} has no branch or tag "{ref}".')

    def move_to(self, target: Target, variables: dict[str, str]) -> str:
        commit = self._find(target.commit) or self._fetch(target)
        self._local("checkout", "--quiet", "--force", "--detach", commit, "--")
        self._name(target.ref, commit)
        if variables.get("GIT_LFS_SKIP_SMUDGE", "0").lower() in ("", "0", "false"):
            self._pull_large_files()
        if variables.get("GIT_SUBMODULE_STRATEGY") != "none":
            self._update_submodules(variables)
        return commit

    def _list(self, *options: str) -> dict[str, str]:
        """Each ref's object. What a symbolic ref stands for is under "ref: NAME"."""
        tips = {}
        for line in self._remote("ls-remote", *options, "--", self._url).split("\n"):
            value, _, name = line.partition("\t")
            tips.update({f"ref: {name}": value[5:]} if value.startswith("ref: ") else {name: value})
        return tips

    def _find(self, commit: str) -> str | None:
        """Its whole hash, if it is here with all its files."""
        found = self._attempt("rev-parse", "--quiet", "--verify", f"{commit}^{{commit}}")
        if found and self._attempt("rev-list", "--quiet", "--objects", found, "--not", "--all") is not None:
            return found
        return None

    def _fetch(self, target: Target) -> str:
        trouble = ""
        for options, refspecs in self._ways(target):
            try:
                self._remote("fetch", "--progress", "--no-tags", *options, "--", self._url, *refspecs)
                trouble = ""
            except Failed as failure:
                trouble = trouble if "ouldn't find remote ref" in str(failure) else str(failure)
            found = self._find(target.commit)
            if found:
                return found
        if trouble:
            raise Failed(trouble)
        if len(target.commit) < 40:
            raise Unrunnable(f'{self._url} has no branch or tag "{target.commit}", and no single commit starts so.')
        raise Unrunnable(f"{self._url} has no commit {target.commit}. It may be unpushed, or lost to a force-push.")

    def _ways(self, target: Target) -> Iterator[tuple[list[str], list[str]]]:
        """The options and refspecs of ever larger fetches."""
        shallow = self._directory / ".git/shallow"
        # A history that is whole stays so.
        depth = ["--depth=1"] if shallow.exists() or not self._attempt("rev-parse", "-q", "--verify", "HEAD") else []
        if target.ref.startswith(TAG):  # with the tag itself, for `git describe`
            yield depth, [f"+{target.ref}:{target.ref}"]
        if len(target.commit) == 40:
            yield depth, [target.commit]
        for patterns in [*([(target.ref[5:],)] if target.ref.startswith("refs/") else []), *HISTORIES]:
            options = ["--prune", "--unshallow"] if shallow.exists() else ["--prune"]
            yield options, [f"+refs/{pattern}:refs/skyless/{pattern}" for pattern in patterns]

    def _name(self, ref: str, commit: str) -> None:
        """For `git status`, `git pull` and `git describe`. A name that clashes with an earlier one is done without."""
        if ref.startswith(BRANCH):
            branch = ref[len(BRANCH) :]
            if not branch.startswith("-") and self._attempt("checkout", "--quiet", "-B", branch) is not None:
                self._attempt("update-ref", f"refs/remotes/origin/{branch}", commit)
                self._attempt("branch", f"--set-upstream-to=refs/remotes/origin/{branch}")
        elif ref.startswith(TAG) and self._attempt("rev-parse", "-q", "--verify", f"{ref}^{{commit}}") != commit:
            self._attempt("update-ref", ref, commit)

    def _pull_large_files(self) -> None:
        if not self._attempt("ls-files", "--", ":(attr:filter=lfs)"):
            return
        if not self._git.has("git-lfs"):
            self._run.tell(f"This node has no git-lfs, so the LFS files of {self._url} are only pointers.")
            return
        try:
            self._local("lfs", "install", "--local", "--skip-repo")
            self._remote("lfs", "pull", "origin")
        except Failed as failure:
            advice = "Set the env GIT_LFS_SKIP_SMUDGE=1 to do without."
            raise Unrunnable(f"Cannot fetch the LFS files of {self._url}. {advice} git said: {failure}") from None

    def _update_submodules(self, variables: dict[str, str]) -> None:
        """Each is checked out as the workdir is. `git submodule update` refuses a directory that holds files."""
        if not (self._directory / ".gitmodules").is_file():
            return
        listed = self._local("config", "--null", "--no-includes", "--file=.gitmodules", "--list").split("\0")
        settings = {key: value for key, _, value in (entry.partition("\n") for entry in listed)}
        entries = (entry.partition("\t") for entry in self._local("ls-files", "--stage", "-z").split("\0"))
        commits = {path: stage.split()[1] for stage, _, path in entries if stage.startswith("160000 ")}
        for key, path in settings.items():
            section, _, field = key.rpartition(".")
            url, directory = settings.get(f"{section}.url"), self._directory.resolve() / path
            if field != "path" or path not in commits or not url or settings.get(f"{section}.update") == "none":
                continue
            url = _beside(self._url, url)
            try:
                if directory.resolve() != directory:
                    raise Failed("a link is in its place")
                self._local("config", "--replace-all", "--", f"{section}.url", url)
                with _Repository(self._run, self._git, directory, url).opened() as submodule:
                    submodule.move_to(Target(commits[path]), variables)
            except (Failed, Unrunnable) as failure:
                advice = "Set the env GIT_SUBMODULE_STRATEGY=none to do without submodules."
                raise Unrunnable(f"Cannot check out the submodule {path}. {advice} {failure}") from None

    def _local(self, *arguments: str) -> str:
        return self._git.local(self._directory, *arguments)

    def _attempt(self, *arguments: str) -> str | None:
        return self._git.attempt(self._directory, *arguments)

    def _remote(self, *arguments: str) -> str:
        return self._git.remote(self._directory, self._url, *arguments)


def _named(tips: dict[str, str], *names: str) -> Target | None:
    """The first of the names that is listed. An annotated tag is listed twice, the second time with its commit."""
    return next((Target(tips.get(f"{name}^{{}}", tips[name]), name) for name in names if name in tips), None)


def _beside(base: str, url: str) -> str:
    """A submodule's URL, which may be relative to its parent's."""
    if not url.startswith(("./", "../")):
        return url
    found = re.fullmatch(r"(\w+://[^/]*/|(?:[^/]*\])?[^:]*:/?)(.*)", base)
    assert found is not None
    parts = [part for part in found[2].split("/") if part]
    for step in url.split("/"):
        if step == "..":
            del parts[-1:]
        elif step not in ("", "."):
            parts.append(step)
    return found[1] + "/".join(parts)


def _set_aside(run: Run, directory: Path) -> None:
    places = (run.node.home / f"sky_workdir.git.replaced-{number}" for number in itertools.count(1))
    place = next(place for place in places if not os.path.lexists(place))
    (directory / ".git").rename(place)
    run.tell(f"The .git of an earlier workdir is now at ~/{place.name}.")


@contextlib.contextmanager
def _turn(run: Run) -> Iterator[int]:
    """One job at a time changes the checkout."""
    with (run.node.state / "checkout.lock").open("ab") as lock:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if run.await_record(lambda record: record.ending is not None, 0.05):
                raise Cancelled
        try:
            yield lock.fileno()
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # also for a daemon of the node's own credential helper, which shares it

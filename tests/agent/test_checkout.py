"""Git workdirs on a node, against real git, a real HTTP git server and a real sshd."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from controlplane.agent import checkout
from controlplane.agent import git as agent_git
from controlplane.agent.downloads import Cancelled
from controlplane.agent.node import Node
from controlplane.agent.notice import Notice
from controlplane.agent.processes import Tree
from controlplane.agent.run import Run
from controlplane.agent.shell import Unrunnable
from skyless.spec.wire.node import Checkout, JobBody
from tests.agent.fake_plane import Job
from tests.agent.rig import until
from tests.beds.git import ISOLATED, GitServer, Repo, git
from tests.sshd import Sshd

TOKEN = "s3cret $(id) 'token'"


class Bare:
    """A node with no agent: the test calls the checkout itself."""

    def __init__(self, root):
        env = {"PATH": os.environ["PATH"], **ISOLATED}
        self.node = Node(root, "a", 0, "", "", None, root / "home", root, uuid.uuid4().hex, [], env, None, True, None)
        self.workdir = self.node.workdir
        self._numbers = itertools.count(1)

    def new_run(self):
        self.run = Run(self.node, next(self._numbers), Notice(self.node), lambda: None)
        self.run.directory.mkdir(parents=True)
        return self.run

    def check_out(self, url, ref=None, commit=None, **variables):
        """The variables that the job would get, but for GIT_URL."""
        run = self.new_run()
        checkout.check_out(run, Checkout(url=url, ref=ref, commit=commit).model_dump(), variables)
        given = json.loads(run.checked_out.read_text())
        assert given.pop("GIT_URL") == url
        return given

    def files(self):
        paths = (path for path in self.workdir.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {str(path.relative_to(self.workdir)): path.read_text() for path in paths if path.name != ".gitmodules"}

    def holds(self, text):
        return [
            path for path in self.node.directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()
        ]


@pytest.fixture
def bare(tmp_path, monkeypatch):
    monkeypatch.setattr(agent_git, "PAUSES", (0, 0))
    return Bare(tmp_path / "the node")


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "served/code.git")


@pytest.fixture
def server(tmp_path):
    with GitServer(tmp_path / "served") as server:
        yield server


def test_each_kind_of_ref_leads_to_its_commit_and_its_variable(bare, repo):
    first, second, third = (repo.commit({"v": version}) for version in "123")
    odd = "$(id)'a\";b"
    repo.commit({"v": "odd"}, branch=odd)
    repo.tag("v1", first, annotated=True)
    repo.set_ref("refs/pull/7/head", first)
    for ref, version, variables in [
        (None, "3", {"GIT_BRANCH": "main"}),
        (odd, "odd", {"GIT_BRANCH": odd}),
        ("v1", "1", {"GIT_TAG": "v1"}),
        (second[:7], "2", {"GIT_COMMIT_HASH": second}),
        (third.upper(), "3", {"GIT_COMMIT_HASH": third}),
        ("pull/7/head", "1", {"GIT_COMMIT_HASH": first}),
    ]:
        assert (bare.check_out(repo.file_url, ref), bare.files()) == (variables, {"v": version})
    assert git(bare.workdir, "describe") == "v1"


def test_a_pinned_branch_gives_that_commit_alone_though_the_branch_has_moved(bare, repo, server):
    _, pinned, _ = (repo.commit({"v": version}) for version in "123")
    assert bare.check_out(server.url("code.git"), "refs/heads/main", pinned) == {"GIT_BRANCH": "main"}
    assert git(bare.workdir, "rev-list", "--all") == pinned
    assert git(bare.workdir, "status", "--short", "--branch") == "## main...origin/main"


@pytest.mark.parametrize("ref", ["refs/heads/old", "refs/pull/7/head", "refs/merge-requests/7/head"])
def test_a_commit_is_found_on_a_server_that_refuses_hashes(bare, repo, server, ref):
    server.old_protocol = True
    repo.commit({"v": "main"})
    wanted = repo.commit({"v": "wanted"}, branch="side")
    repo.set_ref(ref, repo.commit({"v": "later"}, branch="side"))
    repo.set_ref("refs/heads/side", None)
    assert bare.check_out(server.url("code.git"), wanted) == {"GIT_COMMIT_HASH": wanted}
    assert bare.files() == {"v": "wanted"}


def test_a_later_checkout_replaces_what_git_tracks_and_keeps_the_rest(bare, repo):
    repo.commit({"edited": "1", "dropped": "1"}, branch="feature")
    bare.check_out(repo.file_url, "feature")
    for name in "edited", "results", "added":
        (bare.workdir / name).write_text("by the job")
    repo.set_ref("refs/heads/feature", None)
    repo.commit({"edited": "1", "added": "2"}, branch="feature/next")
    assert bare.check_out(repo.file_url, "feature/next") == {"GIT_BRANCH": "feature/next"}
    assert bare.files() == {"edited": "1", "added": "2", "results": "by the job"}


def test_an_uploaded_repository_and_a_checkout_never_share_a_git_directory(bare, repo):
    commit = repo.commit({"v": "git"})
    bare.workdir.mkdir(parents=True)
    (bare.workdir / ".git").write_text("gitdir: /a/worktree/on/the/laptop")
    (bare.workdir / "v").write_text("uploaded")
    bare.check_out(repo.file_url)
    assert bare.files() == {"v": "git"}
    checkout.make_way(bare.new_run())
    assert os.listdir(bare.workdir) == ["v"]
    assert (bare.node.home / "sky_workdir.git.replaced-1").read_text().startswith("gitdir")
    assert git(bare.node.home / "sky_workdir.git.replaced-2", "rev-parse", "HEAD") == commit


def test_what_is_not_there_is_named(bare, repo, server):
    url = server.url("code.git")
    with pytest.raises(Unrunnable, match="has no default branch"):
        bare.check_out(url)
    repo.commit({"v": "1"})
    for arguments, message in [
        ((url, "mian"), 'has no branch or tag "mian"'),
        ((repo.file_url, "abcdef0"), "no single commit starts so"),
        ((repo.file_url, "a" * 40), "has no commit a{40}"),
        ((server.url("other.git"),), "Cannot fetch .*other.git.*not found"),
    ]:
        with pytest.raises(Unrunnable, match=message):
            bare.check_out(*arguments)
    bare.node.env["PATH"] = str(bare.workdir)
    with pytest.raises(Unrunnable, match="This node has no git"):
        bare.check_out(url)


def test_a_token_opens_the_repository_and_is_kept_nowhere(bare, repo, server):
    repo.commit({"v": "1"})
    server.token, url = TOKEN, server.url("code.git")
    bare.node.home.mkdir(parents=True)
    (bare.node.home / "config").write_text("[credential]\nhelper = store\n")
    bare.node.env["GIT_CONFIG_GLOBAL"] = str(bare.node.home / "config")
    with pytest.raises(Unrunnable, match=r"is private or does not exist.*set GIT_TOKEN"):
        bare.check_out(url)
    with pytest.raises(Unrunnable, match="refused the job's GIT_TOKEN"):
        bare.check_out(url, GIT_TOKEN="wrong")
    bare.check_out(url, GIT_TOKEN=TOKEN + "\n")
    assert (bare.files(), bare.holds("s3cret")) == ({"v": "1"}, [])


def test_the_token_follows_neither_a_redirect_nor_a_submodule_to_another_host(bare, repo, server):
    with GitServer(server.root, TOKEN) as other:
        modules = f'[submodule "lib"]\npath = lib\nurl = {other.url("code.git")}\n'
        repo.commit({".gitmodules": modules}, submodules={"lib": repo.commit({"v": "1"})})
        server.token = TOKEN
        with pytest.raises(Unrunnable, match=r"submodule lib.*goes only to the workdir's own host"):
            bare.check_out(server.url("code.git"), GIT_TOKEN=TOKEN)
        assert bare.check_out(server.url("code.git"), GIT_TOKEN=TOKEN, GIT_SUBMODULE_STRATEGY="none")
        server.redirect = other
        with pytest.raises(Unrunnable):
            bare.check_out(server.url("code.git"), GIT_TOKEN=TOKEN)
        assert set(other.passwords) == {None}


def test_submodules_follow_their_parent_with_its_token(bare, repo, server):
    library, inner = Repo(server.root / "library.git"), Repo(server.root / "inner.git")
    nested = {".gitmodules": '[submodule "in"]\npath = in\nurl = git@127.0.0.1:inner.git\n', "v": "1"}
    old = library.commit(nested, submodules={"in": inner.commit({"v": "inner"})})
    new = library.commit({"v": "2"})
    server.token = TOKEN
    (bare.workdir / "lib").mkdir(parents=True)
    (bare.workdir / "lib/v").write_text("uploaded")
    for commit, version in (old, "1"), (new, "2"):
        repo.commit(
            {".gitmodules": '[submodule "a.b"]\npath = lib\nurl = ../library.git\n'}, submodules={"lib": commit}
        )
        bare.check_out(server.url("code.git"), GIT_TOKEN=TOKEN)
        assert bare.files() == {"lib/v": version, "lib/in/v": "inner"}
    assert git(bare.workdir, "status", "--short") == ""


def test_a_served_repository_cannot_bring_in_one_of_the_nodes_own(bare, repo, server):
    modules = f'[submodule "lib"]\npath = lib\nurl = {repo.file_url}\n'
    repo.commit({".gitmodules": modules}, submodules={"lib": repo.commit({"v": "1"})})
    with pytest.raises(Unrunnable, match="transport 'file' not allowed"):
        bare.check_out(server.url("code.git"))


def test_large_files_that_stay_pointers_are_named_in_the_log(bare, repo, monkeypatch):
    monkeypatch.setattr(agent_git.Git, "has", lambda _, program: program != "git-lfs")
    repo.commit({"data/.gitattributes": "*.bin filter=lfs\n", "data/a.bin": "a pointer"})
    bare.check_out(repo.file_url)
    assert "no git-lfs" in bare.run.log.read_text()


def test_a_failing_or_silent_server_is_tried_again_and_then_given_up(bare, repo, server, monkeypatch):
    commit, url = repo.commit({"v": "1"}), server.url("code.git")
    server.failures = 5
    with pytest.raises(Unrunnable, match=r"after 3 tries.*503"):
        bare.check_out(url, commit)
    bare.check_out(url, commit)
    assert (bare.files(), bare.run.log.read_text().count("again")) == ({"v": "1"}, 2)
    monkeypatch.setattr(agent_git, "SILENCE", 0.1)
    server.open.clear()
    with pytest.raises(Unrunnable, match="no progress"):
        bare.check_out(url)


def test_a_cancel_ends_a_fetch_and_the_next_job_takes_over(bare, repo, server):
    commit, url = repo.commit({"v": "1"}), server.url("code.git")
    processes = Tree("SKYLESS_NODE", bare.node.marker, sudo=False)
    server.open.clear()
    with ThreadPoolExecutor() as pool:
        fetch = pool.submit(bare.check_out, url, commit, GIT_TOKEN=TOKEN)
        until(lambda: server.passwords)
        listed = [" ".join(psutil.Process(pid).cmdline()) for pid in processes.living()]
        bare.run.cancel()
        assert isinstance(fetch.exception(), Cancelled)
    assert listed
    assert ("s3cret" in str(listed), processes.living()) == (False, {})
    server.open.set()
    (bare.workdir / ".git/index.lock").touch()
    bare.check_out(url, commit)
    assert bare.files() == {"v": "1"}


def test_a_key_opens_a_repository_over_ssh_and_is_kept_nowhere(bare, repo, tmp_path, monkeypatch):
    repo.commit({"v": "1"})
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    key = (tmp_path / "key").read_text()
    sshd = Sshd(tmp_path / "sshd")
    url = f"ssh://{sshd.access.user}@127.0.0.1:{sshd.access.port}{repo.path}"
    try:
        with monkeypatch.context() as as_on_macos:
            as_on_macos.delattr(os, "memfd_create", raising=False)
            with pytest.raises(Unrunnable, match=r"refused the job's GIT_SSH_KEY.*Permission denied"):
                bare.check_out(url, GIT_SSH_KEY=key)
        sshd.authorize((tmp_path / "key.pub").read_text())
        bare.check_out(url, GIT_SSH_KEY=key.replace("\n", "\r\n").strip())
        assert (bare.files(), bare.holds(key.splitlines()[2])) == ({"v": "1"}, [])
        sshd.stop()
        sshd.start()
        with pytest.raises(Unrunnable, match="Host key verification failed"):
            bare.check_out(url, GIT_SSH_KEY=key)
    finally:
        sshd.stop()


def test_an_agent_that_is_killed_during_a_fetch_finishes_the_job_once(node, repo, server):
    repo.commit({"v": "1"})
    server.token = TOKEN
    server.open.clear()
    wanted = Checkout(url=server.url("code.git"), setup="echo setup $GIT_BRANCH")
    body = JobBody(setup="exit 1", run="cat v", envs={}, mounts=[], checkout=wanted)
    job = node.plane.jobs[1] = Job(1, body, secrets={"GIT_TOKEN": TOKEN})
    node.plane.ring()
    until(lambda: server.passwords)
    node.kill()
    node.start()
    until(lambda: len(server.passwords) > 1)
    server.open.set()
    assert node.finish(job).outcome == "succeeded"
    assert job.log.decode().splitlines()[1:] == ["setup main", "1"]


def test_a_pod_installs_what_the_checkout_needs(guest, repo):
    repo.commit({"v": "1"})
    (image := guest.root / "image").mkdir()
    for name, real in {"python3": sys.executable, "bash": "bash", "sh": "sh"}.items():
        (image / name).symlink_to(os.path.realpath(shutil.which(real)))
    (image / "sudo").write_text('#!/bin/sh\nshift 2\nexec "$@"\n')
    install = f'echo "$*" >> {image}/calls; case "$*" in *git*) ln -sf {shutil.which("git")} {image};; esac'
    (image / "apt-get").write_text(f"#!/bin/sh\n{install}\n")
    for name in "sudo", "apt-get":
        (image / name).chmod(0o755)
    guest.start(home="~/pod", env={"PATH": str(image)})

    def run(number, url):
        body = JobBody(setup=None, run="echo $(< v)", envs={}, mounts=[], checkout=Checkout(url=url))
        job = guest.plane.jobs[number] = Job(number, body)
        guest.plane.ring()
        until(lambda: job.state == "closed")
        return job.log.decode()

    assert "This node has no ssh" in run(1, "git@127.0.0.1:code.git")
    assert "git openssh-client" in (image / "calls").read_text()
    assert run(2, repo.file_url).endswith("\n1\n")

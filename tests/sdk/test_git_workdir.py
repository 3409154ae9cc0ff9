"""What the client makes of a git workdir before it sends the order."""

import subprocess

import pytest

import skyless as sky
from skyless.sdk import git
from skyless.spec.errors import InvalidInputError, NotSupportedError
from skyless.spec.git import check_ref, check_url
from skyless.spec.problem import Problem
from tests.beds.git import ISOLATED, GitServer, Repo
from tests.sdk.fake_api import request
from tests.sshd import Sshd


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in "GIT_TOKEN", "GIT_SSH_KEY_PATH":
        monkeypatch.delenv(name, raising=False)
    for name, value in ISOLATED.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "code.git")


@pytest.fixture
def send(fake):
    fake.on("/v1/exec", request("exec"))

    def send(url, ref=None, **task):
        sky.exec(sky.Task(run="true", workdir={"url": url, "ref": ref}, **task), "dev")
        return fake.calls[-1].json

    return send


def make_key(path, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", path], check=True)
    return path


def test_the_usual_urls_and_refs_are_taken():
    urls = [
        *("https://example.com/a/b.git", "https://org@dev.example.com/org/My%20Code/_git/a", "http://[::1]:8080/a@b"),
        *("ssh://git@example.com:2222/~me/a", "git@example.com:a/b.git", "alias:/srv/a", "file:///srv/my code"),
    ]
    refs = ["main", "feature/a-b", "v1.10", "refs/pull/7/head", "abc1234", "$(id)'\"", "修复"]
    assert ([*map(check_url, urls)], [*map(check_ref, refs)]) == (urls, refs)


def test_nothing_else_passes_for_a_url_or_a_ref():
    for url in [
        *("", "a", "./a", "/srv/a", "file://a", "git://example.com/a", "https:/example.com/a", "https://example.com"),
        *("ext::sh -c id", "--upload-pack=id", "-oProxyCommand=id:a", "ssh://-oProxyCommand=id/a", "host:-a"),
        *("https://example.com/a\nb", "https://example.com/a#main", "https://*.example.com/a", "ssh://h:70000/a"),
    ]:
        with pytest.raises(Problem):
            check_url(url)
    for ref in ["", "--upload-pack=id", "+main", "a:b", "a b", "a..b", "main~1", "a*", "a\n", "a/", "a@{1}"]:
        with pytest.raises(Problem):
            check_ref(ref)


def test_a_credential_in_the_url_is_refused_and_not_shown(send, fake):
    for written in "https://me:hunter2@", "https://me:a/hunter2@", f"https://ghp_{'hunter2' * 5}@", "me:hunter2@":
        with pytest.raises(NotSupportedError, match="--secret GIT_TOKEN") as refusal:
            send(f"{written}127.0.0.1/a")
        assert "hunter2" not in str(refusal.value)
    assert fake.calls_to("/v1/exec") == []


def test_a_ref_is_pinned_under_its_whole_name(send, repo):
    first, second = repo.commit({"v": "1"}), repo.commit({"v": "2"})
    repo.tag("v1", first, annotated=True)
    repo.tag("main", first)
    for ref, sent in {
        None: ("refs/heads/main", second),
        "main": ("refs/heads/main", second),
        "v1": ("refs/tags/v1", first),
        first: (first, first),
        first[:7]: (first[:7], first[:7]),
    }.items():
        order = send(repo.file_url, ref)
        assert (order["task"]["workdir"]["ref"], order["git_commit"], order["mounts"]) == (*sent, [])
    with pytest.raises(InvalidInputError, match=r'no branch or tag "mainn"\. Did you mean "main"'):
        send(repo.file_url, "mainn")


def test_a_repository_that_does_not_answer_here_is_left_to_the_nodes(send, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(git, "LOOKUP_SECONDS", 0.1)
    with GitServer(tmp_path) as server:
        server.open.clear()
        order = send(server.url("code.git"), "main")
    assert (order["task"]["workdir"]["ref"], order.get("git_commit")) == ("main", None)
    assert "each node will take the ref as it finds it" in capsys.readouterr().err


def test_the_token_goes_as_a_secret_and_the_tasks_own_wins(send, repo, tmp_path, monkeypatch):
    repo.commit({"v": "1"})
    with GitServer(tmp_path, "right") as server:
        url = server.url("code.git")
        with pytest.raises(InvalidInputError, match="If it is private, set GIT_TOKEN"):
            send(url)
        monkeypatch.setenv("GIT_TOKEN", "right")
        assert send(url)["task"]["secrets"] == {"GIT_TOKEN": "right"}
        assert not send(repo.file_url)["task"].get("secrets")
        monkeypatch.setenv("GIT_TOKEN", "wrong")
        with pytest.raises(InvalidInputError, match="refused the GIT_TOKEN"):
            send(url)
        for kind in "secrets", "envs":
            task = send(url, **{kind: {"GIT_TOKEN": "right"}})["task"]
            assert (task["secrets"], task.get("envs", {})) == ({"GIT_TOKEN": "right"}, {})


def test_the_key_goes_as_a_secret_and_pins_the_ref(send, repo, tmp_path, monkeypatch):
    commit, key, sshd = repo.commit({"v": "1"}), make_key(tmp_path / "key"), Sshd(tmp_path / "sshd")
    monkeypatch.setenv("GIT_SSH_KEY_PATH", str(key))
    monkeypatch.setenv("GIT_TOKEN", "of no use here")
    try:
        sshd.authorize(key.with_suffix(".pub").read_text())
        order = send(f"ssh://{sshd.access.user}@127.0.0.1:{sshd.access.port}{repo.path}")
    finally:
        sshd.stop()
    assert (order["git_commit"], order["task"]["secrets"]) == (commit, {"GIT_SSH_KEY": key.read_text()})


def test_a_key_that_a_node_could_not_use_is_refused(tmp_path, monkeypatch):
    make_key(tmp_path / "key", "a passphrase")
    for name, cause in ("key", "has a passphrase"), ("key.pub", "not a private key"), ("absent", "cannot read"):
        monkeypatch.setenv("GIT_SSH_KEY_PATH", str(tmp_path / name))
        with pytest.raises(InvalidInputError, match=cause):
            git.credentials("git@example.com:a/b.git")

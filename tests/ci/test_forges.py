import time
from types import SimpleNamespace

import pytest

from controlplane import outbound
from controlplane.ci import forges
from controlplane.ci.calls import Failed
from controlplane.ci.forges import api
from controlplane.ci.forges.protocol import Status
from skyless.spec.wire.events import Event
from tests.beds.git import Repo, git
from tests.forge import TOKEN, FakeForge

UNKNOWN = "1" * 40
ODD_PATH, ODD_BRANCH = "ci/a b#c?d=%2e&é*.yaml", "fix/#1&a=%2F+é'$(id)"
MANY = {f"many/{number}": str(number) for number in range(300)}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """`second` follows `first` on main. The other branches start from `first`."""
    repo = Repo(tmp_path_factory.mktemp("forges") / "my widgets.git")
    first = repo.commit({"task.yaml": "run: one", "old.py": "kept as it is\n" * 9, ODD_PATH: "odd", "empty": ""})
    side = repo.commit({"old.py": None, "new.py": "kept as it is\n" * 9}, branch=ODD_BRANCH)
    many = repo.commit(MANY, branch="many")
    second = repo.commit({"task.yaml": "run: two", "large": "x" * (2**20 + 1)})
    repo.tag("v1", first, annotated=True)
    with FakeForge(repo) as served:
        served.pull_request(1, side)
        served.pull_request(2, many)
        yield SimpleNamespace(repo=repo, first=first, second=second, side=side, many=many, served=served)


@pytest.fixture
def fake(history, monkeypatch):
    monkeypatch.setattr(outbound, "_private_allowed", True)
    history.served.reset()
    return history.served


@pytest.fixture(params=["github", "gitlab"])
def kind(request):
    return request.param


@pytest.fixture
def forge(kind, fake):
    return connect(kind, fake)


@pytest.fixture(params=["github", "gitlab", "disk"])
def repository(request, fake):
    return forges.on_disk(fake.repo.file_url) if request.param == "disk" else connect(request.param, fake)


def connect(kind, fake, token=TOKEN, project=None):
    return forges.forge(kind, fake.api_url(kind), project or fake.project, token)


def failure(action, *arguments):
    with pytest.raises(Failed) as raised:
        action(*arguments)
    assert TOKEN not in str(raised.value)
    return raised.value


def status(commit, state="running", description="Running", ref=None):
    return Status(commit, "skyless/gpu", state, description, ref)


def push(before, commit):
    return Event(kind="push", before=before, commit=commit)


def pull(number, commit):
    return Event(kind="pull_request", pull_request=number, commit=commit, base_branch="main")


@pytest.mark.parametrize(
    ("url", "kind", "project", "github", "gitlab"),
    [
        ("https://github.com/Acme/Widgets.git", "github", "Acme/Widgets", "https://api.github.com", None),
        ("git@GitHub.com:acme/widgets", "github", "acme/widgets", "https://api.github.com", None),
        ("ssh://git@ssh.github.com:443/a/b.git", "github", "a/b", "https://api.github.com", None),
        ("https://me@gitlab.com/g/sub/n.git/", "gitlab", "g/sub/n", None, "https://gitlab.com/api/v4"),
        ("acme@acme.ghe.com:a/b.git", None, "a/b", "https://api.acme.ghe.com", None),
        ("https://git.example:8443/a/b", None, "a/b", "https://git.example:8443/api/v3", None),
        ("ssh://git@git.example:2222/a/b", None, "a/b", "https://git.example/api/v3", "https://git.example/api/v4"),
        ("http://[::1]:80/b.git", None, None, None, "http://[::1]:80/api/v4"),
        ("https://github.com@git.example/a/../b", None, None, "https://git.example/api/v3", None),
        ("https://github.com.example/a/b", None, "a/b", "https://github.com.example/api/v3", None),
    ],
)
def test_a_url_names_its_forge_and_project(url, kind, project, github, gitlab):
    assert (forges.kind_of(url), forges.project_of(url)) == (kind, project)
    assert github in (None, forges.default_api_url("github", url))
    assert gitlab in (None, forges.default_api_url("gitlab", url))


def test_what_is_no_forges_url_names_no_api():
    for text in ("file:///srv/acme/widgets.git", "/srv/acme/widgets", "", "https://", "https://[/a/b", "a/\0"):
        assert (forges.kind_of(text), forges.project_of(text), forges.default_api_url("github", text)) == (None,) * 3
    assert forges.project_of("Group/sub/name.git") == "Group/sub/name"


def test_a_file_is_read_as_it_was_in_the_commit(repository, history):
    assert repository.read(history.first, "./task.yaml", 8) == b"run: one"
    assert repository.read(history.second, ODD_PATH, 100) == b"odd"
    assert repository.read(history.second, "empty", 100) == b""
    assert len(repository.read(history.second, "large", 2**21)) == 2**20 + 1


def test_what_is_no_file_or_too_large_is_a_final_failure(repository, history):
    causes = {"absent": "has no file", "ci": "has no file", "task.yaml": "over the limit of 7", "large": "the limit"}
    for path, cause in {**causes, **dict.fromkeys(["../../x", "", "a\0"], "not a path inside")}.items():
        met = failure(repository.read, history.second, path, 7)
        assert (met.final, cause in str(met)) == (True, True), met
    assert "whole hash" in str(failure(repository.read, "--output=x", "task.yaml", 7))


def test_a_ref_gives_its_commit(repository, history):
    refs = {"HEAD": history.second, f"refs/heads/{ODD_BRANCH}": history.side, "refs/tags/v1": history.first}
    refs |= {"refs/pull/1/head": history.side, "refs/heads/v1": None, "refs/pull/9/head": None}
    refs |= dict.fromkeys(["refs/heads/main~1", "refs/heads/../../x", "--all", "refs/heads/a\0\n"])

    assert {ref: repository.head(ref) for ref in refs} == refs


def test_a_push_changes_all_that_differs_even_if_it_was_forced(repository, history):
    assert repository.changed(push(history.first, history.side)) == {"old.py", "new.py"}
    assert repository.changed(push(history.second, history.first)) == {"task.yaml", "large"}
    assert repository.changed(push(history.second, history.side)) == {"old.py", "new.py", "task.yaml", "large"}


def test_a_pull_request_changes_only_what_its_own_commits_do(repository, history):
    assert repository.changed(pull(1, history.side)) == {"old.py", "new.py"}
    assert repository.changed(pull(2, history.many)) == set(MANY)


def test_changes_are_unknown_with_nothing_to_compare(repository, history):
    events = [push(None, history.first), push(history.first, None), push(UNKNOWN, history.first), pull(9, UNKNOWN)]

    assert [repository.changed(event) for event in events] == [None] * 4


def test_changes_are_unknown_if_there_are_too_many(forge, fake, history, monkeypatch):
    monkeypatch.setattr(api, "MAX_PAGES", 2)
    assert forge.changed(pull(2, history.many)) is None

    fake.most_diffs = 150
    assert [forge.changed(event) for event in (push(history.first, history.many), pull(2, history.many))] == [None] * 2

    monkeypatch.setattr(api, "MAX_ANSWER_BYTES", 20)
    assert forge.changed(push(history.first, history.side)) is None


def test_gitlabs_diff_of_another_commit_is_not_used(fake, history):
    assert connect("gitlab", fake).changed(pull(1, history.second)) is None


def test_each_state_is_posted_in_the_forges_word(forge, kind, fake, history):
    for state in ("waiting", "running", "succeeded", "failed", "cancelled", "broken"):
        forge.post(status(history.first, state, ref="refs/tags/v1"))

    words = {
        "github": "pending pending success failure error error",
        "gitlab": "pending running success failed canceled failed",
    }
    assert fake.states(history.first) == words[kind].split()
    assert fake.statuses(history.first)[0][1:] == ("skyless/gpu", "Running", "v1" if kind == "gitlab" else None)


def test_a_description_is_made_to_fit(forge, fake, history):
    forge.post(status(history.first, description="Cost €3 🚀\n\udc80\0" + "x" * 200))

    assert [each.description for each in fake.statuses(history.first)] == ["Cost €3 ".ljust(139, "x") + "…"]


def test_a_state_that_gitlab_has_reached_or_passed_is_no_failure(fake, history):
    for state in ("waiting", "waiting", "running", "running", "waiting", "succeeded"):
        connect("gitlab", fake).post(status(history.first, state, ref="main"))

    assert fake.states(history.first) == ["pending", "running", "success"]


def test_a_commit_that_the_forge_does_not_know_yet_is_tried_again(forge):
    failures = [failure(forge.post, status(UNKNOWN)), failure(forge.read, UNKNOWN, "task.yaml", 100)]

    assert [(met.final, "does not know commit 111111111111" in str(met)) for met in failures] == [(False, True)] * 2


@pytest.mark.parametrize(
    ("code", "body", "headers", "final", "seconds", "said"),
    [
        (502, b"<html>\xff", {}, False, 0, "answered 502"),
        (503, b"", {"Retry-After": "7"}, False, 7, "answered 503"),
        (409, {"message": "Another update is in progress"}, {}, False, 0, "Another update"),
        (429, b"", {}, False, 60, "answered 429"),
        (403, b"", {"Retry-After": "90"}, False, 90, "answered 403"),
        (403, {"message": "A secondary rate limit"}, {"X-RateLimit-Reset": "9999999999"}, False, 60, "rate limit"),
        (301, b"", {"Location": "/elsewhere"}, True, 0, "renamed or moved"),
        (400, {"message": {"name": [f"{TOKEN}\nis invalid"]}}, {}, True, 0, "is invalid"),
    ],
)
def test_a_refusal_says_whether_and_when_to_try_again(forge, fake, history, code, body, headers, final, seconds, said):
    fake.fail(1, code, body, headers)

    met = failure(forge.post, status(history.first))

    assert (met.final, met.retry_after, said in str(met), len(fake.requests)) == (final, seconds, True, 1)


def test_a_spent_quota_is_waited_out(fake):
    fake.fail(1, 403, b"", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 1000)})

    met = failure(connect("github", fake).head, "HEAD")

    assert not met.final
    assert 900 < met.retry_after <= 1000


def test_a_forge_that_is_down_is_not_taken_to_lack_anything(forge, fake, history):
    fake.down = True
    calls = [(forge.head, "HEAD"), (forge.read, history.first, "a", 9), (forge.changed, pull(1, history.side))]

    assert [failure(*call).final for call in calls] == [False] * 3


def test_a_wrong_token_or_name_is_final_and_comes_with_advice(kind, fake, history):
    fake.read_only = True
    failures = {
        "wrong, expired or revoked": failure(connect(kind, fake, "wrong").head, "HEAD"),
        "not ASCII": failure(connect(kind, fake, f"{TOKEN}\né").head, "HEAD"),
        "A private one takes a token": failure(connect(kind, fake, None).read, history.first, "task.yaml", 100),
        "no status without a token": failure(connect(kind, fake, None).post, status(history.first)),
        "repository's name": failure(connect(kind, fake, project="acme/../x?").post, status(history.first)),
        "scope": failure(connect(kind, fake, f"{TOKEN}\n").post, status(history.first)),
    }

    assert [advice for advice, met in failures.items() if not (met.final and advice in str(met))] == []
    assert not any("/../" in request.target for request in fake.requests)


def test_a_public_repository_is_read_without_a_token(kind, fake, history):
    fake.private = False

    assert connect(kind, fake, None).read(history.first, "task.yaml", 100) == b"run: one"


def test_a_page_that_is_not_the_api_is_named_as_that(forge, fake, history):
    fake.fail(2, 200, b"<html>Sign in</html>")

    assert "Check the API's URL" in str(failure(forge.head, "HEAD"))
    assert "Check the API's URL" in str(failure(forge.post, status(history.first)))


def test_a_checkout_is_read_from_its_commits_and_no_folder_in_it_passes_for_it(history, tmp_path):
    git(tmp_path, "clone", "--quiet", "--shared", "--template=", str(history.repo.path), "my work")
    (tmp_path / "my work" / "task.yaml").write_text("not committed")

    checkout = forges.on_disk(f"file://{tmp_path}/my%20work/")
    assert checkout.read(history.second, "task.yaml", 100) == b"run: two"
    assert "has no commit" in str(failure(checkout.read, UNKNOWN, "task.yaml", 100))
    for url in (f"file://{tmp_path}/my work/ci", f"file://{tmp_path}/absent%00", "file://relative"):
        met = failure(forges.on_disk(url).head, "HEAD")
        assert (met.final, "is not a git repository" in str(met)) == (True, True)

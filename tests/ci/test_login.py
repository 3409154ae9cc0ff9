"""Trust rules, the exchange of ID tokens, and the client that does it unasked. Every issuer here is on loopback."""

import base64
import hmac
import json
import secrets
import threading
import time
from types import SimpleNamespace

import jwt
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from controlplane import outbound
from controlplane.jobs import orders as job_orders
from controlplane.teams import issuers, tokens
from skyless.commands.main import program
from skyless.sdk import ci_login, client
from skyless.sdk.api import api_info
from skyless.sdk.jobs.recall import RecallableLaunch
from skyless.spec.errors import AuthenticationError, InvalidInputError
from skyless.spec.wire.job_orders import LaunchJobs
from skyless.spec.wire.jobs import ManagedJobView
from tests import fake_issuer
from tests.fake_issuer import REPO_ID
from tests.harness import until
from tests.plane import Hold
from tests.sdk import fake_api

DISCOVERY = "/.well-known/openid-configuration"


class Trust:
    """An issuer, and rules that name it."""

    def __init__(self, plane, issuer):
        self.plane, self.issuer, self.name = plane, issuer, f"r{secrets.token_hex(4)}"

    def create(self, status=200, token=None, **changes):
        terms = {"source": "github", "repo_id": REPO_ID, "refs": ["main"], "audience": self.plane.url}
        body = {"name": self.name, "issuer": self.issuer.url} | terms | changes
        return self.plane.call("POST", "/trust/rules", body, status=status, token=token)

    def delete(self, **options):
        return self.plane.call("POST", f"/trust/rules/{self.name}/delete", **options)

    def exchange(self, id_token, status=200):
        answer = self.plane.http.post(f"{self.plane.url}/v1/trust/exchange", json={"id_token": id_token})
        assert answer.status_code == status, answer.text
        return answer.json()

    def log_in(self, status=200, **changes):
        return self.exchange(self.issuer.mint(self.plane.url, **changes), status)


@pytest.fixture(scope="module")
def server():
    with fake_api.serving() as server:
        yield server


@pytest.fixture
def trust(plane, server):
    return Trust(plane, fake_issuer.Issuer(server))


@pytest.fixture
def in_ci(plane, monkeypatch, tmp_path):
    """Gives this process the endpoint, no token, and the variables that it is called with."""
    offers = ("SKYLESS_ID_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
    for name in ("SKYLESS_TOKEN", "SKYLESS_AUDIENCE", "GITHUB_ACTIONS", "GITLAB_CI", *offers):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(ci_login, "_held", {})

    def enter(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    enter(HOME=str(tmp_path), SKYLESS_HOME=str(tmp_path / "home"), SKYLESS_ENDPOINT=plane.url)
    return enter


def encoded(part):
    return base64.urlsafe_b64encode(part if isinstance(part, bytes) else json.dumps(part).encode()).decode().rstrip("=")


@pytest.mark.parametrize("source", ["github", "gitlab"])
def test_an_id_token_buys_a_token_that_ends_with_its_rule(plane, trust, source):
    assert trust.create(source=source) == trust.create(source=source)
    granted = trust.log_in(source=source)
    assert plane.call("GET", "/info", token=granted["token"])["user"] == granted["user"] == f"ci--{trust.name}"

    assert (trust.delete(), trust.delete()) == ({"deleted": True}, {"deleted": False})
    assert "no trust rule names the issuer" in trust.log_in(401, source=source)["message"]
    trust.create(source=source)
    assert "has been deleted" in plane.call("GET", "/info", token=granted["token"], status=401)["message"]


def test_a_token_expires_and_cannot_be_altered(plane, trust, monkeypatch):
    trust.create()
    prefix, facts, signature = trust.log_in()["token"].split(".")
    *whose, ends_at = json.loads(base64.urlsafe_b64decode(facts + "=="))
    assert ends_at == pytest.approx(plane.now() + 3600, abs=60)
    for token in (f"{prefix}.{encoded([*whose, ends_at + 1])}.{signature}", f"{prefix}.{facts}", f"{prefix}.é."):
        assert "does not know" in plane.call("GET", "/info", token=token, status=401)["message"]
    monkeypatch.setattr(tokens, "TEMPORARY_SECONDS", 0)
    assert "expired" in plane.call("GET", "/info", token=trust.log_in()["token"], status=401)["message"]


def test_a_ci_job_makes_no_lasting_power_and_no_person_gets_its_name(plane, trust):
    trust.create()
    granted = trust.log_in()
    token = granted["token"]
    assert tokens.authenticate(token).temporary
    trust.create(name="more", token=token, status=403)
    trust.delete(token=token, status=403)
    for path in ("/trust/rules", "/credentials"):
        plane.call("GET", path, token=token, status=403)
    assert "outlast" in plane.call("POST", "/ssh-keys", {"public_key": "x"}, token=token, status=403)["message"]
    with pytest.raises(InvalidInputError, match="kept for CI"):
        tokens.grant(tokens.new_token(), tokens.Caller(granted["user"], "default", "user"))


def test_a_rule_belongs_to_its_workspace_and_the_oldest_counts(plane, trust):
    tokens.grant(admin := tokens.new_token(), tokens.Caller("ada", trust.name, tokens.ADMIN))
    trust.create(name="older", token=admin)
    trust.create(refs=["*"])
    assert [rule["name"] for rule in plane.call("GET", "/trust/rules", token=admin)["items"]] == ["older"]
    assert trust.delete(token=admin) == {"deleted": False}
    assert plane.call("GET", "/info", token=trust.log_in()["token"])["workspace"] == trust.name


def test_bad_rules_are_refused_by_cause(trust):
    trust.create()
    assert "other terms" in trust.create(refs=["dev"], status=409)["message"]
    for changes, cause in [
        ({"name": "A#b"}, "rule's name"),
        ({"repo_id": "acme/models"}, "repo_id"),
        ({"refs": []}, "refs"),
        ({"refs": ["a b"]}, "not a ref"),
        ({"audience": "/"}, "audience"),
        ({"issuer": ""}, "https URL"),
        ({"issuer": f"{trust.issuer.url}?x"}, "query"),
        ({"allow_events": ["*"]}, "not an event"),
    ]:
        assert cause in trust.create(status=400, **changes)["message"]


def test_forged_and_malformed_id_tokens_are_refused(plane, trust):
    trust.create()
    claims = trust.issuer.claims(plane.url)
    public = fake_issuer.private_key().public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    confused = f"{encoded({'alg': 'HS256', 'kid': 'first'})}.{encoded(claims)}"
    header, _, signature = trust.issuer.mint(plane.url, repository_id="1").split(".")
    for id_token, cause in [
        (f"{encoded({'alg': 'none', 'kid': 'first'})}.{encoded(claims)}.", "must be signed"),
        (f"{confused}.{encoded(hmac.digest(public, confused.encode(), 'sha256'))}", "must be signed"),
        (f"{encoded({'alg': ['RS256']})}.{encoded(claims)}.", "must be signed"),
        (f"{header}.{encoded(claims)}.{signature}", "its signature"),
        (f"{header}.{encoded(claims)}.", "its signature"),
        (jwt.encode(claims, ec.generate_private_key(ec.SECP256R1()), "ES256", {"kid": "first"}), "its signature"),
        (f"{header}.{encoded(claims | {'iss': [1]})}.{signature}", "name its issuer"),
        (f"{header}.{encoded(claims | {'iss': chr(0xD800)})}.{signature}", "its signature"),
        (f"{header}.{encoded(b'[' * 20_000)}.{signature}", "not a JSON Web Token"),
        ("é.é.é", "not a JSON Web Token"),
        ("x" * 40_000, "32000"),
        (None, "must hold"),
    ]:
        assert cause in trust.exchange(id_token, 401)["message"]
    assert "must hold" in plane.call("POST", "/trust/exchange", {"token": "x"}, status=401)["message"]


def test_authentic_id_tokens_are_refused_with_their_own_facts_and_none_of_the_rule(plane, trust):
    trust.create(refs=["main", "unannounced/*"])
    for changes, cause in [
        ({"exp": int(time.time()) - 1}, "expired"),
        ({"exp": int(time.time()) - 600}, "expired"),
        ({"nbf": int(time.time()) + 600}, "not valid yet"),
        *(({claim: None}, f"no {claim} claim") for claim in ("exp", "iat", "aud", "ref", "event_name")),
        ({"aud": "https://another.example"}, "https://another.example"),
        ({"aud": f"{plane.url}0"}, f"{plane.url}0"),
        ({"repository_id": f"{REPO_ID}1"}, f"{REPO_ID}1"),
        ({"repository_id": None}, "neither"),
        ({"ref": "refs/heads/main2"}, "refs/heads/main2"),
        ({"ref": "refs/tags/main"}, "refs/tags/main"),
        ({"ref": "refs/pull/7/merge", "event_name": "pull_request"}, "refs/pull/7/merge"),
        *(({"event_name": event}, "--allow-event") for event in ("pull_request_target", "workflow_run", "novelty")),
        ({"source": "gitlab"}, "No trust rule accepts"),
    ]:
        message = trust.log_in(401, **changes)["message"]
        assert cause in message
        assert trust.name not in message
        assert "unannounced" not in message


def test_a_rule_may_take_patterns_and_more_events(plane, trust):
    trust.create(refs=["release/*", "refs/tags/v*"], allow_events=["workflow_run"])
    for changes in [
        {"ref": "refs/heads/release/2/fix", "event_name": "workflow_run"},
        {"ref": "refs/tags/v1", "aud": ["other", f"{plane.url}/"], "sub": "anything", "repository": "re/named"},
    ]:
        assert trust.log_in(**changes)["user"] == f"ci--{trust.name}"


def test_gitlab_tags_and_forks_do_not_pass_for_the_branch(trust):
    trust.create(source="gitlab", allow_events=["merge_request_event"])
    merge_request = {"pipeline_source": "merge_request_event"}
    assert trust.log_in(source="gitlab", **merge_request)["token"]
    assert trust.log_in(source="gitlab", job_project_id=None)["token"]
    for changes, cause in [
        ({"ref_type": "tag"}, "refs/tags/main"),
        ({"ref": "refs/heads/main"}, "refs/heads/refs/heads/main"),
        ({"pipeline_source": "parent_pipeline"}, "--allow-event"),
        (merge_request | {"project_id": "99"}, "fork"),
        (merge_request | {"job_project_id": "99"}, "fork"),
        (merge_request | {"job_project_id": None}, "18.4"),
    ]:
        assert cause in trust.log_in(401, source="gitlab", **changes)["message"]


def test_an_issuer_that_no_rule_names_is_not_called(plane, trust, server):
    trust.create()
    stranger = fake_issuer.Issuer(server)
    assert stranger.url in trust.exchange(stranger.mint(plane.url), 401)["message"]
    assert stranger.calls_to(DISCOVERY) == []


def test_keys_are_kept_and_unknown_ones_are_asked_for_sparingly(trust, monkeypatch):
    monkeypatch.setattr(issuers, "SECONDS_BETWEEN_FETCHES", 300)
    trust.create()
    trust.log_in()
    trust.issuer.publish("second")
    for _ in range(3):
        trust.log_in(401, key_id="second")
    monkeypatch.setattr(issuers, "SECONDS_BETWEEN_FETCHES", 0)
    trust.log_in()
    assert len(trust.issuer.calls_to("/keys")) == 1

    trust.log_in(key_id="second")
    trust.log_in(401, key_id="first")


def test_known_keys_outlast_an_outage_for_a_while(trust, monkeypatch):
    trust.create()
    trust.log_in()
    trust.issuer.on(DISCOVERY, fake_api.HANG_UP)
    monkeypatch.setattr(issuers, "SECONDS_BETWEEN_FETCHES", 0)
    monkeypatch.setattr(issuers, "FRESH_SECONDS", 0)
    trust.log_in()
    monkeypatch.setattr(issuers, "STALE_SECONDS", 0)
    assert "did not answer" in trust.log_in(503)["message"]


def test_an_issuer_that_is_down_or_wrong_gives_503(trust, monkeypatch):
    monkeypatch.setattr(issuers, "SECONDS_BETWEEN_FETCHES", 0)
    trust.create()
    for path, answer, cause in [
        ("/keys", {"keys": [1, {"kid": []}]}, "no signing key"),
        ("/keys", b"<html>", "not a JSON object"),
        (DISCOVERY, {"issuer": trust.issuer.url}, "jwks_uri"),
        (DISCOVERY, {"issuer": "other", "jwks_uri": f"{trust.issuer.url}/keys"}, "another issuer"),
        (DISCOVERY, (502, {}), "HTTP 502"),
    ]:
        trust.issuer.on(path, answer)
        assert cause in trust.log_in(503)["message"]

    hold = Hold()
    trust.issuer.on(DISCOVERY, lambda call: hold() or {})
    monkeypatch.setattr(issuers, "WAIT_SECONDS", 0.05)
    assert "too long" in trust.log_in(503)["message"]
    hold.let_go()


def test_a_hosted_control_plane_calls_no_private_issuer(trust, monkeypatch):
    trust.create()
    monkeypatch.setattr(outbound, "_private_allowed", False)
    assert "private" in trust.create(issuer=trust.issuer.url.replace("http:", "https:"), status=400)["message"]
    trust.log_in(503)
    assert trust.issuer.calls_to(DISCOVERY) == []


def test_the_commands_create_list_and_delete_a_rule(plane, trust, in_ci):
    def run(*args, code=0):
        done = CliRunner().invoke(program, ["trust", *args])
        assert done.exit_code == code, done.output
        return done

    in_ci(SKYLESS_TOKEN=plane.token)
    create = ["create", trust.name, "--source", "github", "--issuer", trust.issuer.url, "--ref", "main", "--repo-id"]
    assert "gh api" in run(*create, "acme/models", code=2).stderr
    made = run(*create, str(REPO_ID), "-o", "json")
    assert (json.loads(made.stdout)["audience"], json.loads(made.stdout)["refs"]) == (plane.url, ["refs/heads/main"])
    assert "id-token: write" in made.stderr
    assert trust.issuer.url in run("list").stdout
    assert json.loads(run("delete", trust.name, "-y", "-o", "json").stdout) == {"name": trust.name, "deleted": True}
    assert trust.name not in [rule["name"] for rule in json.loads(run("list", "-o", "json").stdout)]


@pytest.mark.parametrize(
    ("variables", "advice"),
    [({"GITHUB_ACTIONS": "true"}, "id-token: write"), ({"GITLAB_CI": "true"}, "id_tokens:"), ({}, "api login")],
)
def test_a_job_with_no_id_token_is_told_how_to_get_one(in_ci, variables, advice):
    in_ci(**variables)
    with pytest.raises(AuthenticationError, match=advice):
        api_info()


def test_the_client_bears_githubs_faults_and_reports_its_refusals(trust, in_ci):
    trust.create(audience="ours")
    in_ci(**trust.issuer.github_env() | {"ACTIONS_ID_TOKEN_REQUEST_TOKEN": "wrong"}, SKYLESS_AUDIENCE="ours")
    with pytest.raises(AuthenticationError, match=r"HTTP 401.*id-token: write"):
        api_info()
    trust.issuer.on("/token", (503, {}), lambda call: {"value": trust.issuer.mint(call.query["audience"])})
    assert api_info().user == f"ci--{trust.name}"


def test_a_long_wait_renews_its_token_and_writes_none_to_disk(trust, in_ci, monkeypatch, tmp_path):
    def fetches_by(minute):
        monkeypatch.setattr(ci_login, "time", SimpleNamespace(monotonic=lambda: minute * 60))
        assert api_info().user == f"ci--{trust.name}"
        return len(trust.issuer.calls_to("/token"))

    trust.create()
    in_ci(**trust.issuer.github_env())
    assert [fetches_by(minute) for minute in (0, 29, 31, 600)] == [1, 1, 2, 3]
    trust.delete()
    trust.create()
    assert fetches_by(601) == 4

    trust.issuer.on("/token", (403, {}))
    assert [fetches_by(minute) for minute in (640, 640.5, 642)] == [5, 5, 6]
    with pytest.raises(AuthenticationError, match="HTTP 403"):
        fetches_by(662)
    assert list(tmp_path.iterdir()) == []


def test_a_sweep_that_is_still_being_made_is_recalled(plane, trust, in_ci, rig, monkeypatch):
    def jobs():
        return {job.job_id: job for job in client.pages(ManagedJobView, "jobs")}

    trust.create(source="gitlab")
    in_ci(SKYLESS_ID_TOKEN=trust.issuer.mint(plane.url, "gitlab"))
    recalled = threading.Event()
    monkeypatch.setattr(job_orders, "JOBS_PER_COMMIT", 2)
    monkeypatch.setitem(
        job_orders.IN_BATCHES, "jobs.launch", lambda *args: recalled.wait(60) and job_orders._create_some(*args)
    )
    launch = RecallableLaunch()
    launch.send(LaunchJobs(tasks=[{"task": rig.task()}], num_jobs=50))

    cancelled = launch.recall()
    recalled.set()

    until(lambda: all(job.released for job in jobs().values()))
    assert len(cancelled) == 2
    assert {job.job_id: job.status for job in jobs().values()} == dict.fromkeys(cancelled, "CANCELLED")

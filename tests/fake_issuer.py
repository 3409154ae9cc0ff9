"""An OpenID Connect issuer on loopback, which mints ID tokens as GitHub Actions and GitLab CI do."""

import secrets
import time
from contextlib import contextmanager
from functools import cache

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.sdk import fake_api

REPO_ID = 4711
REQUEST_TOKEN = "request-token-5c1e"
CLAIMS = {
    "github": {
        "sub": "repo:acme/models:ref:refs/heads/main",
        "repository": "acme/models",
        "repository_id": str(REPO_ID),
        "ref": "refs/heads/main",
        "ref_type": "branch",
        "event_name": "push",
        "run_id": "900",
    },
    "gitlab": {
        "sub": "project_path:acme/models:ref_type:branch:ref:main",
        "project_path": "acme/models",
        "project_id": str(REPO_ID),
        "job_project_id": str(REPO_ID),
        "ref": "main",
        "ref_type": "branch",
        "pipeline_source": "push",
        "job_id": "900",
    },
}


@cache
def private_key():
    return rsa.generate_private_key(65537, 2048)


class Issuer:
    """Each has a path of its own on the server, so nothing that is known of one applies to another."""

    def __init__(self, server):
        self.server, self._path = server, f"/{secrets.token_hex(4)}"
        self.url = server.url + self._path
        self.on("/.well-known/openid-configuration", {"issuer": self.url, "jwks_uri": f"{self.url}/keys"})
        self.on("/token", self._answer_runner)
        self.publish("first")

    def on(self, path, *answers):
        self.server.on(self._path + path, *answers)

    def calls_to(self, path):
        return self.server.calls_to(self._path + path)

    def publish(self, *key_ids):
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(private_key().public_key(), as_dict=True)
        self.on("/keys", {"keys": [jwk | {"kid": each, "use": "sig", "alg": "RS256"} for each in key_ids]})

    def claims(self, audience, source="github", **changes):
        """A change to None leaves the claim out."""
        now = int(time.time())
        standard = {"iss": self.url, "aud": audience, "iat": now, "nbf": now - 5, "exp": now + 300}
        claims = standard | {"jti": secrets.token_hex(8)} | CLAIMS[source] | changes
        return {name: value for name, value in claims.items() if value is not None}

    def mint(self, audience, source="github", key_id="first", **changes):
        return jwt.encode(self.claims(audience, source, **changes), private_key(), "RS256", {"kid": key_id})

    def github_env(self):
        """What a job with `id-token: write` is given."""
        return {
            "GITHUB_ACTIONS": "true",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.url}/token?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": REQUEST_TOKEN,
        }

    def _answer_runner(self, call):
        if (call.headers["Authorization"], call.query.get("api-version")) != (f"Bearer {REQUEST_TOKEN}", "2.0"):
            return 401, {"message": "Bad credentials"}
        return {"value": self.mint(call.query.get("audience", "https://github.com/acme"))}


@contextmanager
def serving():
    with fake_api.serving() as server:
        yield Issuer(server)

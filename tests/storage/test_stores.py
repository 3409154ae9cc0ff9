"""Each store's addresses, credentials and calls."""

import base64
import hashlib
import json
import time
from contextlib import closing
from types import SimpleNamespace

import jwt
import pytest
import requests

from controlplane.providers.stores import credentials
from controlplane.providers.stores.opening import open_address
from controlplane.providers.stores.protocol import Missing, Refused
from controlplane.storage import granting
from skyless.spec.stores import Address, StoreSettings, parse_address
from skyless.spec.task import TaskSpec
from skyless.spec.task_buckets import bucket_faults
from skyless.spec.wire.uploads import CHUNK_BYTES
from tests.fake_gcp import user_key
from tests.storage.fake_s3 import KEY, SECRET
from tests.storage.fake_stores import FakeAzure, FakeGcs, FakeHub

PROFILE = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"


def opened(source, **settings):
    address = parse_address(source) if isinstance(source, str) else source
    return open_address(address, StoreSettings(**settings), admin=True, read_only=False)


def grant(source, read_only=True, identity=False, **settings):
    return granting.grant(opened(source, **settings), read_only=read_only, has_identity=identity, has_own_keys=False)


def write(home, files):
    for path, text in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)


@pytest.fixture
def gcs(user_home, monkeypatch):
    with closing(FakeGcs()) as fake:
        write(user_home, {"key.json": json.dumps(user_key())})
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(user_home / "key.json"))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "research")
        monkeypatch.setenv("CLOUDSDK_AUTH_TOKEN_HOST", f"{fake.url}/token")
        yield fake


@pytest.fixture
def azure(monkeypatch):
    with closing(FakeAzure()) as fake:
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", fake.connection_string())
        yield fake


@pytest.mark.parametrize(
    ("mount", "fault"),
    [
        ({"source": "ftp://host/a"}, "no known store"),
        ({"source": "s3://a*/"}, "cannot be a bucket's name"),
        ({"source": "s3://a/../b", "mode": "COPY"}, '".."'),
        ({"source": "cos://bucket"}, "cos://REGION/BUCKET"),
        ({"source": "hf://datasets/me"}, "hf://OWNER/MODEL"),
        ({"source": "https://me:word@host/a", "mode": "COPY"}, "password"),
        ({"source": "https://[/a", "mode": "COPY"}, "well-formed"),
        ({"source": "https://host/a"}, "needs mode: COPY"),
        ({"source": "s3://abc", "store": "gcs"}, "its source is not there"),
        ({"name": "../up"}, "cannot be a bucket's name"),
        ({"name": "abc", "source": ["s3://a", "b"]}, "must be local paths"),
        ({"source": "./data"}, "needs a name"),
    ],
)
def test_a_wrong_bucket_is_explained(mount, fault):
    [said] = bucket_faults(TaskSpec(storage_mounts={"/d": mount}))
    assert fault in said


@pytest.mark.parametrize("store", ["s3", "untagged", "gcs", "azure", "folder"])
def test_a_bucket_is_made_marked_filled_and_removed(store, request, user_home):
    name, settings = f"kept-{store}", {}
    if store in ("s3", "untagged"):
        fake = request.getfixturevalue("s3")
        fake.intercept = lambda call: (
            (501, "NotImplemented") if store == "untagged" and "?tagging" in call.path else None
        )
        address, contents = Address("s3", name), lambda: fake.contents(name)
    elif store == "folder":
        address, root = Address(store, name), user_home / "storage" / name / "files"
        contents = lambda: {str(at.relative_to(root)): at.read_bytes() for at in root.rglob("*") if at.is_file()}  # noqa: E731
    else:
        fake = request.getfixturevalue(store)
        address = Address(store, name, account=FakeAzure.ACCOUNT if store == "azure" else None)
        settings, contents = {"endpoint": fake.url} if store == "gcs" else {}, lambda: fake.buckets[name]
    bucket, first = opened(address, **settings).lent, bytes(CHUNK_BYTES)

    with pytest.raises(Missing):
        bucket.check()
    proof = bucket.create("1a2b")
    bucket.put("a b/é?#.txt", b"small", 0o644)
    upload = bucket.begin_parts("large")
    last = bucket.put_part("large", upload, 2, b"end")
    bucket.join_parts("large", upload, [bucket.put_part("large", upload, 1, first), last], 0o644)
    assert contents() == {"a b/é?#.txt": b"small", "large": first + b"end"}
    assert bucket.create("another") is None
    assert bucket.proof() == proof is not None

    assert any(bucket.remove_some() for _ in range(3))
    with pytest.raises(Missing):
        bucket.check()


def test_a_gcs_token_is_narrowed_to_the_path_and_a_nodes_own_identity_comes_first(gcs, monkeypatch):
    gcs.buckets["data"] = {'a"b/c': b""}
    narrowed = grant('gs://data/a"b', endpoint=gcs.url)
    assert narrowed.credentials == {"access_token": "narrowed"}
    assert time.time() < narrowed.expires_at <= time.time() + 3600
    [rule] = gcs.exchanges
    assert rule["availableResource"] == "//storage.googleapis.com/projects/_/buckets/data"
    assert rule["availablePermissions"] == ["inRole:roles/storage.objectViewer"]
    assert r'startsWith("projects/_/buckets/data/objects/a\"b/")' in rule["availabilityCondition"]["expression"]
    with pytest.raises(Missing):
        grant("gs://data/a", endpoint=gcs.url)

    monkeypatch.setattr("controlplane.providers.stores.gcs.ENDPOINT", gcs.url)
    monkeypatch.setattr("controlplane.providers.stores.gcs.STS", gcs.url)
    assert grant("gs://data", identity=True).model_dump(exclude_defaults=True) == {
        "kind": "gcs",
        "path": "data",
        "identity": True,
    }
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    with pytest.raises(Refused, match="gcloud auth application-default login"):
        grant("gs://data")


def test_an_azure_signature_opens_one_container_and_no_error_shows_one(azure, monkeypatch):
    azure.buckets |= {"data": {"a": b""}, "other": {}}
    source = f"https://{azure.ACCOUNT}.blob.core.windows.net/data/a"
    given = grant(source)

    def status(method, path):
        return requests.request(method, f"{given.endpoint}/{path}&{given.credentials['sas_token']}").status_code

    assert (given.account, given.path) == (azure.ACCOUNT, "data/a")
    assert [status("GET", "data?comp=list"), status("PUT", "data/b?"), status("GET", "other?comp=list")] == [
        200,
        403,
        403,
    ]
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azure.connection_string("d3Jvbmc="))
    with pytest.raises(Refused, match="AuthenticationFailed") as refused:
        grant(source)
    assert "sig=" not in str(refused.value)


@pytest.mark.parametrize(
    ("source", "files", "endpoint"),
    [
        (
            "r2://b",
            {".cloudflare/r2.credentials": f"[r2]\n{PROFILE}", ".cloudflare/accountid": "abc\n"},
            "https://abc.r2.cloudflarestorage.com",
        ),
        (
            "nebius://b",
            {".aws/credentials": f"[nebius]\n{PROFILE}", ".aws/config": "[profile nebius]\nregion = us-central1"},
            "https://storage.us-central1.nebius.cloud",
        ),
        ("cw://b", {".coreweave/cw.credentials": f"[cw]\n{PROFILE}"}, "https://cwobject.com"),
        (
            "oci://b",
            {".oci/s3.credentials": f"[oci]\n{PROFILE}", ".oci/s3.config": "[oci]\nendpoint_url = https://o.test"},
            "https://o.test",
        ),
        (
            "vastdata://b",
            {".vastdata/vastdata.credentials": f"[vastdata]\n{PROFILE}endpoint_url = https://v.test"},
            "https://v.test",
        ),
        (
            "cos://eu-de/b",
            {".ibm/credentials.yaml": f"access_key_id: {KEY}\nsecret_access_key: {SECRET}"},
            "https://s3.eu-de.cloud-object-storage.appdomain.cloud",
        ),
    ],
)
def test_keys_are_found_where_skypilots_users_keep_them(source, files, endpoint, user_home, monkeypatch):
    monkeypatch.delenv("AWS_CONFIG_FILE")
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    write(user_home, files)
    found = opened(source).lent.keys()  # which calls nothing
    assert (found.endpoint, found.path, found.credentials["secret_access_key"]) == (endpoint, "b", SECRET)
    assert found.virtual_hosted == source.startswith("cw:")

    document, lines = credentials.gather(SimpleNamespace(), parse_address(source).store, {"shared": "team-*"})
    assert SECRET in json.dumps(document)
    assert (SECRET in str(lines), "team-*" in str(lines)) == (False, True)


def test_r2_credentials_are_signed_for_one_path(s3, user_home):
    write(user_home, {".cloudflare/r2.credentials": f"[r2]\n{PROFILE}".replace(SECRET, secret := "s" * 64)})
    bucket = s3.bucket(**{"in/a": b""})
    keys = grant(f"r2://{bucket}/in", endpoint=s3.url).credentials
    token = base64.b64decode(keys["session_token"]).decode().removeprefix("jwt/")
    claims = jwt.decode(token, secret, ["HS256"], audience=s3.url.removeprefix("http://"), issuer=KEY)
    assert (claims["bucket"], claims["scope"], claims["paths"]["prefixPaths"]) == (bucket, "object-read-only", ["in/"])
    assert keys["secret_access_key"] == hashlib.sha256(token.encode()).hexdigest()


def test_a_login_that_is_temporary_needs_a_role_and_a_public_bucket_needs_nothing(s3, monkeypatch):
    source, role = f"s3://{(bucket := s3.bucket())}", "arn:aws:iam::123456789012:role/data"
    s3.intercept = lambda call: (400, "ValidationError") if call.form.get("DurationSeconds") == "43200" else None
    assert grant(source, role_arn=role).credentials["session_token"]
    assert [call["DurationSeconds"] for call in s3.sts_calls()] == ["43200", "3600"]
    monkeypatch.setenv("AWS_SESSION_TOKEN", "from-sso")
    with pytest.raises(Refused, match=r"storage\.s3\.role_arn"):
        grant(source)

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(Refused, match="aws configure"):
        grant(source)
    s3.public.add(bucket)
    assert (grant(source).credentials, grant(source).endpoint) == ({}, s3.url)


def test_a_hub_token_stays_home_unless_it_is_needed_and_allowed(user_home, monkeypatch):
    with closing(FakeHub()) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        write(user_home, {".cache/huggingface/token": "hf_mine\n"})
        assert grant("hf://me/open@v1/a").model_dump(exclude_defaults=True) == {
            "kind": "hf",
            "path": "me/open@v1/a",
            "endpoint": hub.url,
        }
        with pytest.raises(Refused, match="--secret HF_TOKEN"):
            grant("hf://datasets/me/gated")
        assert grant("hf://datasets/me/gated", send_keys=True).credentials == {"token": "hf_mine"}
        with pytest.raises(Missing):
            grant("hf://me/absent")

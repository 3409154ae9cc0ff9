"""Google Cloud Storage, by its JSON API, and by its XML one for uploads in parts."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC
from functools import cached_property
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import escape

import requests

from controlplane.providers import stored
from controlplane.providers.gcp import credentials
from controlplane.providers.gcp.login import Login
from controlplane.providers.protocol import NotAllowed
from controlplane.providers.stores.http_calls import call, json_of
from controlplane.providers.stores.protocol import MARK, Missing, Refused, Unreachable
from skyless.spec.stores import Address, StoreSettings
from skyless.spec.wire.buckets import Grant

ENDPOINT = "https://storage.googleapis.com"
STS = "https://sts.googleapis.com"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"


def find_login(address: Address, settings: StoreSettings) -> stored.Document | None:
    try:
        source = credentials.find()
    except credentials.Absent:
        return None
    return {"key": source.key, "projects": list(source.projects), "token_uri": source.token_uri}


def open_bucket(address: Address, settings: StoreSettings, login: stored.Document | None) -> "GcsBucket":
    return GcsBucket(address, settings, login or {})


class GcsBucket:
    def __init__(self, address: Address, settings: StoreSettings, login: stored.Document) -> None:
        self._address, self._settings, self._login = address, settings, login
        self._root = settings.endpoint or ENDPOINT
        self._bucket = f"/storage/v1/b/{address.bucket}"

    def check(self) -> None:
        prefix = self._address.prefix
        if prefix and self._call("GET", self._object(prefix), (401, 403, 404)).ok:
            return
        if not self._list(prefix and f"{prefix}/", 1) and prefix:
            raise Missing("the bucket has nothing at that path")

    def place(self) -> Grant:
        return Grant(kind="gcs", path=self._address.path, endpoint=self._settings.endpoint)

    def scoped(self, *, read_only: bool) -> Grant:
        if self._settings.send_keys and self._is_service_account():
            raise Refused("they last an hour")  # and the user would rather that nodes had the key
        token, expires_at = self._token
        exchange = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": token,
            "subject_token_type": _ACCESS_TOKEN,
            "requested_token_type": _ACCESS_TOKEN,
            "options": json.dumps({"accessBoundary": {"accessBoundaryRules": [self._boundary(read_only)]}}),
        }
        try:
            answer = json_of(call("POST", f"{self._settings.endpoint or STS}/v1/token", data=exchange))
            narrowed = {"access_token": answer["access_token"]}
        except (Missing, KeyError):
            raise Refused("nothing there exchanges tokens") from None
        if "expires_in" in answer:  # only for a service account
            expires_at = min(expires_at, time.time() + answer["expires_in"])
        return self.place().model_copy(update={"credentials": narrowed, "expires_at": expires_at})

    def keys(self) -> Grant:
        if self._is_service_account():
            key = json.dumps({"token_uri": credentials.TOKEN_URI, **self._login["key"]})
            return self.place().model_copy(update={"credentials": {"service_account_key": key}})
        token, expires_at = self._token
        return self.place().model_copy(update={"credentials": {"access_token": token}, "expires_at": expires_at})

    def create(self, mark: str) -> str | None:
        if not self._login["projects"]:
            raise Refused(f"no GCP project is named. {credentials.HOW_TO_NAME_A_PROJECT}")
        bucket = {
            "name": self._address.bucket,
            "location": self._settings.region or "US",
            "labels": {MARK: mark},
            "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}},  # which narrowed tokens need
        }
        made = self._call("POST", "/storage/v1/b", [409], params={"project": self._login["projects"][0]}, json=bucket)
        return mark if made.ok else None

    def proof(self) -> str | None:
        mark: str | None = (json_of(self._call("GET", self._bucket)).get("labels") or {}).get(MARK)
        return mark

    def put(self, key: str, data: bytes, mode: int) -> None:
        self._call("POST", f"/upload{self._bucket}/o", params={"uploadType": "media", "name": key}, data=data)

    def begin_parts(self, key: str) -> str:
        found = re.search("<UploadId>([^<]+)<", self._call("POST", f"{self._plain(key)}?uploads").text)
        if found is None:
            raise Refused("the store began no upload")
        return found[1]

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> str:
        answer = self._call("PUT", self._plain(key), params={"uploadId": upload, "partNumber": number}, data=data)
        return answer.headers.get("ETag", "")

    def join_parts(self, key: str, upload: str, receipts: list[str], mode: int) -> None:
        parts = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(receipt)}</ETag></Part>"
            for number, receipt in enumerate(receipts, 1)
        )
        body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"
        self._call("POST", self._plain(key), params={"uploadId": upload}, data=body.encode())

    def remove_some(self) -> bool:
        def remove(item: dict[str, Any]) -> None:
            self._call("DELETE", self._object(item["name"]), [404], params={"generation": item.get("generation")})

        if not (found := self._list("", 500, versions="true")):
            return self._call("DELETE", self._bucket, [409]).ok
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(remove, found))
        return False

    def _boundary(self, read_only: bool) -> dict[str, Any]:
        bucket, prefix = f"projects/_/buckets/{self._address.bucket}", self._address.prefix
        rule: dict[str, Any] = {
            "availableResource": f"//storage.googleapis.com/{bucket}",
            "availablePermissions": [f"inRole:roles/storage.{'objectViewer' if read_only else 'objectUser'}"],
        }
        if prefix:
            one, under, listed = (
                json.dumps(text, ensure_ascii=False)
                for text in (f"{bucket}/objects/{prefix}", f"{bucket}/objects/{prefix}/", f"{prefix}/")
            )
            listing = f'api.getAttribute("storage.googleapis.com/objectListPrefix", "").startsWith({listed})'
            expression = f"resource.name == {one} || resource.name.startsWith({under}) || {listing}"
            rule["availabilityCondition"] = {"expression": expression}
        return rule

    def _is_service_account(self) -> bool:
        return (self._login.get("key") or {}).get("type") == "service_account"

    @cached_property
    def _token(self) -> tuple[str, float]:
        """A new one, since what is narrowed from it ends when it does."""
        from google.auth import exceptions
        from google.auth.transport.requests import Request

        try:
            own = Login(credentials.Source(self._login["key"], (), "", self._login.get("token_uri"))).credentials
            own.refresh(Request())
        except exceptions.TransportError as error:
            raise Unreachable(f"Google gave no token: {type(error).__name__}") from None
        except (exceptions.GoogleAuthError, NotAllowed) as error:
            kind = Unreachable if getattr(error, "retryable", False) else Refused
            raise kind(str(error.args[0] if error.args else error)[:300]) from None
        return own.token, own.expiry.replace(tzinfo=UTC).timestamp() if own.expiry else time.time() + 1800

    def _list(self, prefix: str, limit: int, **more: str) -> list[dict[str, Any]]:
        query = {"prefix": prefix, "maxResults": limit, **more}
        return list(json_of(self._call("GET", f"{self._bucket}/o", params=query)).get("items") or [])

    def _object(self, key: str) -> str:
        return f"{self._bucket}/o/{quote(key, safe='')}"

    def _plain(self, key: str) -> str:
        return f"/{self._address.bucket}/{quote(key)}"

    def _call(self, method: str, path: str, tolerate: Any = (), **options: Any) -> requests.Response:
        headers = {"Authorization": f"Bearer {self._token[0]}"} if "key" in self._login else {}
        return call(method, self._root + path, tolerate, headers=headers, **options)

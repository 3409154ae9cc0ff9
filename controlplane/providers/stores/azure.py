"""Azure Blob Storage. Every call carries a shared access signature, made here from the account's key."""

import base64
import binascii
import hmac
import os
import shutil
import subprocess
import time
from collections.abc import Collection
from typing import Any
from urllib.parse import quote, urlencode

import requests

from controlplane.providers.stored import Document
from controlplane.providers.stores.http_calls import call
from controlplane.providers.stores.protocol import MARK, Missing, Refused, Unreachable
from skyless.spec.stores import Address, StoreSettings
from skyless.spec.wire.buckets import Grant

VERSION = "2022-11-02"
NODE_SECONDS = 2 * 24 * 3600
OWN_SECONDS = 3600
_MARK_HEADER = f"x-ms-meta-{MARK.replace('-', '')}"  # a name is a C# identifier, and proxies drop "_"


def find_login(address: Address, settings: StoreSettings) -> Document | None:
    pairs = (part.partition("=") for part in os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";"))
    given = {name.strip(): value for name, _, value in pairs}
    named = given.get("AccountName") or os.environ.get("AZURE_STORAGE_ACCOUNT")
    if not (account := address.account or settings.account or named):
        return None
    key = given.get("AccountKey") or os.environ.get("AZURE_STORAGE_KEY")
    token = given.get("SharedAccessSignature") or os.environ.get("AZURE_STORAGE_SAS_TOKEN")
    if named in (None, account) and (key or token):
        keys = {"key": key} if key else {"sas_token": (token or "").lstrip("?")}
        return {"account": account, "keys": keys, "endpoint": given.get("BlobEndpoint", "").rstrip("/") or None}
    key = _key_from_the_cli(account)
    return {"account": account, "keys": {"key": key}} if key else None


def open_bucket(address: Address, settings: StoreSettings, login: Document | None) -> "Container":
    return Container(address, settings, login if login and address.account in (None, login.get("account")) else {})


class Container:
    def __init__(self, address: Address, settings: StoreSettings, login: Document) -> None:
        self._address, self._keys = address, login.get("keys", {})
        self._account = address.account or login.get("account")
        self._endpoint = settings.endpoint or login.get("endpoint")

    def check(self) -> None:
        prefix, listing = self._address.prefix, {"restype": "container", "comp": "list", "maxresults": 1}
        try:
            if prefix and self._call("HEAD", prefix, {}, (403, 404)).ok:
                return
            found = self._call("GET", "", listing | ({"prefix": f"{prefix}/"} if prefix else {}))
        except Missing as error:
            raise error if self._keys else Refused(str(error)) from None  # to a stranger, private looks like absent
        if prefix and "<Blob>" not in found.text:
            raise Missing("the container has nothing at that path")

    def place(self) -> Grant:
        return Grant(kind="azure", path=self._address.path, account=self._account, endpoint=self._endpoint)

    def scoped(self, *, read_only: bool) -> Grant:
        if "key" not in self._keys:
            raise Refused("only the storage account's key can sign them")
        allowed, expires_at = "rl" if read_only else "racwdl", int(time.time()) + NODE_SECONDS
        until, resource = _moment(expires_at), f"/blob/{self._account}/{self._address.bucket}"
        signature = self._sign([allowed, "", until, resource, "", "", "", VERSION, "c", *[""] * 7])
        token = urlencode({"sv": VERSION, "sr": "c", "sp": allowed, "se": until, "sig": signature})
        return self.place().model_copy(update={"credentials": {"sas_token": token}, "expires_at": expires_at})

    def keys(self) -> Grant:
        return self.place().model_copy(update={"credentials": self._keys})

    def create(self, mark: str) -> str | None:
        made = self._call("PUT", "", {"restype": "container"}, [409], headers={_MARK_HEADER: mark})
        if made.headers.get("x-ms-error-code") == "ContainerBeingDeleted":
            raise Unreachable("Azure is still deleting an earlier container of that name")
        return mark if made.ok else None

    def proof(self) -> str | None:
        return self._call("GET", "", {"restype": "container"}).headers.get(_MARK_HEADER)

    def put(self, key: str, data: bytes, mode: int) -> None:
        self._call("PUT", key, {}, headers={"x-ms-blob-type": "BlockBlob"}, data=data)

    def begin_parts(self, key: str) -> str:
        return os.urandom(8).hex()

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> str:
        block = base64.b64encode(f"{upload}{number:08}".encode()).decode()
        self._call("PUT", key, {"comp": "block", "blockid": block}, data=data)
        return block

    def join_parts(self, key: str, upload: str, receipts: list[str], mode: int) -> None:
        blocks = "".join(f"<Latest>{block}</Latest>" for block in receipts)
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'
        self._call("PUT", key, {"comp": "blocklist"}, data=body.encode())

    def remove_some(self) -> bool:
        self._call("DELETE", "", {"restype": "container"})
        return True

    def _own_token(self) -> str:
        if "key" not in self._keys:
            return str(self._keys.get("sas_token", ""))
        allowed, until = "rwdlac", _moment(time.time() + OWN_SECONDS)
        signature = self._sign([self._account or "", allowed, "b", "sco", "", until, "", "", VERSION, "", ""])
        return urlencode({"sv": VERSION, "ss": "b", "srt": "sco", "sp": allowed, "se": until, "sig": signature})

    def _sign(self, fields: list[str]) -> str:
        try:
            key = base64.b64decode(self._keys["key"], validate=True)
        except (binascii.Error, ValueError):
            raise Refused("the storage account's key is not base64") from None
        return base64.b64encode(hmac.digest(key, "\n".join(fields).encode(), "sha256")).decode()

    def _call(
        self, method: str, key: str, query: dict[str, Any], tolerate: Collection[int] = (), **options: Any
    ) -> requests.Response:
        root = self._endpoint or f"https://{self._account}.blob.core.windows.net"
        path = "/".join(filter(None, [root, self._address.bucket, quote(key)]))
        url = f"{path}?{'&'.join(filter(None, [urlencode(query, quote_via=quote), self._own_token()]))}"
        return call(method, url, tolerate, headers={"x-ms-version": VERSION, **options.pop("headers", {})}, **options)


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _key_from_the_cli(account: str) -> str | None:
    if not (program := shutil.which("az")):
        return None
    command = [program, "storage", "account", "keys", "list", f"--account-name={account}", "--query=[0].value", "-otsv"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        raise Unreachable("`az storage account keys list` did not finish") from None
    if done.returncode:
        raise Refused(f"`az storage account keys list` failed: {done.stderr.strip()[-300:]}")
    return done.stdout.strip() or None

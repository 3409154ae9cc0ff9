"""S3, and every store that speaks its protocol."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from controlplane.providers.stored import Document
from controlplane.providers.stores import s3_logins, sts
from controlplane.providers.stores.protocol import MARK, Missing, Refused
from controlplane.providers.stores.s3_calls import Service
from controlplane.providers.stores.s3_logins import find_login
from skyless.spec.stores import Address, StoreSettings
from skyless.spec.wire.buckets import Grant

__all__ = ["find_login", "open_bucket"]

_RCLONE_PROVIDERS = {"r2": "Cloudflare", "ibm": "IBMCOS"}
_WITH_STS = ("s3", "vastdata")
_UNKNOWN_LIFE_SECONDS = 600
_UNSUPPORTED = ("NotImplemented", "501", "MethodNotAllowed")


def open_bucket(address: Address, settings: StoreSettings, login: Document | None) -> "S3Bucket":
    return S3Bucket(address, settings, login or {})


class S3Bucket:
    def __init__(self, address: Address, settings: StoreSettings, login: Document) -> None:
        self._address, self._settings, self._login = address, settings, login
        region = address.region or settings.region or login.get("region")
        endpoint = settings.endpoint or login.get("endpoint") or _usual_endpoint(address.store, region)
        if address.store != "s3" and endpoint is None:
            raise Refused(f"Its endpoint is not known. It may be given in storage.{address.store}.endpoint.")
        region = "auto" if address.store == "r2" else region or "us-east-1"
        by_host_name = address.store == "coreweave" and not settings.endpoint
        addressing = "virtual" if by_host_name else "path" if endpoint else "auto"
        self._s3 = Service("s3", endpoint, region, login.get("keys", {}), addressing)

    def check(self) -> None:
        prefix = self._address.prefix
        try:
            listing = self._call("list_objects_v2", Prefix=prefix and f"{prefix}/", MaxKeys=1)
        except Refused:
            if not prefix:
                raise
            listing = self._call("head_object", Key=prefix)  # one object may be open to those who cannot list
        else:
            if prefix and not listing.get("Contents") and not self._s3.call("head_object", ["404"], **self._at(prefix)):
                raise Missing("the bucket has nothing at that path")
        if region := listing["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region"):
            self._s3 = replace(self._s3, region=region)

    def place(self) -> Grant:
        s3 = self._s3
        provider = _RCLONE_PROVIDERS.get(self._address.store, "Other") if s3.endpoint else "AWS"
        return Grant(
            kind="s3",
            path=self._address.path,
            endpoint=s3.endpoint,
            region=s3.region,
            provider=provider,
            virtual_hosted=s3.addressing == "virtual",
        )

    def scoped(self, *, read_only: bool) -> Grant:
        store = self._address.store
        if store == "r2":
            keys, expires_at = sts.for_r2(self._s3, self._address, read_only=read_only)
        elif store in _WITH_STS or self._settings.role_arn:
            keys, expires_at = sts.scoped(self._s3, self._login, self._address, self._settings, read_only=read_only)
        else:
            raise Refused(f"{store} gives none")
        return self.place().model_copy(update={"credentials": keys, "expires_at": expires_at})

    def keys(self) -> Grant:
        if self._login.get("role"):
            raise Refused("the control plane's own role never goes to a node")
        # Temporary ones do not say when they end, so the node is made to ask for them again.
        expires_at = time.time() + _UNKNOWN_LIFE_SECONDS if "session_token" in self._s3.keys else None
        return self.place().model_copy(update={"credentials": dict(self._s3.keys), "expires_at": expires_at})

    def create(self, mark: str) -> str | None:
        region = self._s3.region
        states_region = self._address.store in ("s3", "coreweave")
        where = {"LocationConstraint": region} if states_region and region != "us-east-1" else None
        taken = ["BucketAlreadyOwnedByYou", "BucketAlreadyExists"]
        asked = {"Bucket": self._address.bucket, **({"CreateBucketConfiguration": where} if where else {})}
        if self._s3.call("create_bucket", taken, **asked) is None:
            return None
        # In us-east-1, and at some other stores, creating a bucket that the account has already is no error.
        if self._call("list_objects_v2", MaxKeys=1).get("Contents") or self._tags():
            return None
        tags = {"TagSet": [{"Key": MARK, "Value": mark}]}
        if self._s3.call("put_bucket_tagging", _UNSUPPORTED, Bucket=self._address.bucket, Tagging=tags) is None:
            return self._birth()
        return mark

    def proof(self) -> str | None:
        tags = self._tags()
        return self._birth() if tags is None else tags.get(MARK)

    def put(self, key: str, data: bytes, mode: int) -> None:
        self._call("put_object", Key=key, Body=data)

    def begin_parts(self, key: str) -> str:
        return str(self._call("create_multipart_upload", Key=key)["UploadId"])

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> str:
        return str(self._call("upload_part", Key=key, UploadId=upload, PartNumber=number, Body=data)["ETag"])

    def join_parts(self, key: str, upload: str, receipts: list[str], mode: int) -> None:
        parts = [{"ETag": receipt, "PartNumber": number} for number, receipt in enumerate(receipts, 1)]
        self._call("complete_multipart_upload", Key=key, UploadId=upload, MultipartUpload={"Parts": parts})

    def remove_some(self) -> bool:
        bucket = self._address.bucket
        uploads = (self._s3.call("list_multipart_uploads", _UNSUPPORTED, Bucket=bucket) or {}).get("Uploads", [])
        for upload in uploads:
            with suppress(Missing):
                self._call("abort_multipart_upload", Key=upload["Key"], UploadId=upload["UploadId"])
        found = [{"Key": each["Key"]} for each in self._call("list_objects_v2").get("Contents", [])]
        if not found:
            old = self._s3.call("list_object_versions", _UNSUPPORTED, Bucket=bucket) or {}
            versions = [*old.get("Versions", []), *old.get("DeleteMarkers", [])]
            found = [{"Key": each["Key"], "VersionId": each["VersionId"]} for each in versions]
        if not found:
            return self._s3.call("delete_bucket", ["BucketNotEmpty"], Bucket=bucket) is not None
        try:
            deleted = not self._call("delete_objects", Delete={"Objects": found, "Quiet": True}).get("Errors")
        except Refused:  # some stores want a checksum of the list that botocore no longer sends
            deleted = False
        if not deleted:
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(lambda each: self._call("delete_object", **each), found))
        return False

    def _tags(self) -> dict[str, str] | None:
        """None at a store that keeps none."""
        try:
            found = self._call("get_bucket_tagging")
        except Refused as refusal:
            if any(f"({code})" in str(refusal) for code in _UNSUPPORTED):
                return None
            if "(NoSuchTagSet" not in str(refusal):
                raise
            return {}
        return {tag["Key"]: tag["Value"] for tag in found.get("TagSet", [])}

    def _birth(self) -> str | None:
        ours = (each for each in self._s3.need("list_buckets")["Buckets"] if each["Name"] == self._address.bucket)
        return next((f"created {each['CreationDate'].timestamp()}" for each in ours), None)

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._address.bucket, "Key": key}

    def _call(self, operation: str, **parameters: Any) -> dict[str, Any]:
        return self._s3.need(operation, Bucket=self._address.bucket, **parameters)


def _usual_endpoint(store: str, region: str | None) -> str | None:
    return {
        "s3": s3_logins.endpoint_in_environment("S3"),
        "ibm": f"https://s3.{region}.cloud-object-storage.appdomain.cloud" if region else None,
        "nebius": f"https://storage.{region or 'eu-north1'}.nebius.cloud",
        "coreweave": "https://cwobject.com",
    }.get(store)

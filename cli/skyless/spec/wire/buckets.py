"""Buckets, as a node hears of them. As in `node`, fields may be added with defaults, and never removed."""

from typing import Literal

from pydantic import Field, JsonValue

from skyless.spec.model import Answer

MAX_BUCKETS = 50  # in one task


class BucketMount(Answer):
    """In a job's body. A mount lasts as long as the node, or until a later job puts something else in its place."""

    destination: str  # absolute, under `~/`, or relative to `~/sky_workdir`
    source: str  # for messages: s3://bucket/path, a storage's name, or a URL less its query
    key: str  # by which to ask for its `Grant`
    mode: Literal["COPY", "MOUNT", "MOUNT_CACHED"]  # to COPY, the source may be one object or a folder
    read_only: bool = False
    preset: str | None = None  # the task's `type`
    cache: dict[str, JsonValue] = Field({})  # the task's `config.mount_cached`


class WantGrants(Answer):
    """`POST /v1/agent/grants`, with the node's token. Asked before a bucket is used, and again to renew."""

    keys: list[str] = Field(max_length=MAX_BUCKETS)


class Grant(Answer):
    """How to reach one bucket. It may hold credentials, so no answer but this one has it."""

    # folder: a directory on this very computer. https: a plain URL. hf: the Hugging Face Hub.
    kind: Literal["s3", "gcs", "azure", "folder", "https", "hf"]
    path: str = Field(repr=False)  # BUCKET[/PREFIX]; the directory; the URL; what follows hf://
    endpoint: str | None = None
    region: str | None = None
    account: str | None = None  # Azure's storage account
    provider: str | None = None  # of an S3 store, by rclone's name for it
    virtual_hosted: bool = False  # the S3 store takes the bucket only in the host name, not in the path
    identity: bool = False  # use the node's own cloud identity
    # Empty, with no `identity`: use the job's own secrets if it has this store's usual ones, or else no credentials.
    # s3: access_key_id, secret_access_key, session_token. azure: sas_token or key. hf: token.
    # gcs: access_token, or service_account_key, which is the JSON of a key file.
    credentials: dict[str, str] = Field({}, repr=False)
    expires_at: float | None = None  # ask again well before then


class Grants(Answer):
    """A key that is in neither is being seen to: ask again shortly."""

    grants: dict[str, Grant]
    refusals: dict[str, str] = Field({})  # why the bucket cannot be had, for the job's log

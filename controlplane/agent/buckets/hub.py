"""Lists what follows hf://, which is `[datasets/|spaces/|buckets/]OWNER/NAME[@REVISION][/PATH]`."""

from __future__ import annotations

import re
from typing import Any, Iterator, NamedTuple
from urllib.parse import quote, unquote

from ..manifest import MountError
from .web import Client

ENDPOINT = "https://huggingface.co"
ADDRESS = re.compile(
    r"(?:(models|datasets|spaces|buckets)/)?([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*))?"
)


class File(NamedTuple):
    parts: tuple[str, ...]  # from the source, which may itself be the file
    url: str
    version: str


def is_bucket(address: str) -> bool:
    return address.startswith("buckets/")


def files(client: Client, endpoint: str, address: str) -> list[File]:
    found = ADDRESS.fullmatch(address.strip("/"))
    if found is None:
        raise MountError("it should be hf://OWNER/NAME, or have datasets/, spaces/ or buckets/ before that")
    kind, name, path = found[1] or "models", quote(found[2]), found[4] or ""
    api, site = f"{endpoint}/api/{kind}/{name}", f"{endpoint}/{'' if kind == 'models' else f'{kind}/'}{name}"
    if kind == "buckets":
        entries = _listed(client, f"{api}/tree{'/' if path else ''}{quote(path, safe='')}?recursive=true")
        versions = {each["path"]: each.get("xetHash", "") for each in entries if each["type"] == "file"}
        base = f"{site}/resolve"
    else:  # all from one commit, however the branch moves meanwhile
        described, _ = client.page(f"{api}/revision/{quote(unquote(found[3] or 'main'), safe='')}")
        versions = {each["rfilename"]: described["sha"] for each in described["siblings"]}
        base = f"{site}/resolve/{described['sha']}"
    wanted = [
        File(tuple(filter(None, each[len(path) :].split("/"))), f"{base}/{quote(each)}", version)
        for each, version in versions.items()
        if not path or each == path or each.startswith(f"{path}/")
    ]
    if path and not wanted:
        raise MountError("there is no such file or folder")
    if any(part in (".", "..") or "\0" in part for file in wanted for part in file.parts):
        raise MountError("it lists a file whose name leads out of its folder")
    return wanted


def _listed(client: Client, first: str) -> Iterator[dict[str, Any]]:
    url: str | None = first
    while url and url.split("/")[:3] == first.split("/")[:3]:
        entries, url = client.page(url)
        yield from entries

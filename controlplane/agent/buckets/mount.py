"""One mount's place on disk, and the node's list of its mounts.

ROOT/buckets/ID/mount   the mount point
ROOT/buckets/ID/HOST/   private: the lease, rclone's lock, log and cache, and `held` while rclone is suspended

An absolute destination is one path for all the nodes of a machine, so they share one mount, under the root that they
have in common. That root may be on a file server, and then each machine has its own mount at the same point.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
from pathlib import Path
from typing import Any

from .. import disk
from ..mounts import Place, locate
from ..node import Node
from . import mountpoints, options
from .grants import Grant
from .lease import Lease

_LIST_LOCK = threading.Lock()


class Mount:
    def __init__(self, node: Node, record: dict[str, Any]) -> None:
        self.node = node
        self.record = record  # the task's `BucketMount`, with `id` and `folder`
        self.source: str = record["source"]
        self.destination: str = record["destination"]
        self.folder: str | None = record["folder"]  # if the destination leads straight there, with nothing mounted
        self.place: Place = locate(self.destination, node.home, node.shared_root)
        root = node.shared_root if self.place.link else node.state
        self.top = Path(os.path.realpath(root), "buckets", record["id"])
        self.point = self.top / "mount"
        self.on_file_server = bool(node.guest) and not node.own_system  # for all we know
        self.directory = self.top / (mountpoints.of_this_host() if self.on_file_server else mountpoints.OWN)
        self.log = self.directory / "rclone.log"
        self.held = self.directory / "held"
        self.refused = self.directory / "refused"  # it is held, and the control plane will not change that

    @classmethod
    def of(cls, node: Node, bucket: dict[str, Any], grant: Grant, direct: bool) -> Mount:
        facts = [
            str(locate(bucket["destination"], node.home, node.shared_root).path),
            *(bucket.get(key) for key in ("mode", "read_only", "preset", "cache")),
            *(grant.get(key) for key in ("kind", "path", "endpoint", "account")),
        ]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
        return cls(node, {**bucket, "id": digest[:16], "folder": grant["path"] if direct else None})

    @property
    def target(self) -> Path:
        return Path(self.folder) if self.folder else self.point

    @property
    def uploads(self) -> bool:
        return self.folder is None and not options.is_read_only(self.record)

    def lease(self) -> Lease:
        return Lease(self.directory)


def listed(node: Node) -> list[Mount]:
    return [Mount(node, record) for record in disk.load(node.mounted) or []]


def enlist(mount: Mount) -> None:
    with _LIST_LOCK:
        disk.save(mount.node.mounted, [*_others(mount), mount.record])


def delist(mount: Mount) -> None:
    with _LIST_LOCK:
        disk.save(mount.node.mounted, _others(mount))


def _others(mount: Mount) -> list[dict[str, Any]]:
    return [other.record for other in listed(mount.node) if other.top != mount.top]

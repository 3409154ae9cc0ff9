"""Before a job's `setup`: its own buckets, and the mounts that earlier jobs have left."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from pathlib import Path
from typing import Any, Iterator

from .. import disk
from ..downloads import Cancelled
from ..link import Link
from ..manifest import MountError
from ..mounts import claim, locate, locked
from ..mounts_tree import put_link
from ..run import Run
from ..shell import Unrunnable
from . import daemon, flush, grants, hub, mountpoints, options, tools
from .cache import Cache
from .copies import Copy
from .grants import Grant
from .mount import Mount, delist, enlist, listed


class Provision:
    def __init__(self, run: Run, link: Link, body: dict[str, Any], env: dict[str, str]) -> None:
        """`env` is the job's variables and secrets."""
        self._run = run
        self._node = run.node
        self._link = link
        self._body = body
        self._env = env
        self._done = run.directory / "buckets.done"

    def make_way(self) -> list[Path]:
        """Unmounts where the job puts files instead. Returns the places that its files must leave alone."""
        node, body = self._node, self._body
        wanted = [each["destination"] for each in body["mounts"]] + ["."] * bool(body.get("checkout"))
        with _explained("Cannot put files in place"):
            for destination in () if self._run.record.placed or self._done.exists() else wanted:
                self._vacate(locate(destination, node.home, node.shared_root).path, but=None)
        return [mount.place.path for mount in listed(node)]

    def complete(self) -> None:
        """Once the job's files are in place."""
        done, node = self._done, self._node
        if not done.exists():
            for bucket in sorted(self._body.get("buckets", []), key=self._depth):
                verb = "copy {} to {}" if bucket["mode"] == "COPY" else "mount {} at {}"
                with _explained(f"Cannot {verb.format(bucket['source'], bucket['destination'])}"):
                    self._provide(bucket)
            done.touch()
        for mount in listed(node):
            try:
                with _explained(f"{mount.source} is no longer mounted at {mount.destination}"):
                    self._restore(mount)
            except Unrunnable as error:
                self._run.tell(str(error))

    def _depth(self, bucket: dict[str, Any]) -> int:
        with _explained(f"Cannot use {bucket['source']}"):
            return len(locate(bucket["destination"], self._node.home, self._node.shared_root).path.parts)

    def _check(self) -> None:
        if self._run.cancelled:
            raise Cancelled

    def _provide(self, bucket: dict[str, Any]) -> None:
        node, run = self._node, self._run
        place = locate(bucket["destination"], node.home, node.shared_root)
        for other in listed(node):
            if other.place.path in place.path.parents:
                raise MountError(f"that is inside the mount at {other.destination}. Put it beside that")
        grant = grants.obtain(run, self._link, bucket, self._env)
        if bucket["mode"] != "COPY" and grant["kind"] not in ("https", "hf"):
            self._mount(bucket, grant)
            return
        if bucket["mode"] != "COPY":
            if grant["kind"] == "hf" and hub.is_bucket(grant["path"]) and not options.is_read_only(bucket):
                raise MountError("a Hugging Face bucket cannot be mounted for writing. Use mode: COPY, or read_only")
            run.tell(
                f"{bucket['source']} is copied to {bucket['destination']}. What is written there stays on the node."
            )
        self._vacate(place.path, but=None)
        Copy(run, self._link, bucket, place, [each.place.path for each in listed(node)], self._check).make(
            grant, self._env
        )

    def _mount(self, bucket: dict[str, Any], grant: Grant) -> None:
        node, direct = self._node, grant["kind"] == "folder"
        if direct and not os.path.isdir(grant["path"]):
            raise MountError("its folder is not on this machine")
        if direct and options.is_read_only(bucket):
            direct = not (tools.has_fuse(node) and tools.find_rclone(node))
            if direct:
                self._run.tell(f"{bucket['destination']} can be written to: read_only takes rclone and FUSE.")
        mount = Mount.of(node, bucket, grant, direct)
        if mount.place.path == node.home:
            raise MountError("that is the node's home. Use a folder in it")
        with claim(mount.place, node, self._check, directory=None):
            pass  # refused before anything is installed or unmounted
        was_listed = any(other.top == mount.top for other in listed(node))
        try:
            if not direct:
                self._start(mount, grant)
            for other in listed(node):
                if mount.place.path in other.place.path.parents:
                    self._vacate(other.place.path, but=None)
            self._vacate(mount.place.path, but=mount)
            enlist(mount)
        except BaseException:
            if not was_listed and not mount.place.link:
                _discard(mount)
            raise
        self._attach(mount)

    def _start(self, mount: Mount, grant: Grant) -> None:
        node = self._node
        mount.directory.mkdir(parents=True, exist_ok=True)
        mount.directory.chmod(0o700)
        self._keep(mount, grant)
        with locked(mount.directory, self._check):
            # The keeper sees to credentials that expire, at a better moment.
            if daemon.is_up(mount) and (
                not daemon.is_outdated(mount) or daemon.lease_in_use(mount).grant.get("expires_at")
            ):
                return
            tools.provide_fuse(node, self._check)
            rclone = tools.provide_rclone(node, self._check, self._run.tell, writes=mount.uploads)
            if time.time() >= mount.lease().renew_at:  # installing may have taken long
                self._keep(mount, grants.obtain(self._run, self._link, mount.record, self._env))
            daemon.probe(mount, rclone, self._check)
            daemon.start(mount, rclone, self._check)

    def _keep(self, mount: Mount, grant: Grant) -> None:
        with locked(mount.directory / "renewing", self._check):
            mount.lease().keep(grant)

    def _restore(self, mount: Mount) -> None:
        """The keeper would get to it too, but the job must not start first."""
        if mount.folder is None and not daemon.is_up(mount):
            lease = mount.lease()
            usable = lease.grant and time.time() < lease.wanes_at
            self._start(mount, lease.grant if usable else grants.obtain(self._run, self._link, mount.record, self._env))
        self._attach(mount)

    def _attach(self, mount: Mount) -> None:
        with claim(mount.place, self._node, self._check, directory=None) as path:
            if aside := put_link(path, mount.target):
                self._run.tell(f"What was at {mount.destination} is now beside it, as {aside}.")

    def _vacate(self, path: Path, but: Mount | None) -> None:
        for mount in listed(self._node):
            if mount.place.path != path or (but and but.top == mount.top):
                continue
            if mount.uploads and (job := self._another_job()) is not None:
                raise MountError(f"job {job} may be writing to {mount.source} there. Wait for it, or cancel it")
            try:
                if mount.uploads:
                    flush.drain(mount, 0, self._check, self._run.tell)
                uploaded = True
            except MountError as error:
                self._run.tell(f"Files for {mount.source} stay in {mount.directory}/cache, not uploaded: {error}")
                uploaded = False
            delist(mount)
            if path.is_symlink() and os.readlink(path) == str(mount.target):
                path.unlink(missing_ok=True)
            if mount.folder is None:
                with locked(mount.directory, self._check):
                    daemon.close(mount)
                    if uploaded and any(Cache(mount).dirty()):
                        self._run.tell(f"Files that were open in {mount.destination} stay in {mount.directory}/cache.")
                    elif uploaded:
                        _discard(mount)

    def _another_job(self) -> str | None:
        """One whose script is running on this node."""
        for file in self._run.directory.parent.glob("*/record.json"):
            record = disk.load(file) or {}
            if file.parent != self._run.directory and record.get("progress") == "running" and not record["outcome"]:
                return file.parent.name
        return None


def _discard(mount: Mount) -> None:
    daemon.close(mount)
    if not mountpoints.within(mount.directory):
        shutil.rmtree(mount.directory, ignore_errors=True)


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except MountError as error:
        said = str(error).rstrip(".")
        raise Unrunnable(f"{said}." if said.startswith("Cannot ") else f"{what}: {said}.") from None
    except OSError as error:
        culprit = f" ({error.filename!r})" if error.filename else ""
        raise Unrunnable(f"{what}: {error.strerror or error}{culprit}.") from None

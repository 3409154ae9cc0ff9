"""COPY: one object or a whole folder, put on the node's disk. What is there and not in the source stays."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
import time
from pathlib import Path
from typing import Any, Callable, Iterator

from .. import disk
from ..link import Away, Link
from ..manifest import MountError
from ..mounts import Place, claim, locked
from ..mounts_tree import DRAFT, make_directory, publish
from ..processes import end_marked
from ..run import Run
from . import commands, daemon, grants, hub, tools, web
from .grants import Grant
from .lease import Lease

MARKER = "SKYLESS_COPY"
ASK_EVERY = 10.0  # seconds, while a renewal is due


class Copy:
    def __init__(
        self, run: Run, link: Link, bucket: dict[str, Any], place: Place, spared: list[Path], check: Callable[[], None]
    ) -> None:
        """Nothing is written at or under `spared`, where buckets are mounted."""
        self._run = run
        self._node = run.node
        self._link = link
        self._bucket = bucket
        self._place = place
        self._spared = [path.relative_to(place.path).parts for path in spared if place.path in path.parents]
        self._check = check
        self._name = hashlib.sha256(bytes(place.path)).hexdigest()[:16]
        self._directory = (self._node.shared_root if place.link else self._node.state) / "copies" / self._name

    def make(self, grant: Grant, env: dict[str, str]) -> None:
        """Nodes that share the destination take turns, and the later ones find little to do."""
        with locked(self._directory, self._check):
            if grant["kind"] == "folder":
                self._from_folder(Path(grant["path"]))
            elif grant["kind"] == "https":
                client = web.Client({**self._node.env, **env}, self._check)
                self._write(self._claim(directory=False), (), lambda draft: client.download(grant["path"], draft))
            elif grant["kind"] == "hf":
                self._from_hub(grant, {**self._node.env, **env})
            else:
                self._from_store(grant, env)

    def _claim(self, *, directory: bool) -> Path:
        with claim(self._place, self._node, self._check, directory=directory) as path:
            return path

    def _write(self, top: Path, parts: tuple[str, ...], fill: Callable[[Path], object]) -> None:
        """Puts one file in place in one step, and passes through no link on the way."""
        make_directory(top, parts[:-1]) if parts else None
        path = top.joinpath(*parts)
        draft = path.with_name(f"{DRAFT}-{self._name}")
        draft.unlink(missing_ok=True)
        try:
            fill(draft)
            publish(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    def _is_spared(self, parts: tuple[str, ...]) -> bool:
        return any(parts[: len(spared)] == spared for spared in self._spared)

    def _from_folder(self, source: Path) -> None:
        if not source.exists():
            raise MountError("there is no such file or folder")
        source = source.resolve()
        top = self._claim(directory=source.is_dir())
        for parts, found in self._walk(source, ()):
            self._check()
            if stat.S_ISDIR(found.st_mode):
                make_directory(top, parts)
            elif (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)) and _stamp(top, parts) != _stamp(
                source, parts
            ):
                origin = source.joinpath(*parts)
                self._write(top, parts, lambda draft: shutil.copy2(origin, draft, follow_symlinks=False))  # noqa: B023

    def _walk(self, source: Path, parts: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], os.stat_result]]:
        path = source.joinpath(*parts)
        if not self._is_spared(parts):
            yield parts, (found := path.lstat())
            for name in os.listdir(path) if stat.S_ISDIR(found.st_mode) else ():
                yield from self._walk(source, (*parts, name))

    def _from_hub(self, grant: Grant, env: dict[str, str]) -> None:
        token = grant.get("credentials", {}).get("token")
        client = web.Client(env, self._check, token)
        endpoint = (grant.get("endpoint") or env.get("HF_ENDPOINT") or hub.ENDPOINT).rstrip("/")
        try:
            files = hub.files(client, endpoint, grant["path"])
            top = self._claim(directory=not files or bool(files[0].parts))
            known = disk.load(self._directory / "hub.json") or {}
            try:
                for file in files:
                    stamp = [file.version, _stamp(top, file.parts)]
                    if not self._is_spared(file.parts) and (not file.version or known.get(file.url) != stamp):
                        self._write(top, file.parts, lambda draft: client.download(file.url, draft))  # noqa: B023
                        known[file.url] = [file.version, _stamp(top, file.parts)]
            finally:
                disk.save_if_possible(self._directory / "hub.json", known)
        except MountError as error:
            private = not token and re.search(r"HTTP 40[134]", str(error))
            raise MountError(
                f"{error}{'. If it is private or gated, give the secret HF_TOKEN' if private else ''}"
            ) from None

    def _from_store(self, grant: Grant, env: dict[str, str]) -> None:
        rclone = tools.provide_rclone(self._node, self._check, self._run.tell)
        end_marked(MARKER, str(self._directory), 0)  # that of an agent which was killed
        private = self._directory / "lease"
        private.mkdir(0o700, exist_ok=True)
        lease = Lease(private)
        try:
            while True:
                lease.keep(grant)
                try:
                    return self._run_rclone(rclone, lease)
                except _Lapsed:
                    grant = grants.obtain(self._run, self._link, self._bucket, env)
                    time.sleep(0 if grant != lease.grant else 1)
        finally:
            shutil.rmtree(private, ignore_errors=True)

    def _run_rclone(self, rclone: tools.Rclone, lease: Lease) -> None:
        ask_at, fingerprint = 0.0, lease.fingerprint

        def check() -> None:
            nonlocal ask_at
            self._check()
            if lease.is_read_again and time.time() >= max(lease.renew_at, ask_at):
                ask_at = time.time() + ASK_EVERY
                with contextlib.suppress(Away, MountError):
                    lease.keep(grants.ask(self._link, self._bucket["key"]) or lease.grant)
            if time.time() >= lease.lapses_at or lease.fingerprint != fingerprint:
                raise _Lapsed

        def call(*words: str) -> bytes:
            env = {**lease.environment(self._node), MARKER: str(self._directory)}
            done = commands.call([rclone.program, *words], env, lease.directory, check)
            if done.code:
                raise MountError(daemon.explain(done, lease))
            return done.output

        source, inside = lease.remote.rstrip("/"), "/" in lease.grant["path"].strip("/")
        if inside and not json.loads(call("lsjson", "--stat", *daemon.IMPATIENT, source))["IsDir"]:
            target = self._claim(directory=False)
            if target.is_symlink() or target.is_dir():
                self._write(target, (), Path.touch)
            call("copyto", "--use-server-modtime", source, str(target))
            return
        if (
            not call("lsf", "--max-depth=1", *daemon.IMPATIENT, f"{source}/")
            and inside
            and "://" in self._bucket["source"]
        ):
            raise MountError("there is no such object or folder")
        escaped = (re.sub(r"([\\*?\[\]{}])", r"\\\1", "/".join(parts)) for parts in self._spared)
        excluded = [f"--exclude=/{name}{rest}" for name in escaped for rest in ("", "/**")]
        target = self._claim(directory=True)
        call("copy", "--use-server-modtime", "--transfers=16", "--checkers=16", *excluded, f"{source}/", str(target))


class _Lapsed(Exception):
    """rclone must start again with new credentials. It skips the files that it has finished."""


def _stamp(top: Path, parts: tuple[str, ...]) -> list[int] | None:
    try:
        found = top.joinpath(*parts).lstat()
    except OSError:
        return None
    return [found.st_mode, found.st_size, found.st_mtime_ns]

"""Finds rclone and FUSE on a node, and installs what is missing if it may."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Callable, NamedTuple

from ..container import wanted
from ..guest import packages
from ..manifest import MountError
from ..mounts import locked
from ..node import NODE_MARKER, Node
from . import commands, release

OLDEST = (1, 60)  # Debian 12's and Ubuntu 24.04's
SOUND = (1, 67)  # an older one loses track of a renamed directory's files until they are uploaded
DEVICE = "/dev/fuse"
HELPERS = ("fusermount3", "fusermount")
FUSE_CONF = Path("/etc/fuse.conf")
INSTALL_SECONDS = 600
POD_NEEDS = (
    "In a pod, an admin must grant in kubernetes.pod_config either securityContext.privileged, or the capability "
    "SYS_ADMIN and a device plugin's /dev/fuse"
)


class Rclone(NamedTuple):
    program: str
    version: tuple[int, int]


def folder(node: Node) -> Path:
    return node.state / "bin"


def path(node: Node) -> str:
    return f"{folder(node)}:{packages.with_system_path(node.env)['PATH']}"


def find_rclone(node: Node) -> Rclone | None:
    """The newest that will do."""
    folders = [str(folder(node)), *node.env["PATH"].split(":")]
    programs = {os.path.realpath(each) for each in (shutil.which("rclone", path=path) for path in folders) if each}
    found = [Rclone(program, _version(node, program)) for program in sorted(programs)]
    return max((each for each in found if each.version >= OLDEST), key=lambda each: each.version, default=None)


def provide_rclone(node: Node, check: Callable[[], None], tell: Callable[[str], None], writes: bool = False) -> Rclone:
    with locked(folder(node), check):
        found = find_rclone(node)
        if found and (found.version >= SOUND or not writes):
            return found
        tell("Installing rclone.")
        try:
            release.install(folder(node) / "rclone", node.env, check)
            problems = ["the download does not run here"]
        except MountError as error:
            problems = [f"it could not be downloaded ({error})"]
            if node.own_system and not found:
                problems.append(_install(node, "rclone", check) or "the system's package is too old")
        found = find_rclone(node)
    if found is None:
        raise MountError(f"this node has no rclone {_spelled(OLDEST)} or later on its PATH: {'; '.join(problems)}")
    if writes and found.version < SOUND:
        tell(
            f"With rclone {_spelled(found.version)}, the files of a directory that has just been renamed may read as "
            f"empty. {_spelled(SOUND)} or later is better, and {problems[0]}."
        )
    return found


def _version(node: Node, program: str) -> tuple[int, int]:
    with contextlib.suppress(OSError):
        said = commands.call([program, "version"], {"HOME": str(node.state)}, node.state, seconds=60).output
        if found := re.match(rb"rclone v(\d+)\.(\d+)", said):
            return int(found[1]), int(found[2])
    return 0, 0


def _spelled(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def has_fuse(node: Node) -> bool:
    return _device_problem() is None and _helper(node) is not None


def provide_fuse(node: Node, check: Callable[[], None]) -> None:
    if problem := _device_problem():
        raise MountError(f"{problem}. {advice(node)}")
    with locked(folder(node), check):
        if _helper(node) is None and node.own_system:
            problem = _install(node, "fuse3", check)
        helper = _helper(node)
        if helper is None:
            cause = f" ({problem})" if problem else ""
            raise MountError(f"this node has no fusermount3{cause}. Install the package fuse3, or use mode: COPY")
        for name in HELPERS:  # builds of rclone differ in which they call
            if not shutil.which(name, path=path(node)):
                (folder(node) / name).unlink(missing_ok=True)
                (folder(node) / name).symlink_to(helper)
        if node.own_system and not lets_others_in(node):
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                append = ["sudo", "-n", "tee", "-a", str(FUSE_CONF)]
                subprocess.run(append, input=b"\nuser_allow_other\n", capture_output=True, timeout=30, check=False)
    if wanted.of(node) and not lets_others_in(node):
        raise MountError(f"a container can use a mount only if {FUSE_CONF} has user_allow_other. Or use mode: COPY")


def advice(node: Node) -> str:
    return (
        f"{POD_NEEDS}. Or use mode: COPY" if node.guest and node.own_system else "Use mode: COPY, which needs no FUSE"
    )


def lets_others_in(node: Node) -> bool:
    """Whether `sudo` and containers may use a mount. On a shared machine, it lies in a private directory."""
    if not node.own_system and not wanted.of(node):
        return False
    try:
        return os.geteuid() == 0 or bool(re.search(r"(?m)^\s*user_allow_other", FUSE_CONF.read_text()))
    except OSError:
        return False


def _device_problem() -> str | None:
    if not sys.platform.startswith("linux"):
        return "mounting takes FUSE on Linux"
    try:
        os.close(os.open(DEVICE, os.O_RDWR))
    except OSError as error:
        return f"mounting takes FUSE, and this node cannot open {DEVICE}: {error.strerror}"
    return None


def _helper(node: Node) -> str | None:
    return next(filter(None, (shutil.which(name, path=path(node)) for name in HELPERS)), None)


def _install(node: Node, package: str, check: Callable[[], None]) -> str | None:
    """What went wrong, if anything."""
    env = {**packages.with_system_path(node.env), NODE_MARKER: node.marker, "NEEDRESTART_SUSPEND": "1"}
    try:
        done = commands.call(
            packages.command([package, "ca-certificates"], env), env, node.state, check, INSTALL_SECONDS
        )
    except packages.CannotInstall as error:
        return f"the package cannot be installed, because {error}"
    return f"installing the package failed: {done.complaint[:200]}" if done.code else None

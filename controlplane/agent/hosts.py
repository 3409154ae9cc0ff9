"""The names of a job group's nodes.

A machine or pod of the node's own has them in /etc/hosts. On a shared computer that file is never touched: the node
keeps a copy with the names added, which the runner shows to the group's scripts in its place.
"""

from __future__ import annotations

import ipaddress
import os
import re
import subprocess
import threading
from pathlib import Path

from . import disk
from .node import Node

SYSTEM = Path("/etc/hosts")
BEGIN = b"# BEGIN skyless job group: the lines of this block are replaced"
END = b"# END skyless job group"
NAME = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
LONGEST_NAME = 253
SUDO_PATIENCE = 20.0  # seconds

_writing = threading.RLock()


def install(node: Node, hosts: dict[str, str]) -> None:
    """After a failure, the next answer of the control plane brings another try."""
    if not hosts and not node.group_hosts.exists():
        return
    lines = [f"{address} {name}\n" for name, address in sorted(hosts.items()) if _is_valid(name, address)]
    entries = "".join(lines).encode()
    try:
        with _writing:
            if entries != _read(node.group_hosts) and len(lines) < len(hosts):
                disk.say(f"{len(hosts) - len(lines)} of the job group's names or addresses are invalid, and left out")
            _rewrite(node.group_hosts, entries)
            refresh(node)
    except OSError as error:
        disk.say(f"cannot install the job group's names: {error}")


def refresh(node: Node) -> None:
    """Makes both files exist, and agree with the names last installed. Raises `OSError` if it cannot."""
    with _writing:
        node.group_hosts.touch()
        if for_container(node).exists():
            prepare_for_container(node)
            return
        wanted = _with_block(_read(SYSTEM), _read(node.group_hosts))
        _rewrite(SYSTEM if writes_system(node) else node.private_hosts, wanted, sudo=node.machine is not None)


def for_container(node: Node) -> Path:
    """The container's /etc/hosts. It starts as the machine's, and keeps what jobs add to it."""
    return node.state / "container-hosts"


def prepare_for_container(node: Node) -> None:
    with _writing:
        node.group_hosts.touch()
        path = for_container(node)
        _rewrite(path, _with_block(_read(path) or _read(SYSTEM), _read(node.group_hosts)))


def writes_system(node: Node) -> bool:
    return node.machine is not None or (node.own_system and os.access(SYSTEM, os.W_OK))


def _is_valid(name: str, address: str) -> bool:
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False
    return "%" not in address and len(name) <= LONGEST_NAME and NAME.fullmatch(name) is not None


def _with_block(text: bytes, entries: bytes) -> bytes:
    """Every line outside the block is kept. A block that has lost its end claims no line."""
    old = text.rstrip(b"\n").splitlines()
    start = old.index(BEGIN) if BEGIN in old else len(old)
    stop = old.index(END, start) if END in old[start:] else start
    block = [BEGIN, *entries.strip().splitlines(), END] if entries.strip() else []
    return b"\n".join([*old[:start], *block, *old[stop + 1 :], b""])


def _rewrite(path: Path, text: bytes, sudo: bool = False) -> None:
    """In place, since it may be mounted somewhere. Blank lines cover what is left, so no reader finds it cut short."""
    old = _read(path)
    if path.exists() and old.rstrip(b"\n") == text.rstrip(b"\n"):
        return
    padded = text.ljust(len(old), b"\n")
    if sudo and not os.access(path, os.W_OK):
        _write_as_root(path, padded)
        return
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.write(padded)
        file.truncate(len(text))


def _write_as_root(path: Path, text: bytes) -> None:
    command = ["sudo", "-n", "dd", f"of={path}", "conv=notrunc", "bs=1048576"]
    try:
        subprocess.run(command, input=text, stderr=subprocess.DEVNULL, timeout=SUDO_PATIENCE, check=True)
    except subprocess.SubprocessError:
        raise OSError(f"sudo could not write {path}") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""

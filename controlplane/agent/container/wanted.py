"""The container that the control plane wants. It is saved for hooks that start while the control plane is away."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .. import disk
from ..node import Node

_told: dict[Path, dict[str, Any]] = {}  # so that a full disk cannot make a script run outside its image


def follow(node: Node, container: dict[str, Any] | None) -> None:
    if container and container != _told.get(node.directory):
        _told[node.directory] = container
        disk.save_if_possible(_file(node), container)


def of(node: Node) -> dict[str, Any] | None:
    return _told.get(node.directory) or disk.load(_file(node))


def _file(node: Node) -> Path:
    return node.state / "image.json"

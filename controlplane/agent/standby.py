"""Hooks that the node may have to start by itself, kept on disk for a moment when the control plane is out of reach.

Their envs are kept in memory alone.
"""

from __future__ import annotations

import json
import threading
from typing import Any, Callable
from urllib.parse import urlsplit

from . import disk
from .link import Away, Backoff, Link
from .node import Node


class Standby:
    def __init__(self, node: Node, link: Link, on_change: Callable[[], None]) -> None:
        self._link = link
        self._on_change = on_change
        self._file = node.state / "standby.json"
        self._kept: list[dict[str, Any]] = disk.load(self._file) or []
        self._listed: list[dict[str, Any]] = []  # with presigned URLs and envs, so it stays in memory
        self._lock = threading.Lock()
        self._wanted = threading.Event()

    def hooks(self, when: str) -> list[dict[str, Any]]:
        """Each has its `job`, `body`, `run_env`, `env_names` and, unless a restart has lost them, `envs`."""
        envs = {hook["job"]: _envs(hook) for hook in self._listed}
        return [{**hook, "envs": envs.get(hook["job"], {})} for hook in self._kept if hook["when"] == when]

    def follow(self, listed: list[dict[str, Any]]) -> None:
        self._listed = listed
        self._keep({})
        if len(self._kept) < len(listed):
            self._wanted.set()

    def fetch(self) -> None:
        """A thread of its own, so that a bucket which does not answer holds up no sync."""
        backoff = Backoff(self._link, longest=30)
        while True:
            self._wanted.wait()
            self._wanted.clear()
            for hook in self._listed:
                if _source(hook) in self._bodies():
                    continue
                try:
                    self._keep({_source(hook): json.loads(self._link.get(hook["body_url"]))})
                except (Away, ValueError):
                    self._wanted.set()
            if len(self._kept) < len(self._listed):
                backoff.pause()
            else:
                backoff.reset()

    def _bodies(self) -> dict[str, Any]:
        return {hook["source"]: hook["body"] for hook in self._kept}

    def _keep(self, fetched: dict[str, Any]) -> None:
        with self._lock:
            bodies = {**self._bodies(), **fetched}
            kept = [
                {**_less_envs(hook), "source": source, "body": bodies[source]}
                for hook, source in ((hook, _source(hook)) for hook in self._listed)
                if source in bodies
            ]
            if kept == self._kept:
                return
            disk.save_if_possible(self._file, kept)
            self._kept = kept
        self._on_change()


def _envs(hook: dict[str, Any]) -> dict[str, str]:
    return {name: hook["run_env"][name] for name in hook.get("env_names", ())}


def _less_envs(hook: dict[str, Any]) -> dict[str, Any]:
    envs = _envs(hook)
    run_env = {name: value for name, value in hook["run_env"].items() if name not in envs}
    return {"when": hook["when"], "job": hook["job"], "run_env": run_env, "env_names": list(envs)}


def _source(hook: dict[str, Any]) -> str:
    """Tells one body from another. The rest of the URL changes with every signature."""
    return f"{hook['job']} {urlsplit(hook['body_url']).path}"

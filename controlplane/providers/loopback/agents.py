"""Starts the nodes' agents, restarts those that die, and ends a node's processes."""

import compileall
import fcntl
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from controlplane.agent import processes
from controlplane.agent.buckets import mountpoints
from controlplane.agent.container import engine
from controlplane.providers.loopback.disk import remove_tree
from controlplane.providers.loopback.records import NodeDir

MARKER_VARIABLE = "SKYLESS_NODE"
GRACE = 3.0
PACKAGE = "skyless_agent"
SOURCE = Path(processes.__file__).parent

_BOOTSTRAP = (
    "import os, sys; sys.path.insert(0, os.path.dirname(sys.argv[1])); "
    f"from {PACKAGE}.__main__ import main; sys.exit(main(sys.argv[1:]))"
)
_BOOT_SECONDS = 30
_PROMPT_STARTS = 4  # after this many in quick succession, the pause between starts doubles
_LONGEST_PAUSE = 30
_HEALTHY_SECONDS = 60


def install(parent: Path) -> None:
    """Put a copy of the agent in `parent`, where no upgrade of Skyless will change it."""
    installed = parent / PACKAGE
    if installed.exists():
        return
    if os.access(SOURCE, os.W_OK):
        compileall.compile_dir(SOURCE, quiet=2)  # compiled once, and copied with the times that keep it valid
    draft = parent / f".{PACKAGE}.new"
    remove_tree(draft)
    shutil.copytree(SOURCE, draft, ignore=shutil.ignore_patterns("*.pyc.*"))
    draft.chmod(0o755)
    draft.rename(installed)


class Agents:
    """Callers hold the attempt's lock, so nothing is started while its node is being ended."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._children: dict[NodeDir, subprocess.Popen[bytes]] = {}
        self._starts: dict[NodeDir, tuple[int, float]] = {}  # how many in quick succession, and when the last was

    def reap(self) -> None:
        with self._guard:
            self._children = {node: child for node, child in self._children.items() if child.poll() is None}
            long_ago = time.monotonic() - _HEALTHY_SECONDS
            self._starts = {node: starts for node, starts in self._starts.items() if starts[1] > long_ago}

    def wanted(self, node: NodeDir) -> bool:
        """Whether the node has no agent, and it is time to start one."""
        with self._guard:
            child = self._children.get(node)
            if child and child.poll() is None:
                return False
            count, last = self._starts.get(node, (0, 0.0))
        if count >= _PROMPT_STARTS and time.monotonic() - last < min(2 ** (count - _PROMPT_STARTS), _LONGEST_PAUSE):
            return False
        return not _booting(node) and not _holds_lock(node)

    def start(self, node: NodeDir) -> None:
        now = time.monotonic()
        with self._guard:
            count, last = self._starts.get(node, (0, now))
            self._starts[node] = (count + 1 if now - last < _HEALTHY_SECONDS else 1, now)
        env = json.loads(node.settings_file.read_bytes())["env"]
        with (node.path / "agent.log").open("ab") as log:
            child = subprocess.Popen(
                [os.path.realpath(sys.executable), "-I", "-S", "-c", _BOOTSTRAP, node.path],
                cwd=node.path,
                env={**env, MARKER_VARIABLE: node.marker},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        with self._guard:
            self._children[node] = child
        (node.path / "agent.spawned").write_text(str(child.pid))

    def end(self, nodes: list[NodeDir]) -> None:
        """End the agents and all that they started. The nodes share one grace period."""
        with ThreadPoolExecutor(max_workers=16) as pool:
            list(pool.map(self._end, nodes))

    def kill(self, nodes: list[NodeDir]) -> None:
        """As a power cut would. All are suspended before any is killed, so none lives to report another's end."""
        trees = [processes.Tree(MARKER_VARIABLE, node.marker, sudo=False) for node in nodes]
        for tree in trees:
            tree.freeze()
        for node, tree in zip(nodes, trees, strict=True):
            tree.kill()
            engine.stop(node.path, 0)
            self._forget(node)

    def _end(self, node: NodeDir) -> None:
        processes.end_marked(MARKER_VARIABLE, node.marker, GRACE)
        engine.stop(node.path, int(GRACE))
        self._forget(node)

    def _forget(self, node: NodeDir) -> None:
        with self._guard:
            child = self._children.pop(node, None)
            self._starts.pop(node, None)
        if child:
            child.kill()
            child.wait()
        mountpoints.detach_dead_buckets(node.path.parent)
        (node.path / "agent.spawned").unlink(missing_ok=True)


def _holds_lock(node: NodeDir) -> bool:
    with suppress(FileNotFoundError), (node.path / "agent.lock").open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _booting(node: NodeDir) -> bool:
    """An agent that an earlier control plane started may not have reached its lock yet."""
    spawned = node.path / "agent.spawned"
    try:
        pid = int(spawned.read_text())
        if time.time() - spawned.stat().st_mtime > _BOOT_SECONDS:
            return False
        os.kill(pid, 0)
    except (OSError, ValueError):
        return False
    try:
        return int((node.path / "agent.pid").read_text()) != pid
    except (OSError, ValueError):
        return True

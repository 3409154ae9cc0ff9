"""The thread that gives each of a node's mounts a `Tender`, and tells the rest of the agent how they stand.

For the node's own deadline, a job that is blocked on a held mount counts as one that waits for the control plane.
"""

from __future__ import annotations

import threading
import time
from typing import Callable

from ..link import Link
from ..node import RUN_MARKER, Node
from ..processes import Tree
from ..run import Run
from ..runs import Runs
from . import flush, mountpoints, open_files
from .mount import listed
from .tender import TICK, Tender

LOOK_EVERY = 5.0  # seconds between looks at whether a job is blocked
LONGEST_STAY = 12 * 3600.0  # past its deadline, of a paid node whose disk would take cached writes along


class Keeper:
    def __init__(self, node: Node, link: Link, runs: Runs, on_uploading: Callable[[bool, bool], None]) -> None:
        """`on_uploading` is told whether uploads are under way, and whether that should be reported at once."""
        self._node = node
        self._link = link
        self._runs = runs
        self._on_uploading = on_uploading
        self._tenders: dict[str, Tender] = {}
        self._blocked: set[Run] = set()
        self._look_at = 0.0
        self._due: tuple[float, float] | None = None  # since when the node has been due to stop, and when last asked
        self._closing = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._serve, daemon=True).start()

    def holds_node(self, keeps_disk: bool) -> bool:
        """Whether a node that is due to stop itself should stay for what it has yet to upload. Ask often."""
        now = time.monotonic()
        since = self._due[0] if self._due and now - self._due[1] < 60 else now
        self._due = since, now
        patience = float("inf") if self._node.costs_nothing else flush.PATIENCE if keeps_disk else LONGEST_STAY
        return now < since + patience and any(tender.uploading for tender in list(self._tenders.values()))

    def close(self) -> None:
        """Before the node's processes are ended: nothing is to be mounted again."""
        self._closing.set()

    def clear_up(self) -> None:
        """Once they are gone."""
        for root in (self._node.state, self._node.shared_root):
            mountpoints.detach_dead_buckets(root / "buckets")

    def _serve(self) -> None:
        while not self._closing.is_set():
            mounts = {mount.record["id"]: mount for mount in listed(self._node) if mount.folder is None}
            for name in self._tenders.keys() - mounts.keys():
                self._tenders.pop(name).retired.set()
            for name, mount in mounts.items():
                if name not in self._tenders:
                    self._tenders[name] = Tender(mount, self._link, self._runs, self._closing)
                self._tenders[name].mount = mount
            uploading = any(tender.uploading for tender in self._tenders.values())
            self._on_uploading(uploading, all(run.record.ended for run in self._runs.open()))
            self._note_blocked(any(mount.held.exists() for mount in mounts.values()))
            self._closing.wait(TICK)

    def _note_blocked(self, held: bool) -> None:
        if held and time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + (LOOK_EVERY if held else 0)
        going = [run for run in self._runs.open() if held and run.record.outcome is None]
        trees = {run: Tree(RUN_MARKER, run.marker, sudo=False).living() for run in going}
        blocked = {run for run, pids in trees.items() if any(map(open_files.waits_for_a_file, pids))}
        for run in blocked | self._blocked:
            run.note_waiting(run in blocked)
        self._blocked = blocked

"""Makes an attempt's nodes agree with its record."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from controlplane.agent.container import engine
from controlplane.agent.mounts_outside import remove_outside_paths
from controlplane.agent.processes import Survivors
from controlplane.providers.loopback import agents, environment
from controlplane.providers.loopback.disk import locked, remove_tree, write_private
from controlplane.providers.loopback.records import AttemptDir, DamagedRecord, Phase, Slot, all_attempts

logger = logging.getLogger(__name__)


class Fleet:
    """Nodes live in `root/DEPLOYMENT/ATTEMPT/node-N`, so even an empty directory says whose it is.

    Whoever passes a directory holds its lock.
    """

    def __init__(self, root: Path, endpoint_file: Path) -> None:
        self.root = root.resolve()
        self.agents = agents.Agents()
        self._endpoint_file = endpoint_file.absolute()

    def deployment(self, deployment: str) -> Path:
        return self.root / _file_name(deployment)

    def directory(self, deployment: str, attempt_id: str) -> AttemptDir:
        return AttemptDir(self.deployment(deployment) / _file_name(attempt_id))

    def settle(self, directory: AttemptDir) -> list[Slot]:
        """Finish whatever the record says is under way, and give the nodes that remain."""
        slots = directory.slots()
        if ending := [slot for slot in slots if slot.phase in (Phase.STOPPING, Phase.REMOVING)]:
            self.agents.end([directory.node(slot.index) for slot in ending])
            for slot in ending:
                if slot.phase is Phase.REMOVING:
                    engine.remove(directory.node(slot.index).path)
                    remove_tree(directory.node(slot.index).path)
                    slots.remove(slot)
                self._ended(directory, slot)
                if slot.phase is Phase.STOPPING:
                    slot.phase, slot.gpus = Phase.STOPPED, []
            directory.save(slots)
        self._bring_up(directory, slots)
        return slots

    def remove(self, directory: AttemptDir) -> None:
        """The record goes last, so the nodes are listed for as long as anything of them is left."""
        nodes, slots = set(directory.nodes_on_disk()), []
        with suppress(OSError):  # neither a damaged record nor a full disk may stand in the way
            if slots := directory.slots():
                nodes.update(directory.node(slot.index) for slot in slots)
                directory.condemn(slots)
                directory.save(slots)
        self.agents.end(list(nodes))
        for node in nodes:
            engine.remove(node.path)
        remove_outside_paths(directory.path)
        for path in list(directory.path.iterdir()):
            if path != directory.record_file:
                remove_tree(path)
        for slot in slots:
            self._ended(directory, slot)
        remove_tree(directory.path)

    def revive(self) -> None:
        """Do what a machine's init would: see that every node that should be running has an agent."""
        self.agents.reap()
        for directory in all_attempts(self.root):
            try:
                if not any(self._neglected(directory, slot) for slot in directory.slots()):
                    continue
                with locked(directory.path, wait=False) as held:
                    if held:
                        self._tend(directory)
            except DamagedRecord:
                continue  # `observe` reports it
            except (OSError, ValueError, Survivors) as error:
                logger.warning("Could not revive the nodes in %s: %s", directory.path, error)

    def _neglected(self, directory: AttemptDir, slot: Slot) -> bool:
        return slot.phase is Phase.STARTING or self._lacks_agent(directory, slot)

    def _tend(self, directory: AttemptDir) -> None:
        self._bring_up(directory, directory.slots())

    def _ended(self, directory: AttemptDir, slot: Slot) -> None:
        """Called when a node that is stopping, or being removed, has no process left. Its record has yet to say so."""

    def _lacks_agent(self, directory: AttemptDir, slot: Slot) -> bool:
        # The agent is looked for first: one that halts writes its file before it lets go of its lock.
        return (
            slot.phase is Phase.RUNNING
            and self.agents.wanted(directory.node(slot.index))
            and directory.phase(slot) is Phase.RUNNING
        )

    def _bring_up(self, directory: AttemptDir, slots: list[Slot]) -> None:
        if starting := [slot for slot in slots if slot.phase is Phase.STARTING]:
            self._install_agent(directory)
            for slot in starting:
                self._prepare(directory, slot)
                slot.phase = Phase.RUNNING
            directory.save(slots)
        for slot in slots:
            if self._lacks_agent(directory, slot):
                self.agents.start(directory.node(slot.index))

    def _install_agent(self, directory: AttemptDir) -> None:
        agents.install(directory.path)

    def _prepare(self, directory: AttemptDir, slot: Slot) -> None:
        node = directory.node(slot.index)
        if not node.settings_file.exists():
            remove_tree(node.path)
            node.home.mkdir(parents=True)
            environment.make_venv(node.home)
        node.halted_file.unlink(missing_ok=True)
        write_private(node.settings_file, json.dumps(self._settings(directory, slot)))

    def _settings(self, directory: AttemptDir, slot: Slot) -> dict[str, Any]:
        node = directory.node(slot.index)
        return {
            "format": 1,
            **slot.boot,
            "index": slot.index,
            "endpoint_file": str(self._endpoint_file),
            "home": str(node.home),
            "shared_root": str(directory.path),
            "marker": node.marker,
            "gpus": slot.gpus,
            "env": environment.job_environment(node.home, os.environ),
            "costs_nothing": True,
            "poweroff": None,
        }


def _file_name(identifier: str) -> str:
    if not identifier.strip("."):
        raise ValueError(f"{identifier!r} cannot be an id")
    return quote(identifier, safe="")

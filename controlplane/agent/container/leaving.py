"""What becomes of the container when the agent ends its own node."""

from __future__ import annotations

from .. import disk
from ..node import KILL_GRACE, Node
from . import engine, layout


def leave(node: Node) -> None:
    """It stops. If the node's directory has been removed, nothing else knows of it, and so it goes."""
    try:
        if (node.directory / "agent.lock").exists():
            engine.stop(node.directory, int(KILL_GRACE))
        else:
            engine.discard(engine.find(engine.as_the_account(node.env), sudo=node.own_system), layout.name(node))
    except OSError as error:
        disk.say(f"cannot stop the container: {error}")

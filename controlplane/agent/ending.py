"""Ends a run's processes: one SIGTERM, the grace that the run is due, then SIGKILL.

Both decisions are made while the processes are suspended. A suspended script cannot exit, so it either ended by itself
or was interrupted, and never something in between. A SIGTERM waits until they are let go, so one that a restarted agent
sends again is merged with the first.
"""

from __future__ import annotations

import signal
import time

from . import disk
from .container import wanted
from .node import KILL_GRACE, RUN_MARKER, SCRIPT_MARKER
from .processes import Survivors, Tree, countdown
from .run import Run
from .stage import Stage

DRAINING = 3.0  # seconds for the last output of a container's processes to reach the log


def catch(run: Run, stage: Stage, whole_run: bool) -> bool:
    """Whether the script was still going. If so it is left suspended, and `end` or `end_script` must follow."""
    marker = (RUN_MARKER, run.marker) if whole_run else (SCRIPT_MARKER, run.script_marker(stage.name))
    tree, *outside = _trees(run, *marker)
    if outside:
        from .container import tree as inside

        inside.bar(run, stage.name)
    frozen = tree.freeze()
    script = inside.script(run, stage.name) if outside else stage.script()
    if not stage.has_ended() and (script is None or tree.holds(script)):
        return True
    tree.send(frozen, signal.SIGCONT)
    return False


def end(run: Run) -> None:
    """Returns only when they are gone: until then the job holds its GPUs, and must not be reported as ended."""
    tree, *outside = _trees(run, RUN_MARKER, run.marker)
    _end(run, tree)
    for tree in outside:
        if run.record.signalled:
            tree.await_exit(set(tree.living()), countdown(DRAINING))
        _kill(run, tree)


def end_script(run: Run, name: str) -> None:
    """Ends one script and what it started, and leaves the rest of the run alone."""
    tree, *outside = _trees(run, SCRIPT_MARKER, run.script_marker(name))
    try:
        tree.end(KILL_GRACE)
        for tree in outside:
            tree.await_exit(set(tree.living()), countdown(DRAINING))
            tree.kill()
    except Survivors as error:
        disk.say(f"job {run.job}: {error}")


def _end(run: Run, tree: Tree) -> None:
    if run.record.signalled:
        asked = set(tree.living())
    else:
        asked = tree.freeze()
        _set_aside_torn_files(run, tree, killing=False)
        tree.send(asked, signal.SIGTERM)
        if asked:
            run.update(signalled=True, **({"ended_at": time.time()} if run.record.outcome == "preempted" else {}))
    tree.send(asked, signal.SIGCONT)
    if asked and not tree.await_exit(asked, lambda: _grace_left(run)):
        _set_aside_torn_files(run, tree, killing=True)
        _kill(run, tree)


def _set_aside_torn_files(run: Run, tree: Tree, killing: bool) -> None:
    if run.record.recoverable and run.node.mounted.exists() and type(tree) is Tree:  # a container's ids are its own
        from .buckets import torn

        torn.set_aside(run, tree.freeze(), killing=killing)


def _grace_left(run: Run) -> float:
    """A notice is used in full. Any other grace counts from when it is first seen: a later one can only shorten it."""
    record, now = run.record, time.time()
    kill_at = record.kill_at
    if kill_at is None or record.outcome != "preempted":
        latest = now + (KILL_GRACE if record.grace is None or record.outcome != "cancelled" else record.grace)
        if kill_at is None or latest < kill_at:
            kill_at = latest
            run.update(kill_at=kill_at)
    return kill_at - now


def _kill(run: Run, tree: Tree) -> None:
    while True:
        try:
            return tree.kill()
        except Survivors as error:
            disk.say(f"job {run.job}: {error}")


def _trees(run: Run, variable: str, value: str) -> list[Tree]:
    """First where scripts run. If that is a container, then the machine, whose processes only serve those inside."""
    here = Tree(variable, value, sudo=run.node.own_system)
    if not wanted.of(run.node):
        return [here]
    from .container import tree

    inside = tree.of(run.node, variable, value)
    return [inside, here] if inside else [here]

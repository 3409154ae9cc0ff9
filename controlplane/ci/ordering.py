"""Which of two moves of a ref came first. Deliveries arrive in any order, so their own order is no evidence.

Where nothing proves an order there is none, and both run: a spare job costs less than cancelling the newer one.
"""

from collections.abc import Sequence

from controlplane.store.triggers import Move


def superseder(move: Move, history: Sequence[Move]) -> Move | None:
    """The latest move that outdates this one."""
    latest = None
    for each in history:
        if each.supersedes and precedes(move, each, history) and (latest is None or precedes(latest, each, history)):
            latest = each
    return latest


def precedes(one: Move, other: Move, history: Sequence[Move]) -> bool:
    # A force push can make a circle of the commits, a forge may stamp a payload late, and its API may lag.
    remade = one.before is None and other.commit is None and one.number > other.number  # a deleted ref, perhaps
    linked = (_leads(one.commit, other.before, history) and not remade) - _leads(other.commit, one.before, history)
    timed = 0 if one.at is None or other.at is None else (one.at < other.at) - (one.at > other.at)
    asked = 0
    if one.commit != other.commit and max(one, other, key=lambda move: move.number).newest:
        asked = 1 if one.number < other.number else -1
    return {linked, timed, asked} - {0} == {1}


def _leads(start: str | None, end: str | None, history: Sequence[Move]) -> bool:
    if start is None or end is None:
        return False
    reached, grown = {start}, True
    while grown and end not in reached:
        more = {move.commit for move in history if move.commit and move.before in reached} - reached
        reached, grown = reached | more, bool(more)
    return end in reached

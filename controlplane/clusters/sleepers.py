"""Starting and ending the execution of a `Sleeper`.

News raises the record's version, so an execution that goes to sleep without having seen it loses that commit.
"""

from controlplane.clusters.requests import EXECUTION_CHECK_SECONDS
from controlplane.store import executions
from controlplane.store.queries import set_due
from controlplane.store.records import Sleeper
from controlplane.store.work import Work


def rouse(work: Work, sleeper: Sleeper) -> None:
    work.touch(sleeper)
    if sleeper.machine is None:
        executions.drive(work, sleeper, sleeper.MACHINE)
        set_due(sleeper, work.now + EXECUTION_CHECK_SECONDS)


def sleep(work: Work, sleeper: Sleeper, until: float | None) -> None:
    """The schedule rouses it within a minute after `until`."""
    executions.drive(work, sleeper, None)
    set_due(sleeper, until)

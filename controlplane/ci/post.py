"""The step of the `letter` machine: send, and on failure try again later."""

import random
from collections.abc import Callable, Mapping

from controlplane.ci.calls import Failed
from controlplane.clusters import sleepers
from controlplane.clusters.steps import DONE, Execution, Outcome
from controlplane.store import executions
from controlplane.store.letters import Letter
from controlplane.store.work import Work, atomically
from controlplane.telemetry import count, logger

LONGEST_WAIT_SECONDS = 32  # in an execution. For a longer pause the letter sleeps
LONGEST_PAUSE_SECONDS = 3600
PATIENCE_SECONDS = 3 * 24 * 3600
PROBLEM_LENGTH = 500

Courier = Callable[[Letter], None]  # raises `Failed`, and may be called again after it has succeeded


def send(execution: Execution, couriers: Mapping[str, Courier]) -> Outcome:
    read, failure = _letter(Work(), execution), None
    try:
        couriers[read.topic](read)
    except Failed as met:
        failure = met
    except Exception:  # so that this too backs off, and ends
        logger.exception("A letter could not be sent", record=read.id, topic=read.topic)
        failure = Failed("the control plane failed; its log has the cause")

    def note(work: Work) -> Outcome:
        letter = _letter(work, execution)
        if letter.revision != read.revision:
            return Outcome("again")
        if failure:
            return _after_failure(work, letter, failure)
        letter.sent_at, letter.problem = work.now, None
        sleepers.sleep(work, letter, None)
        return DONE

    return atomically(note)


def pause(failures: int) -> int:
    return min(2 << min(failures - 1, 16), LONGEST_PAUSE_SECONDS)


def _after_failure(work: Work, letter: Letter, failure: Failed) -> Outcome:
    letter.failures, letter.problem = letter.failures + 1, str(failure)[:PROBLEM_LENGTH]
    seconds = min(max(pause(letter.failures), failure.retry_after), LONGEST_PAUSE_SECONDS)
    if failure.final or work.now > letter.posted_at + PATIENCE_SECONDS:
        letter.abandoned_at = work.now
        work.then(lambda: logger.warning("Gave up on a letter", record=letter.id, problem=letter.problem))
        work.then(lambda: count("AbandonedLetters"))
        sleepers.sleep(work, letter, None)
    elif seconds <= LONGEST_WAIT_SECONDS:
        return Outcome("wait", seconds + random.randint(0, seconds // 2))  # or a sweep's letters all come back at once
    else:
        sleepers.sleep(work, letter, work.now + seconds)
    return DONE


def hand_over(execution: Execution) -> None:
    atomically(lambda work: executions.drive(work, _letter(work, execution), Letter.MACHINE))


def _letter(work: Work, execution: Execution) -> Letter:
    letter = work.need(Letter, Letter.key(execution.id))
    execution.check(letter)
    return letter

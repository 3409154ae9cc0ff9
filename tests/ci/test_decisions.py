"""The decisions that triggers make in memory."""

import random
from datetime import datetime
from itertools import pairwise

import pytest

from controlplane.ci import cron, filters, ordering, statuses
from controlplane.ci.forges.protocol import Status
from controlplane.store.triggers import Move
from skyless.spec.errors import InvalidInputError


def pushes(draw, *, forced_back, timed):
    """In the order in which they were made."""
    commits = ["start"]
    for number in range(draw.randint(2, 8)):
        earlier = [each for each in commits if each != commits[-1]]
        commits.append(draw.choice(earlier) if forced_back and earlier and draw.random() < 0.3 else f"c{number}")
    return [(before, after, float(at) if timed else None) for at, (before, after) in enumerate(pairwise(commits))]


@pytest.mark.parametrize(("forced_back", "timed"), [(False, False), (False, True), (True, True)])
def test_in_no_order_of_delivery_does_a_push_outdate_a_later_one(forced_back, timed):
    for seed in range(300):
        draw = random.Random(seed)
        made = pushes(draw, forced_back=forced_back, timed=timed)
        delivered = draw.sample(range(len(made)), draw.randint(2, len(made)))  # some are lost
        history = [Move(number, *made[index]) for number, index in enumerate(delivered)]
        for move in history:
            newer = ordering.superseder(move, history)
            assert newer is None or delivered[newer.number] > delivered[move.number], seed
        if not forced_back and (timed or len(delivered) == len(made)):
            survivors = [delivered[move.number] for move in history if not ordering.superseder(move, history)]
            assert survivors == [max(delivered)], seed


@pytest.mark.parametrize(
    "history",
    [
        pytest.param([Move(1, "b", "c", at=10), Move(2, "a", "b", at=11)], id="stamped late"),
        pytest.param([Move(1, "b", "c", at=15), Move(2, "a", "b", at=10, newest=True)], id="the API lags"),
        pytest.param([Move(1, "b", None), Move(2, None, "b")], id="deleted and made again"),
    ],
)
def test_evidence_that_disagrees_or_reads_both_ways_outdates_nothing(history):
    assert [ordering.superseder(move, history) for move in history] == [None, None]


@pytest.mark.parametrize(
    ("patterns", "wanted"),
    [
        ([], ["main", "release/1", "release/old", "Main"]),
        (["main"], ["main"]),
        (["release/*", "!release/old"], ["release/1"]),
        (["!release/*"], ["main", "Main"]),
        (["!release/*", "release/1"], ["main", "release/1", "Main"]),
    ],
)
def test_the_last_pattern_that_fits_a_branch_decides(patterns, wanted):
    assert [name for name in ("main", "release/1", "release/old", "Main") if filters.matches(patterns, name)] == wanted


@pytest.mark.parametrize(
    ("patterns", "wanted"),
    [
        (["/src/"], ["src/a.py", "src/a.md"]),
        (["src/**"], ["src/a.py", "src/a.md"]),
        (["*.py"], ["src/a.py", "docs/src/b.py"]),
        (["!*.md", "!docs/"], ["src/a.py", ".env"]),
    ],
)
def test_paths_are_matched_as_git_would(patterns, wanted):
    paths = ["src/a.py", "src/a.md", "docs/src/b.py", ".env"]
    assert list(filter(filters.path_spec(patterns).match_file, paths)) == wanted


@pytest.mark.parametrize(
    ("expression", "after", "runs"),
    [
        ("30 2 * * *", "2026-03-28T12:00+01:00", ["2026-03-29T03:00+02:00", "2026-03-30T02:30+02:00"]),
        ("30 2 * * *", "2026-10-24T12:00+02:00", ["2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"]),
        ("30 2 * * *", "2026-10-25T02:10+01:00", ["2026-10-26T02:30+01:00"]),
        ("0 * * * *", "2026-10-25T01:30+02:00", ["2026-10-25T02:00+02:00", "2026-10-25T02:00+01:00"]),
        (" @Daily ", "2026-01-01T00:00+01:00", ["2026-01-02T00:00+01:00"]),
        ("0  9 * * MON-fri", "2026-12-25T09:00+01:00", ["2026-12-28T09:00+01:00"]),
    ],
)
def test_a_schedule_keeps_to_its_zone_when_the_clocks_change(expression, after, runs):
    moment = datetime.fromisoformat(after).timestamp()
    for run in runs:
        moment = cron.next_run(expression, "Europe/Berlin", moment)
        assert moment == datetime.fromisoformat(run).timestamp(), run


def test_any_text_is_a_schedule_or_a_clear_error():
    draw, outcomes = random.Random(1), set()
    words = [
        "*",
        "*",
        "*",
        "1",
        "*/5",
        "*/0",
        "31",
        "2",
        "L",
        "5#2",
        "-1",
        "mon",
        "1-",
        ",",
        "²",
        "9" * 5000,
        "1/",
        "7-1",
    ]
    for _ in range(500):
        try:
            outcomes.add(cron.next_run(" ".join(draw.choices(words, k=5)), "UTC", 1e9) > 1e9)
        except InvalidInputError as error:
            outcomes.add(str(error)[:7])
    assert outcomes == {True, "--cron:"}


@pytest.mark.parametrize(
    ("told", "shown"),
    [
        ("1 running, 2 running, 1 failed, 2 succeeded", "2 succeeded"),
        ("1 running, 2 succeeded, 1 failed", "2 succeeded"),
        ("1 running, 2 running, 2 cancelled, 1 succeeded", "1 succeeded"),
        ("1 running, 2 running, 1 cancelled", "2 running"),
        ("1 running, 1 cancelled", "1 cancelled"),
        ("1 succeeded, 2 running, 2 cancelled", "1 succeeded"),
        ("1 running, 2 running, 1 succeeded, 2 cancelled", "1 succeeded"),
        ("1 failed, 9 running, 9 succeeded", "1 failed"),
        ("9 succeeded, 1 running", "1 running"),
    ],
)
def test_of_two_runs_of_one_commit_the_later_speaks_unless_it_was_cancelled_or_a_forks(told, shown):
    standing = None
    for number, state in map(str.split, told.split(",")):
        report = statuses.Report("t", int(number), "a/b", Status("c", "x", state, ""), fork=number == "9")
        standing = statuses.revised(standing, report)
    assert f"{standing.delivery} {standing.status.state}" == shown

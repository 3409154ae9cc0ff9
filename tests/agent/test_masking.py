import random
import re

import pytest

from controlplane.agent import masking
from controlplane.agent.masking import Masker
from skyless.spec.wire.secrets import SHORTEST_MASKED
from tests.agent.rig import until

KEY = "hf_0123456789abcdef"
WAIT = "until [ -e go ]; do sleep 0.02; done"


def test_however_output_is_cut_the_same_bytes_are_masked():
    chance = random.Random(7)
    for _ in range(1500):
        values = [bytes(chance.choices(b"ab", k=chance.randint(4, 9))) for _ in range(3)]
        text = b"".join(chance.choice([*values, values[0][:-1], b"a", b"b", b"-"]) for _ in range(12))
        covered = {at + n for v in values for at in range(len(text)) if text.startswith(v, at) for n in range(len(v))}
        wanted = bytes(ord("*") if at in covered else byte for at, byte in enumerate(text))
        masker, cuts = Masker(values), sorted(chance.choices(range(len(text)), k=chance.randint(0, 30)))
        shown = [masker.feed(text[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert re.sub(rb"\*+", b"*", b"".join(shown) + masker.release()) == re.sub(rb"\*+", b"*", wanted)


def test_only_what_may_begin_a_value_is_held_back():
    masker = Masker([KEY.encode()])
    assert masker.feed(b"\r 40%|####  | hf_1") == b"\r 40%|####  | hf_1"
    assert (masker.feed(b" hf_01"), masker.holds_little) == (b" ", False)
    assert (masker.feed(b"x epoch"), masker.holds_little) == (b"hf_01x epoc", True)
    assert (masker.release(), masker.holds_little) == (b"h", False)
    assert masker.feed(KEY[1:].encode() + b"\n") == b"***\n"


def test_the_latest_secrets_are_remembered_within_a_bound(monkeypatch):
    monkeypatch.setattr(masking, "_known", {})
    monkeypatch.setattr(masking, "REMEMBERED", 1)
    for value in ("first-value", "later-value", "short", "final-value"):
        masking.remember([value])
    assert masking.known() == [b"later-value", b"final-value"]
    assert b"first-value" in masking.known(["first-value"])
    assert masking.SHORTEST == SHORTEST_MASKED


def test_secrets_are_masked_in_the_log_on_disk_and_in_the_bucket_and_envs_are_not(node):
    pem = "-----BEGIN KEY-----\nc2VjcmV0LWtleS1saW5l\nend\n"
    script = """
        echo "$KEY $KEY$KEY $PLAIN $SHORT"
        for ((i = 0; i < ${#KEY}; i++)); do printf %s "${KEY:i:1}" >&2; sleep 0.002; done; echo
        printf %s "$PEM"; printf %s "$PEM" | sed 's/^/> /; s/$/\r/'
        head -c 65530 /dev/zero | tr '\\0' . | cat - <(echo $KEY) | tail -c 30 | tr -d .
        printf %s "${KEY:0:6}"
    """
    values = {"KEY": KEY, "PEM": pem, "SHORT": "true", "PLAIN": "an-ordinary-env"}
    job = node.run(script, setup="set -x; : $KEY", secrets=values, env_names=["PLAIN"])
    lines = [b"*** ****** an-ordinary-env true", b"***", b"***", b"> ***\r", b"> ***\r", b"> end\r", b"***", b"hf_012"]
    assert job.log.split(b"\n")[1:] == lines
    assert job.log.split(b"\n")[0].endswith(b"+ : ***")
    assert (node.home / "sky_logs/1/run.log").read_bytes() == job.log


def test_a_prompt_that_ends_like_the_start_of_a_secret_is_shown_while_the_job_waits(node):
    job = node.plane.submit(f'printf "epoch"; {WAIT}; echo "${{KEY:1}}"', secrets={"KEY": KEY})
    until(lambda: job.log == b"epoch")
    (node.workdir / "go").touch()
    node.finish(job)
    assert job.log == b"epoch***\n"


def test_a_saved_value_is_masked_in_later_jobs_in_hooks_and_in_the_agents_own_words(node):
    node.run(setup="echo $KEY > saved", secrets={"KEY": KEY})
    hook = node.plane.submit_hooks("cat saved")
    node.finish(hook)
    assert (node.run("cat saved").log, hook.log) == (b"***\n", b"***\n")
    failed = node.run("true", envs={f"{KEY}=": "a name that the agent quotes"})
    assert "'***='" in failed.report.detail
    assert failed.log.decode() == failed.report.detail + "\n"


@pytest.mark.parametrize("restarted", [False, True])
def test_the_envs_of_hooks_on_standby_are_not_on_disk_and_no_hook_runs_without_them(node, restarted):
    job = node.plane.submit_hooks('echo "${#KEY}"', standby="notice", run_env={"KEY": KEY}, env_names=["KEY"])
    until(lambda: (node.directory / "state/standby.json").exists())
    node.plane.stop()
    if restarted:
        node.kill()
        node.start()
    node.give_notice()
    assert until(lambda: node.record(job).get("outcome")) == ("failed" if restarted else "succeeded")
    log = (node.directory / f"state/runs/{job.id}/log").read_text()
    assert "the agent restarted" in log if restarted else log == f"{len(KEY)}\n"
    files = [path for path in node.directory.rglob("*.json") if path.is_file()]
    assert [path for path in files if KEY in path.read_text()] == []

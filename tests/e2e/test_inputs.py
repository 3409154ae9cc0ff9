"""What a user types reaches the job unchanged, and nothing else of theirs does."""

import base64
import hashlib
import json
import secrets
import socket

import psutil
import pytest

from tests.harness import Gate, until

AWKWARD = {
    "SPACED": "a b=c",
    "QUOTED": 'it\'s "x"',
    "WINDOWS": r"C:\new",
    "COMMAND": "$(echo no)",
    "LINES": "one\n\ttwo",
}
LOOKALIKES = {"VERSION": "3.10", "AGENT": "007", "FLAG": "True", "NORWAY": "no"}
DUMP_ENV = "python -c 'import json, os; print(json.dumps(dict(os.environ)))'"


def environments(done, names):
    return [{name: env.get(name) for name in names} for env in map(json.loads, done.stdout.splitlines())]


def test_awkward_values_from_yaml_reach_setup_and_run_unchanged(shared_home):
    done = shared_home.launch("dev", shared_home.task(envs=AWKWARD, setup=DUMP_ENV, run=DUMP_ENV))

    assert environments(done, AWKWARD) == [AWKWARD, AWKWARD]


def test_awkward_values_from_flags_reach_setup_and_run_unchanged_past_a_bashrc(shared_home):
    flags = [f"--env={name}={value}" for name, value in AWKWARD.items()]
    task = shared_home.task(envs={"SPACED": None}, setup=f"echo export QUOTED=x > ~/.bashrc; {DUMP_ENV}", run=DUMP_ENV)

    assert environments(shared_home.launch("dev", task, *flags), AWKWARD) == [AWKWARD, AWKWARD]
    assert environments(shared_home.run("exec", "dev", task, *flags), AWKWARD) == [AWKWARD]


def test_awkward_values_can_be_substituted_into_paths(shared_home):
    for name, value in AWKWARD.items():
        shared_home.write(f"from {value}", f"{name}\n")
    mounts = {f"~/to ${{{name}}}": f"from ${{{name}}}" for name in AWKWARD}
    run = "cat " + " ".join(f'~/"to ${name}"' for name in AWKWARD)
    shared_home.write(f"{AWKWARD['LINES']}/marker", "workdir\n")
    task = shared_home.task(envs=AWKWARD, workdir="$LINES", file_mounts=mounts, run=f"{run} marker")

    assert shared_home.launch("dev", task).stdout.split() == [*AWKWARD, "workdir"]


@pytest.mark.parametrize("quote", ['"', ""], ids=["quoted", "bare"])
def test_text_that_looks_like_a_number_or_a_boolean_stays_text(shared_home, quote):
    cluster = f"typed{len(quote)}"
    pairs = ", ".join(f"{name}: {quote}{value}{quote}" for name, value in LOOKALIKES.items())
    for name in LOOKALIKES.values():
        text = f"name: {quote}{name}{quote}\nenvs: {{{pairs}}}\nresources: {{labels: {{{pairs}}}}}\nrun: {DUMP_ENV}"
        done = shared_home.launch(cluster, shared_home.write("typed.yaml", text))
        assert environments(done, LOOKALIKES) == [LOOKALIKES]

    shared_home.run("api", "stop")  # what follows is read back from disk

    assert shared_home.json("status", cluster)[0]["labels"] == LOOKALIKES
    assert [job["name"] for job in reversed(shared_home.json("queue", cluster))] == list(LOOKALIKES.values())


def test_files_saved_with_crlf_behave_like_their_lf_copies(shared_home):
    files = {
        "task.yaml": """\
workdir: windows
envs:
  PLAIN: plain
  BLOCK: |
    two
    lines
setup: |
  if true; then
    echo set up
  fi
run: |
  printf '[%s]' "$PLAIN" "$BLOCK" \\
    "$BARE" "$WRAPPED" "$HIDDEN"
  ls
""",
        "vars.env": '# a comment\nBARE=bare\nWRAPPED="over\nlines"\n',
        "secret.env": "HIDDEN=hidden\n",
        "windows/.skyignore": "*.log\nbuild/\n",
        "windows/notes.txt": "kept\n",
        "windows/debug.log": "",
        "windows/build/out": "",
    }
    for name, text in files.items():
        shared_home.write(name, text.replace("\n", "\r\n"))

    done = shared_home.launch("crlf", "task.yaml", "--env-file", "vars.env", "--secret-file", "secret.env", text=False)

    assert done.stdout == b"set up\n[plain][two\nlines\n][bare][over\nlines][hidden]notes.txt\n"
    assert shared_home.run("exec", "crlf", "cat notes.txt", text=False).stdout == b"kept\r\n"


def test_a_script_of_over_a_megabyte_runs_and_stays_out_of_the_table(home):
    lines = [f"line {number}" for number in range(100_000)]
    task = home.write("long.yaml", "run: |\n" + "".join(f"  echo {line}\n" for line in lines))
    assert task.stat().st_size > 1 << 20

    assert home.launch("long", task).stdout.splitlines() == lines
    assert home.run("exec", "long", task).stdout.splitlines() == lines

    # A line of the journal is one write, so it is longer than any item in it. This bound is that of an execution's
    # payload, and well within an item's 400 KB.
    writes = (home.path / "data/journal").read_bytes().splitlines()
    assert any(b'"long"' in write for write in writes)
    assert max(map(len, writes)) < 256 * 1024


def test_a_script_that_just_fits_in_a_request_stays_out_of_the_table(shared_home):
    done = shared_home.launch("dev", f": {'x' * 100_000}; echo end")

    assert done.stdout == "end\n"
    assert b"x" * 10_000 not in (shared_home.path / "data/journal").read_bytes()


def spellings(secret):
    """The secret, and what base64 makes of it at each alignment."""
    raw = secret.encode()
    return [raw, *(base64.b64encode(raw[skip:])[:-4] for skip in range(3))]


def test_secrets_reach_the_job_and_are_shown_and_stored_nowhere(home):
    values = {name: secrets.token_hex(16) for name in ("IN_YAML", "IN_FLAG", "IN_FILE", "IN_SHELL")}
    gate = Gate(home.root / "gate")
    digest = (
        "python -c 'import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())'"
        " < <(printf %s $IN_YAML $IN_FLAG $IN_FILE $IN_SHELL)"
    )
    task = home.task(secrets={"IN_YAML": values["IN_YAML"]}, setup=digest, run=f"{digest}; {gate.wait}")
    home.write("secret.env", f"IN_FILE={values['IN_FILE']}\n")
    flags = ("--secret", f"IN_FLAG={values['IN_FLAG']}", "--secret-file", "secret.env", "--secret", "IN_SHELL")
    shell = {"IN_SHELL": values["IN_SHELL"]}
    needles = [spelling for value in values.values() for spelling in spellings(value)]

    def leaks(*commands):
        places = {path: path.read_bytes() for path in home.path.rglob("*") if path.is_file() and not path.is_symlink()}
        places |= {process: str(process.info).encode() for process in psutil.process_iter(["cmdline"])}
        places |= {done.args[1]: (done.stdout + done.stderr).encode() for done in commands}
        for command in (("status", "-v"), ("status", "-o", "json"), ("api", "status", "-a", "-v"), ("queue", "safe")):
            places[command] = home.run(*command, text=False).stdout
        return [place for place, content in places.items() if any(needle in content for needle in needles)]

    launched = home.launch("safe", task, "-d", *flags, env=shell)
    until(lambda: home.jobs("safe") == {1: "RUNNING"})
    assert leaks(launched) == []

    gate.open()
    assert home.log("safe", 1).split() == [hashlib.sha256("".join(values.values()).encode()).hexdigest()] * 2
    refused = home.launch("refused", task, "--infra", "local", "--gpus", "H100:64", *flags, env=shell, code=1)
    assert home.run("exec", "safe", "echo ${IN_YAML-gone}").stdout == "gone\n"
    assert leaks(refused) == []

    home.run("exec", "safe", f"true {values['IN_SHELL']}")
    assert leaks(), "the same value in a script is stored, and the search must find it"


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_the_users_cloud_settings_neither_reach_jobs_nor_break_the_control_plane(home, closed_port):
    (home.user_home / ".aws").mkdir()
    (home.user_home / ".aws/config").write_text("[profile unfinished\n")
    home.env |= {
        "AWS_PROFILE": "no-such-profile",
        "AWS_DEFAULT_PROFILE": "no-such-profile",
        "AWS_ACCESS_KEY_ID": "made-up-id",
        "AWS_SECRET_ACCESS_KEY": "made-up-key",
        "AWS_SESSION_TOKEN": "made-up-token",
        "AWS_REGION": "xx-nowhere-1",
        "AWS_ENDPOINT_URL": f"http://{closed_port}",
        "AWS_ENDPOINT_URL_DYNAMODB": f"http://{closed_port}",
        "AWS_CA_BUNDLE": str(home.root / "missing.pem"),
        "AWS_USE_FIPS_ENDPOINT": "true",
        "AWS_USE_DUALSTACK_ENDPOINT": "true",
    }
    home.write("sent", "")

    env = json.loads(home.launch("dev", "--workdir", ".", f"test -e sent && {DUMP_ENV}").stdout)

    assert {name: value for name, value in env.items() if name.startswith("AWS_") or "made-up" in value} == {}
    home.run("down", "-y", "dev")
    assert home.node_dirs() == []


def test_a_dead_proxy_breaks_nothing_and_its_password_reaches_no_job(home, closed_port):
    names = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"]
    home.env |= dict.fromkeys(names, f"http://me:made-up@{closed_port}")
    home.write("sent", "")

    done = home.launch("dev", "--workdir", ".", f"test -e sent && {DUMP_ENV}")

    assert environments(done, names) == [dict.fromkeys(names, f"http://{closed_port}")]
    home.run("down", "-y", "dev")
    assert home.node_dirs() == []

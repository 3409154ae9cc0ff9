"""The real CLI on a local home of its own."""

import io
import json
import os
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from skyless.spec.local_home import LocalHome
from tests import forks

BIN = Path(sys.executable).parent
KEPT_VARIABLES = ("LANG", "TMPDIR", "USER", "LOGNAME", "PYTHONPYCACHEPREFIX")


def until(probe, timeout=60, every=0.05):
    """The first true value that `probe` returns. To spare the cores, it rests three times as long as a probe takes."""
    began = time.monotonic()
    deadline = began + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {probe}"
        time.sleep(max(every, min(3 * (time.monotonic() - began), 1)))
        began = time.monotonic()
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_until(pipe, wanted, timeout=60):
    """What the pipe gives from now until `wanted` is among it."""
    seen, deadline = b"", time.monotonic() + timeout
    while wanted not in seen:
        ready, _, _ = select.select([pipe], [], [], max(0, deadline - time.monotonic()))
        data = os.read(pipe.fileno(), 1 << 16) if ready else b""
        assert data, f"{wanted!r} never came, only {seen[-2000:]!r}"
        seen += data
    return seen


def _as_text(output):
    return io.TextIOWrapper(io.BytesIO(output), "utf-8", "replace").read()


class Gate:
    """Holds a script at the shell line `wait` until the test opens it."""

    def __init__(self, path):
        self.open = path.touch
        self.wait = f"until [ -e {shlex.quote(str(path))} ]; do sleep 0.1; done"


class Home:
    """A user with an empty HOME, a working directory, and a control plane that starts with the first command."""

    forks = None  # what `run` takes its processes from, where the session has one: see tests/forks.py

    def __init__(self, root, program=BIN / "skyless"):
        self.root, self.program = root, program
        self.path, self.user_home, self.cwd = root / "skyless home", root / "user", root / "project"
        self.user_home.mkdir(parents=True)
        self.cwd.mkdir()
        self.env = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ} | {
            "PATH": os.pathsep.join([str(root / "bin"), str(program.parent), os.environ["PATH"]]),
            "HOME": str(self.user_home),
            "SKYLESS_HOME": str(self.path),
            "AWS_EC2_METADATA_DISABLED": "true",
            "DOCKER_HOST": "unix:///dev/null/docker.sock",
            "SKYLESS_CATALOG_URL": str(Path(__file__).parent / "price_lists"),
        }
        self._started = []

    def run(self, *args, code=0, input="", env=None, text=True, timeout=120):
        """Run `skyless ARGS` and hold it to the exit code, unless that is None."""
        command, given = [self.program, *map(str, args)], (input or "").encode(errors="replace")
        options = {"cwd": self.cwd, "env": self.env | (env or {}), "input": given, "timeout": timeout}
        forked = self.forks and self.program == BIN / "skyless" and self.forks.run(command, **options)
        done = forked or subprocess.run(command, capture_output=True, **options)
        if text:
            done.stdout, done.stderr = _as_text(done.stdout), _as_text(done.stderr)
        said = f"skyless {args} exited {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
        assert code in (None, done.returncode), said
        assert "Traceback (most recent call last)" not in str(done.stderr), said
        return done

    def json(self, *args, **options):
        return json.loads(self.run(*args, "-o", "json", **options).stdout)

    def start(self, *args, env=None, stderr=subprocess.PIPE):
        """Start `skyless ARGS` with binary pipes, and do not wait for it."""
        process = subprocess.Popen(
            [self.program, *map(str, args)],
            cwd=self.cwd,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
        self._started.append(process)
        return process

    def write(self, name, content):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def task(self, **fields):
        """A new task file with these keys."""
        with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=self.root, delete=False) as file:
            yaml.safe_dump(fields, file, sort_keys=False)
        return file.name

    def launch(self, cluster, *args, **options):
        return self.run("launch", "-y", "-c", cluster, *args, **options)

    def submit(self, cluster, *args):
        """Queue a job with `exec`, and give its id."""
        return self.json("exec", cluster, "-d", *args)["job_id"]

    def log(self, cluster, job, *args):
        """The whole output of a job that succeeds, once it has ended."""
        return self.run("logs", cluster, job, "--tail", 0, *args).stdout

    def fake_gpus(self, count, product="NVIDIA H100 80GB HBM3"):
        """Put an nvidia-smi on PATH that lists these GPUs. Call it before the control plane starts."""
        rows = "".join(f"{index}, GPU-{index:08}, 81559, {product}\n" for index in range(count))
        script = self.root / "bin" / "nvidia-smi"
        script.parent.mkdir(exist_ok=True)
        script.write_text(f"#!/bin/sh\ncat <<EOF\n{rows}EOF\n")
        script.chmod(0o755)

    def statuses(self):
        return {cluster["name"]: cluster["status"] for cluster in self.json("status")}

    def jobs(self, cluster):
        return {job["id"]: job["status"] for job in self.json("queue", cluster)}

    def server(self):
        return LocalHome(self.path).server()

    def kill_control_plane(self):
        """kill -9, if it is running. Returns whether it was."""
        server = self.server()
        if server:
            os.kill(server.pid, signal.SIGKILL)
            until(lambda: not is_alive(server.pid))
        return bool(server)

    def _in_nodes(self, name):
        return [path for root in ("nodes", "sim/nodes") for path in self.path.glob(f"{root}/*/*/node-*/{name}")]

    def node_dirs(self):
        return sorted(path.parent for path in self._in_nodes("node.json"))

    def agent_pids(self):
        pids = (path.read_text().strip() for path in self._in_nodes("agent.pid"))
        return [int(pid) for pid in pids if pid and is_alive(int(pid))]

    def processes(self):
        """Every live process that this home's commands led to: its control plane, agents and jobs."""
        found = []
        for process in psutil.process_iter(["environ", "cmdline", "status"]):
            clues = [*(process.info["cmdline"] or []), (process.info["environ"] or {}).get("HOME", "")]
            if clues[: len(forks.PROGRAM)] == forks.PROGRAM:  # a fork shows its parent's arguments and environment
                with suppress(psutil.Error):
                    clues.append(process.cwd())
            ours = any(clue.startswith(f"{self.root}/") for clue in clues)
            if ours and process.info["status"] != psutil.STATUS_ZOMBIE and process.pid != os.getpid():
                found.append(process)
        return found

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()
        while left := self.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

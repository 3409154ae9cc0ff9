"""A node for tests: a real agent process, started as a provider starts it, and the fake control plane it reports to."""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

from controlplane import agent
from controlplane.agent import disk
from controlplane.agent.processes import end_marked
from tests.agent.fake_plane import ATTEMPT, CODE, FakePlane


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return found


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def install(root):
    shutil.copytree(Path(agent.__file__).parent, root / "skyless_agent", ignore=shutil.ignore_patterns("__pycache__"))
    return root


class Rig:
    def __init__(self, root, code):
        self.code = code
        self.python = sys.executable
        self.launcher = []  # the command that the agent is started through
        self.marker = uuid.uuid4().hex
        self.directory = root / "the node"
        self.home = root / "the home"
        self.workdir = self.home / "sky_workdir"
        self.agent_log = root / "agent.log"
        self.notice_file = root / "notice.json"
        self.constants = {"ending.KILL_GRACE": 0.5}
        self.directory.mkdir()
        self.home.mkdir()
        self.plane = FakePlane(root / "server.json")
        self.plane.start()
        self.agents = []
        self.description = {
            "format": 1,
            "attempt": ATTEMPT,
            "index": 0,
            "enrolment_code": CODE,
            "endpoint": self.plane.url,
            "endpoint_file": str(self.plane.endpoint_file),
            "home": str(self.home),
            "shared_root": str(root / "shared"),
            "marker": self.marker,
            "gpus": ["4", "5", "GPU-abc"],
            "env": {"PATH": "/usr/bin:/bin", "LC_ALL": "C", "CUDA_VISIBLE_DEVICES": "9"},
            "idle_limit": None,
            "costs_nothing": False,
            "poweroff": None,
            "notice_file": str(self.notice_file),
        }

    def start(self, **description):
        self.description.update(description)
        (self.directory / "node.json").write_text(json.dumps(self.description))
        lines = [
            "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path.insert(0, sys.argv[1])",
            "import skyless_agent.__main__",
            *(f"skyless_agent.{name} = {value}" for name, value in self.constants.items()),
            "sys.exit(skyless_agent.__main__.main(sys.argv[2:]))",
        ]
        env = {**os.environ, "SKYLESS_NODE": self.marker, "LC_ALL": "C", "no_proxy": "", "NO_PROXY": ""}
        env["http_proxy"] = self.plane.url  # a proxied request names its whole URL, which the fake counts as a fault
        with self.agent_log.open("ab") as log:
            command = [*self.launcher, self.python, "-I", "-S", "-c", "\n".join(lines), self.code, self.directory]
            self.agents.append(subprocess.Popen(command, env=env, stderr=log, start_new_session=True))
        return self.agents[-1]

    def kill(self):
        self.agents[-1].kill()
        self.agents[-1].wait()

    def give_notice(self, seconds=600):
        self.notice_file.write_text(json.dumps({"at": time.time() + seconds}))

    def record(self, job):
        """What the agent has saved of the run."""
        return disk.load(self.directory / f"state/runs/{job.id}/record.json") or {}

    def sync(self):
        """Returns once the agent has acted on an answer that was made after this call."""
        for _ in range(2):
            seen = len(self.plane.reports)
            self.plane.ring()
            until(lambda seen=seen: len(self.plane.reports) > seen)

    def finish(self, job):
        until(lambda: job.state == "closed" or self.plane.faults)
        return job.report

    def run(self, *args, **options):
        job = self.plane.submit(*args, **options)
        self.finish(job)
        return job

    def pids(self, count):
        """The process ids that a job has written to `pids`, once there are that many."""
        file = self.workdir / "pids"
        until(lambda: file.exists() and len(file.read_text().split()) >= count)
        return [int(word) for word in file.read_text().split()]

    def close(self):
        end_marked("SKYLESS_NODE", self.marker, 0)
        for process in self.agents:
            process.wait()
        self.plane.stop()
        said = self.agent_log.read_text() if self.agents else ""
        print(said)
        assert self.plane.faults == []
        assert "Traceback" not in said
        assert not any(private in said for private in (CODE, self.plane.secret or CODE, "http://"))

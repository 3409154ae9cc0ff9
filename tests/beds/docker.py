"""A real Docker engine and registry, from `docker.sh`. Ask for the fixture `docker`, and give nodes `docker.env`.

The engine has a network of its own, with no route out. Its images are made of this machine's programs.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.beds.k8s import INSTALLED, _running

BARE = "localhost/bare:1"  # bash and coreutils, with the user ada
REGISTRY, USERNAME, PASSWORD = "127.0.0.1:5000", "ada", "bed-password-5f3a9c"
LOGIN = {"SKYPILOT_DOCKER_SERVER": REGISTRY, "SKYPILOT_DOCKER_USERNAME": USERNAME, "SKYPILOT_DOCKER_PASSWORD": PASSWORD}


class Engine:
    def __init__(self, root):
        self.run = root / "docker/run"
        self.socket, self.program = self.run / "docker.sock", INSTALLED / "docker/opt/usr/bin/docker"
        self.env = {"DOCKER_HOST": f"unix://{self.socket}", "PATH": f"{self.program.parent}:/usr/bin:/bin"}

    def __call__(self, *words, input=None):
        command = [self.program, "--config", self.run / "client", *words]
        done = subprocess.run(command, env=self.env, input=input, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def containers(self, *options):
        return self("ps", "--quiet", *options).split()

    def derive(self, name, script="", *changes):
        """An image that is the bare one after this script, and these lines of a Dockerfile."""
        self("run", "--name=draft", "--network=none", BARE, "bash", "-c", script)
        self("commit", *(f"--change={change}" for change in changes), "draft", name)
        self("rm", "draft")
        return name

    def publish(self, name):
        """An image that is to be had from the registry alone."""
        image = self.derive(f"{REGISTRY}/{name}", f"echo {name} >/name")
        self("login", "--username", USERNAME, "--password-stdin", REGISTRY, input=PASSWORD)
        self("push", image)
        self("rmi", image)
        return image

    @property
    def pid(self):
        """Of the bed's first process, which is in all of its namespaces."""
        holder = (self.run / "engine.pid").read_text().split()[0]
        return int(subprocess.check_output(["ps", "-o", "pid=", "--ppid", holder]))


@pytest.fixture(scope="session")
def docker_bed():
    with tempfile.TemporaryDirectory(prefix="dk") as root:  # a socket's path must be short
        os.chmod(root, 0o755)
        with _running("docker", Path(root), 0):
            yield Engine(Path(root))


@pytest.fixture
def docker(docker_bed):
    yield docker_bed
    if left := docker_bed.containers("--all"):
        docker_bed("rm", "--force", *left)

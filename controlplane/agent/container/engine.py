"""Finds Docker, and stops and removes a node's container.

It is also sent to SSH hosts as source, so it imports nothing of the agent's.
"""

from __future__ import annotations

import json
import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any, Mapping, Sequence

RECORD = "container.json"  # in the node's directory, from before the container is created
SECONDS = 60.0  # for a call that should be quick
PROBE_SECONDS = 8.0
RECLAIM_SECONDS = 600.0
CLIENTS_OWN = re.compile(r"PATH|HOME|XDG_RUNTIME_DIR|DOCKER_(HOST|CONTEXT|CONFIG)")
NVIDIA_HOOKS = ("nvidia-container-runtime-hook", "nvidia-ctk")
_ABSENT = re.compile(r"no such (container|image|object)", re.IGNORECASE)
_DOWN = re.compile(r"(cannot|failed to) connect to the docker", re.IGNORECASE)


class DockerError(OSError):
    """The message is Docker's own, or says why it could not be asked."""


class Docker:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self.command, self.env = list(command), dict(env)

    def call(self, *words: str, stdin: bytes = b"", seconds: float = SECONDS) -> bytes:
        try:
            done = subprocess.run(
                [*self.command, *words], input=stdin, capture_output=True, env=self.env, cwd="/", timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise DockerError(f"Docker gave no answer within {seconds:g} s") from None
        except OSError as error:
            raise DockerError(f"docker could not be run: {error.strerror}") from None
        if done.returncode:
            raise DockerError(complaint(done.stderr or done.stdout) or f"exit code {done.returncode}")
        return done.stdout

    def inspect(self, kind: str, name: str) -> Any:
        """None if there is no such container or image."""
        try:
            return json.loads(self.call(kind, "inspect", name))[0]
        except DockerError as error:
            if _ABSENT.search(str(error)):
                return None
            raise


def complaint(output: bytes) -> str:
    lines = output.decode(errors="replace").splitlines()
    said = " ".join(" ".join(line for line in lines if "--help'" not in line and not line.startswith("Usage:")).split())
    return re.sub(r"docker: |Error response from daemon: ", "", said)[-400:].rstrip(".")


def is_down(error: DockerError) -> bool:
    return bool(_DOWN.search(str(error)))


def as_the_account(environment: Mapping[str, str]) -> dict[str, str]:
    """A node has a home of its own, and Docker's contexts and logins are in the account's."""
    try:
        return {**environment, "HOME": pwd.getpwuid(os.getuid()).pw_dir}
    except KeyError:
        return dict(environment)


def find(environment: Mapping[str, str], sudo: bool = False) -> Docker:
    """The engine that `docker` reaches with these variables, pinned, so that no later change of context moves it."""
    env = {name: value for name, value in environment.items() if CLIENTS_OWN.fullmatch(name) and value}
    program = shutil.which("docker", path=env.get("PATH"))
    if program is None:
        raise DockerError("docker is not on its PATH")
    query = ("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    host = env.get("DOCKER_HOST") or Docker([program], env).call(*query, seconds=PROBE_SECONDS).decode().strip()
    if not host.startswith("unix://"):
        raise DockerError("its Docker engine is not at a Unix socket, and so could not be shown the task's files")
    env.pop("DOCKER_CONTEXT", None)
    barred = sudo and not os.access(host[len("unix://") :], os.W_OK)
    docker = Docker([*(["sudo", "-n"] if barred and os.geteuid() else []), program, "--host", host], env)
    docker.call("version", seconds=PROBE_SECONDS)
    return docker


def has_nvidia(docker: Docker) -> bool:
    path = f"{docker.env.get('PATH', '')}:/usr/bin"
    if any(shutil.which(hook, path=path) for hook in NVIDIA_HOOKS):
        return True
    return b"nvidia" in docker.call("info", "--format", "{{json .Runtimes}}", seconds=PROBE_SECONDS)


def trouble(environment: Mapping[str, str], with_gpus: bool) -> str | None:
    """Why this machine cannot run a container, as what it "has"."""
    try:
        docker = find(environment)
        return "no NVIDIA Container Toolkit for Docker" if with_gpus and not has_nvidia(docker) else None
    except DockerError as error:
        return f"no usable Docker ({error})"


def recorded(directory: Path) -> tuple[Docker, dict[str, Any]] | None:
    try:
        record = json.loads((directory / RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Docker(record["command"], record["env"]), record


def stop(directory: Path, grace: int) -> None:
    """What runs inside gets SIGTERM, and SIGKILL after `grace` seconds. The container's files stay."""
    found = recorded(directory)
    try:
        if found:
            found[0].call("stop", "-t", str(grace), found[1]["name"])
    except DockerError as error:
        if not is_down(error) and not _ABSENT.search(str(error)):
            raise


def remove(directory: Path) -> None:
    """Removes the container, and leaves the node's files such that its user can remove them. Idempotent."""
    found = recorded(directory)
    if found is None:
        return
    docker, record = found
    try:
        discard(docker, record["name"])
        reclaim(docker, record)
        if docker.inspect("image", record["name"]):  # the state of an earlier container
            docker.call("rmi", record["name"])
    except DockerError as error:
        raise DockerError(f"the container {record['name']} could not be removed: {error}") from None
    (directory / RECORD).unlink(missing_ok=True)


def discard(docker: Docker, name: str) -> None:
    if docker.inspect("container", name):
        docker.call("rm", "--force", "--volumes", name)


def reclaim(docker: Docker, record: Mapping[str, Any]) -> None:
    """Gives what the container wrote to the home's owner. What is mounted there, such as a bucket, is not entered."""
    home = record["home"]
    if os.geteuid() == 0 or not os.path.isdir(home) or not docker.inspect("image", record["image"]):
        return

    def chown(shallow: str) -> None:
        options = ("--rm", "--user=0:0", "--network=none", "--env=NVIDIA_VISIBLE_DEVICES=void", "--entrypoint=sh")
        script = 'chown -hR "$(stat -c %u:%g /.home)" /.home || :'
        mount = bind(home, "/.home", shallow)
        docker.call("run", *options, mount, record["image"], "-c", script, seconds=RECLAIM_SECONDS)

    try:
        chown("bind-recursive=disabled")
    except DockerError as error:
        if "bind-recursive" not in str(error):
            raise
        chown("bind-nonrecursive=true")  # as clients before version 25 spell it


def bind(source: object, target: object, *options: str) -> str:
    """The option's value is a line of CSV."""
    fields = ("type=bind", f"source={source}", f"target={target}", *options)
    return "--mount=" + ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)

"""The node's Docker. A cloud machine that lacks it gets it from its package manager."""

from __future__ import annotations

import os
import shutil
import time

from ..guest import packages
from ..run import Run
from ..shell import Unrunnable
from . import engine, steps
from .engine import Docker, DockerError

START_PATIENCE = 60.0  # seconds for a machine's engine to answer, as after a boot
TOOLKIT = "nvidia-container-toolkit"


def docker(run: Run, with_gpus: bool) -> Docker:
    node = run.node
    env = engine.as_the_account(node.env)
    if not node.machine:
        return engine.find(env)
    if not shutil.which("docker", path=env["PATH"]):
        _install(run, "Docker", "docker.io" if shutil.which("apt-get", path=env["PATH"]) else "docker")
    found = _running(run, env)
    if with_gpus and not engine.has_nvidia(found):
        _install(run, "the NVIDIA Container Toolkit", TOOLKIT)
        _systemctl(run, "restart")  # the engine looks for the toolkit when it starts
        found = _running(run, env)
    return found


def await_engine(run: Run, docker: Docker) -> None:
    if run.node.machine:
        _running(run, docker.env)


def _running(run: Run, env: dict[str, str]) -> Docker:
    deadline, asked = time.monotonic() + START_PATIENCE, False
    while True:
        try:
            return engine.find(env, sudo=True)
        except DockerError:
            if time.monotonic() > deadline:
                raise
        if not asked:
            asked = True
            _systemctl(run, "start")
        steps.pause(run, 1)


def _systemctl(run: Run, verb: str) -> None:
    if shutil.which("systemctl", path=run.node.env["PATH"]):
        steps.perform(run, [*(["sudo", "-n"] if os.geteuid() else []), "systemctl", verb, "docker"], run.node.env)


def _install(run: Run, title: str, package: str) -> None:
    run.tell(f"Installing {title}.")
    env = packages.with_system_path(run.node.env)
    try:
        problem = steps.perform(run, packages.command([package], env), env)
    except packages.CannotInstall as error:
        problem = str(error)
    if problem:
        advice = "Name a machine image that has it beside the `docker` key of image_id."
        raise Unrunnable(f"This machine lacks {title}, and installing {package} failed: {problem}. {advice}")

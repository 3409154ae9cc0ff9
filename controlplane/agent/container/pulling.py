"""Fetches the image. A login is kept in a Docker config of its own, and only until the pull has begun."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path

from ..node import Node
from ..run import Run
from ..shell import Unrunnable, encode
from . import login as logins
from . import steps
from .engine import Docker
from .login import Login

PAUSES = (2.0, 5.0, 15.0, 30.0)  # seconds between tries
BARRED = re.compile(r"denied|unauthori[sz]ed|no basic auth|forbidden|incorrect username", re.IGNORECASE)
LASTING = re.compile(r"not found|manifest|invalid reference|no space left|x509|to HTTPS client|: 404\b")
PASSING = re.compile(r"timeout|timed out|connection re|EOF|toomanyrequests|\b5\d\d [A-Z]")
# With no entry at all, `docker login` would look for the system's keychain, and leave the password there.
BLANK_CONFIG = json.dumps({"auths": {"skyless.invalid": {}}})


def pull(run: Run, docker: Docker, written: str, given: Login | None) -> str:
    """The image's id. A tag is looked up afresh, unless the image was built or loaded on this machine."""
    image = logins.qualified(written, given)
    held = docker.inspect("image", image)
    if held and not held.get("RepoDigests"):
        return str(held["Id"])
    login = logins.for_image(run, image, given)
    run.tell(f"Pulling {image}.")
    for pause in (*PAUSES, None):
        problem = _try(run, docker, image, login)
        if problem is None:
            return str(docker.inspect("image", image)["Id"])
        problem = problem.replace(login.password, "***") if login else problem
        if held:
            run.tell(f"Using this machine's copy of {image}, since it could not be pulled: {problem}.")
            return str(held["Id"])
        if pause is None or (not PASSING.search(problem) and (BARRED.search(problem) or LASTING.search(problem))):
            break
        run.tell(f"Trying again in {pause:g} s: {problem}.")
        steps.pause(run, pause)
    advice = ""
    if BARRED.search(problem or ""):
        advice = f" Check its name, and {'the' if login else 'for a private image set'} SKYPILOT_DOCKER_USERNAME, "
        advice += "_PASSWORD and _SERVER."
    raise Unrunnable(f"The image {image} could not be pulled: {problem}.{advice}")


def forget_login(node: Node) -> None:
    shutil.rmtree(_config(node), ignore_errors=True)


def _try(run: Run, docker: Docker, image: str, login: Login | None) -> str | None:
    command, config = docker.command, _config(run.node)
    try:
        if login:
            forget_login(run.node)
            config.mkdir(0o700)
            (config / "config.json").write_text(BLANK_CONFIG)
            command = [*command, "--config", str(config)]
            words = ["login", f"--username={login.username}", "--password-stdin", "--", login.host]
            problem = steps.perform(run, [*command, *words], docker.env, stdin=encode(login.password))
            if problem:
                return problem
        return steps.perform(run, [*command, "pull", "--", image], docker.env, shown=lambda: forget_login(run.node))
    finally:
        forget_login(run.node)


def _config(node: Node) -> Path:
    return node.state / "registry-login"

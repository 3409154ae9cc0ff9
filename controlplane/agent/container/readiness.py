"""What a job needs of the container before its first script: the image, its files, and the tools that it calls."""

from __future__ import annotations

import re
from typing import Any

from ..guest import environment, packages
from ..machine.conda import COMMENT
from ..run import Run
from . import engine, keeping, layout, paths, steps
from .keeping import Container

PROGRAMS = ("git", "rsync", "curl", "wget")  # each in a package of the same name
# Prints those of its arguments that are no command. The workdir belongs to the machine's user, which git would mind.
SETTLE = f"""
mkdir -p {layout.SHIMS} && printf %s "$1" >{layout.SHIMS}/sudo && chmod 755 {layout.SHIMS}/sudo
[ -e {layout.SHIMS}/.git ] || {{ printf '\\n[safe]\\n\\tdirectory = *\\n' >>/etc/gitconfig && : >{layout.SHIMS}/.git; }}
shift
PATH=$PATH:$1/.local/bin
shift
for each; do command -v "$each" >/dev/null || echo "$each"; done
"""
ADD_UV = "PIP_BREAK_SYSTEM_PACKAGES=1 $(command -v python || command -v python3 || echo python) -m pip install -q uv"


def before_files(run: Run, body: dict[str, Any], orders: dict[str, Any]) -> None:
    """An image that cannot be had is found out before data is fetched."""
    container = keeping.have_image(run, _variables(body, orders))
    if container.record["made_with"] and (body["mounts"] or body["buckets"] or body.get("checkout")):
        with keeping.explained():
            engine.reclaim(*container)


def after_files(run: Run, body: dict[str, Any], orders: dict[str, Any]) -> None:
    node = run.node
    (node.home / "sky_logs").mkdir(exist_ok=True)
    places = paths.places(node, body, orders.get("volumes") or body.get("volumes", []))
    binds = {place.shown_at: [str(place.real), place.read_only] for place in places if place.shown_at}
    mounted = [place.real for place in places if place.is_mount]
    container = keeping.ensure(run, _variables(body, orders), binds, mounted)
    with keeping.explained():
        paths.show(node, container, places)
        if body["setup"] or body["run"]:
            _add_tools(run, container, COMMENT.sub("", f"{body['setup'] or ''}\n{body['run'] or ''}"))


def _variables(body: dict[str, Any], orders: dict[str, Any]) -> dict[str, str]:
    return {**body["envs"], **orders.get("secrets", {})}


def _add_tools(run: Run, container: Container, scripts: str) -> None:
    """A failure is named in the log, and the job goes on."""
    called = [name for name in (*PROGRAMS, "uv") if re.search(rf"(?<![\w./-]){name}[ \t]+\S", scripts)]
    asked = ["bash", *called, *packages.MANAGERS]
    lacking = container.as_root(SETTLE, environment.SUDO, container.record["home_inside"], *asked).decode().split()
    manager = next((name for name in packages.MANAGERS if name not in lacking), None)
    programs = [name for name in ("bash", *PROGRAMS) if name in lacking]
    if programs:
        script = manager and packages.MANAGERS[manager]
        _install(run, container, programs, script, [*programs, "ca-certificates"])
    if "uv" in lacking and "astral.sh" not in scripts and not re.search(r"pip3? install .*\buv\b", scripts):
        _install(run, container, ["uv"], ADD_UV, [])


def _install(run: Run, container: Container, names: list[str], script: str | None, arguments: list[str]) -> None:
    problem: str | None = "it has no package manager"
    if script:
        proxies = {name: value for name, value in run.node.env.items() if name.lower().endswith("_proxy")}
        options = [f"--env={name}={value}" for name, value in run.markers("container").items()]
        words = container.exec_words("--user=0:0", *options, *(f"--env={name}" for name in proxies))
        script = f"PATH=$PATH:/usr/sbin:/sbin; {script}"
        argv = [*container.docker.command, *words, "-c", script, "sh", *arguments]
        problem = steps.perform(run, argv, {**container.docker.env, **proxies})
    if problem:
        instead = " Scripts are run by its sh." if "bash" in names else ""
        run.tell(f"The image has no {' or '.join(names)}, and installing failed: {problem}.{instead}")

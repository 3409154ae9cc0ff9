"""The command line and environment of a script. Its text travels as a file and its values as environment."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from . import disk, hosts
from .container import wanted
from .namespace import say_names_do_not_resolve
from .node import Node
from .run import Run

# An interactive bash would load ~/.bashrc by itself, but it also complains of having no terminal and ignores SIGTERM.
# The arguments name the job's own variables, which win over any that ~/.bashrc sets.
PROLOGUE = r"""
shopt -s expand_aliases
if [ -r ~/.bashrc ]; then
    __skyless_dir=$PWD __skyless_kept=()
    for __skyless in "$@"; do __skyless_kept+=("$__skyless=${!__skyless}"); done
    PS1='\$ '
    . "${0%/*}/bashrc.sh"
    set +eu
    export "${__skyless_kept[@]}" 2>/dev/null
    builtin cd -- "$__skyless_dir"
    unset __skyless __skyless_dir __skyless_kept __skyless_text
fi
set --
"""

# Stock ~/.bashrc files return early unless the shell is interactive, and so hide whatever `setup` appended. Those that
# test PS1 are satisfied by the prologue; in the others, the test is rewritten as the file is read.
BASHRC = r"""
set --
__skyless_text=$(< ~/.bashrc)
for __skyless in 'case $- in' 'case "$-" in'; do
    __skyless_text=${__skyless_text/"$__skyless"/case i in}
done
for __skyless in '[[ $- != *i* ]]' '[[ "$-" != *i* ]]'; do
    __skyless_text=${__skyless_text/"$__skyless"/false}
done
eval "$__skyless_text"
"""


class Unrunnable(Exception):
    """The script cannot be started. The message is for the user, and quotes no value."""


class Command(NamedTuple):
    argv: list[bytes]
    env: dict[bytes, bytes]
    hosts: bytes | None  # a file that the script is to see as /etc/hosts


def command(run: Run, stage: str, body: dict[str, Any], assignment: dict[str, Any], name: str) -> Command:
    """Writes the stage's script into the run's directory under `name`, and says how to start it."""
    node = run.node
    own = {"PYTHONUNBUFFERED": "1", **body["envs"], **assignment.get("secrets", {})}
    own.update(disk.load(run.checked_out) or {})
    own.update(assignment.get(f"{stage}_env", {}))
    own.update(run.markers(name))
    private_hosts, container = None, wanted.of(node)
    gpus = node.gpus
    if container:
        from .container import launcher, layout

        gpus = layout.gpus_inside(node, container)
    if "SKYPILOT_JOBGROUP_NAME" in assignment.get(f"{stage}_env", {}):
        own["SKYLESS_GROUP_HOSTS"] = str(node.group_hosts)
        private_hosts = None if container else _group_hosts(run)
    if stage == "run":
        own["CUDA_VISIBLE_DEVICES"] = _devices(gpus, assignment["gpus"])
    elif node.guest and not node.own_system:  # the machine's other GPUs are other people's
        own["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    env = {**node.env, "HOME": str(node.home), "PWD": str(node.workdir), **own}
    if stage == "setup" and (node.own_system or not node.guest):
        env.pop("CUDA_VISIBLE_DEVICES", None)
    for key, value in env.items():
        if not key or "=" in key or "\0" in key + value:
            raise Unrunnable(f"The variable {key!r} cannot be set: a name cannot hold = or NUL, nor a value NUL.")
    if container:
        return launcher.command(run, name, body[stage], {key: env[key] for key in own if key in env})

    script = run.directory / f"{name}.sh"
    _write(script, body[stage])
    _write(run.directory / "prologue.sh", _machine_prologue(node, body) + PROLOGUE)
    _write(run.directory / "bashrc.sh", BASHRC)
    kept = [key for key in own if key in env and key.isascii() and key.isidentifier()]
    argv = [_bash(), "--norc", "-c", '. "${0%/*}/prologue.sh"; . "$0"', str(script), *kept]
    encoded = {encode(key): encode(value) for key, value in env.items()}
    return Command([os.fsencode(word) for word in argv], encoded, private_hosts)


def encode(text: str) -> bytes:
    """UTF-8 whatever the locale, giving back any raw bytes that the client's Python escaped."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def _group_hosts(run: Run) -> bytes | None:
    """Brings the group's names up to date, and says which file holds them if /etc/hosts does not."""
    try:
        hosts.refresh(run.node)
    except OSError:
        say_names_do_not_resolve(str(run.directory))
        return None
    return None if hosts.writes_system(run.node) else os.fsencode(run.node.private_hosts)


def _machine_prologue(node: Node, body: dict[str, Any]) -> str:
    if not node.machine and not node.guest:
        return ""
    from .machine import conda

    return conda.prologue(node, body)


def _devices(devices: list[str], indexes: list[int]) -> str:
    if not all(0 <= index < len(devices) for index in indexes):
        raise Unrunnable(f"The job was assigned GPUs {indexes}, but this node has {len(devices)}.")
    return ",".join(devices[index] for index in indexes)


def _bash() -> str:
    found = "/bin/bash" if os.access("/bin/bash", os.X_OK) else shutil.which("bash")
    if found is None:
        raise Unrunnable("This node has no bash. Use an image that does.")
    return found


def _write(path: Path, text: str) -> None:
    path.write_bytes(encode(text))

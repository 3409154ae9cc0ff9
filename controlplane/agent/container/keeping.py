"""Sees that the container exists, runs, and is shown what a job needs.

A container's mounts and devices are fixed when it is created. When they must change, its files are committed to an
image, from which another is made. Each step reads the record and asks Docker, so any may be cut short and repeated.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from pathlib import Path
from typing import Any, Iterator, Mapping, NamedTuple, Sequence

from .. import disk, hosts
from ..machine.readiness import take
from ..node import Node
from ..run import Run
from ..shell import Unrunnable
from . import engine, layout, login, provision, pulling, steps, wanted
from .engine import Docker, DockerError

# Prints the home of the image's user, who is $1.
FIND_HOME = """
if [ -z "$2" ] && [ -r /etc/passwd ]; then
    while IFS=: read -r name _ id _ _ home _; do
        case $1 in "$name" | "$id") set -- "$1" "$home"; break ;; esac
    done </etc/passwd
fi
printf %s "$2"
"""


class Container(NamedTuple):
    docker: Docker
    record: dict[str, Any]

    def exec_words(self, *options: str) -> list[str]:
        return ["exec", "--interactive", "--workdir=/", *options, self.record["name"], "sh"]

    def as_root(self, script: str, *arguments: str) -> bytes:
        return self.docker.call(*self.exec_words("--user=0:0"), "-c", script, "sh", *arguments)


def existing(node: Node) -> Container | None:
    found = engine.recorded(node.directory)
    return Container(*found) if found else None


def ensure(
    run: Run, variables: Mapping[str, str], binds: Mapping[str, list[Any]] | None = None, mounted: Sequence[Path] = ()
) -> Container:
    """`binds` are [source, read_only] by target. `mounted` are the places where a mount may be."""
    told = False
    while True:
        with _locked(run), explained():
            container = _with_image(run, variables)
            if _bring_up(run, container, binds or {}, mounted):
                return container
        if not told:
            told = True
            run.tell("Waiting for this node's other jobs to end: the container must restart to see this job's mounts.")
        steps.pause(run, 1)


def have_image(run: Run, variables: Mapping[str, str]) -> Container:
    with _locked(run), explained():
        return _with_image(run, variables)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except DockerError as error:
        raise Unrunnable(f"The container could not be started: {error}.") from None


@contextlib.contextmanager
def _locked(run: Run) -> Iterator[None]:
    with (run.node.state / "container.lock").open("ab") as lock:
        take(run, lock, fcntl.LOCK_EX, float("inf"))
        yield


def _with_image(run: Run, variables: Mapping[str, str]) -> Container:
    node, want = run.node, wanted.of(run.node) or {}
    pulling.forget_login(node)
    earlier = existing(node)
    if earlier:
        provision.await_engine(run, earlier.docker)
        if earlier.docker.inspect("image", earlier.record["image"]):
            return earlier
    docker = provision.docker(run, with_gpus=bool(layout.nvidia_gpus(node, want)))
    image = pulling.pull(run, docker, want["image"], login.given(variables, run.orders or {}))
    home = layout.NODE_HOME if layout.has_own_user(want) else _home_in(docker, image, want["image"])
    record = {
        "name": layout.name(node),
        "command": docker.command,
        "env": docker.env,
        "image": image,
        "home": str(node.home),
        "home_inside": home,
        "workdir": f"{home}/{node.workdir.name}",
        "wishes": list(layout.WISHES),
        "binds": {},
        "made_with": None,  # its GPUs and binds, once it has run
        "shown": {},  # what each folder was when it last started
    }
    return _saved(node, Container(docker, record))


def _home_in(docker: Docker, image: str, title: str) -> str:
    config = docker.inspect("image", image).get("Config") or {}
    user = (config.get("User") or "0").partition(":")[0]
    stated = dict(entry.partition("=")[::2] for entry in config.get("Env") or []).get("HOME", "")
    options = ("--rm", "--user=0:0", "--network=none", "--env=NVIDIA_VISIBLE_DEVICES=void", "--entrypoint=sh")
    try:
        home = os.fsdecode(docker.call("run", *options, image, "-c", FIND_HOME, "sh", user, stated, seconds=600))
    except DockerError as error:
        if "executable file not found" in str(error):
            raise Unrunnable(f"The image {title} has no `sh`, and so cannot run a script.") from None
        if "exec format error" in str(error):
            raise Unrunnable(f"The image {title} is for another kind of processor than this machine's.") from None
        raise
    return home.rstrip("/") if home.startswith("/") and home.strip("/") not in ("", "nonexistent") else "/root"


def _bring_up(run: Run, container: Container, binds: Mapping[str, list[Any]], mounted: Sequence[Path]) -> bool:
    """False if it has to restart, and other jobs are running in it."""
    node, (docker, record) = run.node, container
    node.workdir.mkdir(parents=True, exist_ok=True)
    kept = {target: bind for target, bind in record["binds"].items() if os.path.exists(bind[0])}
    record["binds"] = {**kept, **binds}
    pinned = [node.workdir, *(Path(bind[0]) for bind in binds.values())]
    watched = [*pinned, *([] if "propagation" in record["wishes"] else mounted)]
    found = docker.inspect("container", record["name"])
    running = bool(found and found["State"]["Running"])
    made_with = record["made_with"]
    fits = bool(made_with) and made_with["gpus"] == node.gpus
    fits = fits and all(
        made_with["binds"].get(at) == bind for at, bind in (binds if running else record["binds"]).items()
    )
    fits = fits and (running or made_with["binds"].keys() == record["binds"].keys())
    if running and fits and all(record["shown"].get(str(path)) == _identity(path) for path in watched):
        return True
    if running and made_with:
        if _runs_scripts(node):
            return False
        run.tell("Restarting the container, so that it sees this job's mounts. Its files are kept.")
        engine.stop(node.directory, 5)
    if made_with and not found:
        run.tell("The container has been removed, so this is a new one, without what earlier jobs installed.")
    if found and made_with and not fits:
        problem = steps.perform(run, [*docker.command, "commit", record["name"], record["name"]], docker.env)
        if problem:
            raise DockerError(problem)
        record["image"] = record["name"]
    _start(node, container, anew=not (found and fits))
    everything = [*pinned, *mounted, *(Path(bind[0]) for bind in record["binds"].values())]
    record["shown"] = {str(path): _identity(path) for path in everything}
    record["made_with"] = {"gpus": node.gpus, "binds": record["binds"]}
    _saved(node, container)
    return True


def _start(node: Node, container: Container, anew: bool) -> None:
    docker, record = container
    for folder in (layout.scripts(node), layout.buckets(node)):
        folder.mkdir(exist_ok=True)
    layout.scripts(node).chmod(0o755)
    hosts.prepare_for_container(node)
    while True:
        try:
            if anew:
                record["made_with"] = None
                _saved(node, container)
                engine.discard(docker, record["name"])
                _create(node, container)
            docker.call("start", record["name"])
            return
        except DockerError as error:
            refused = [wish for wish in record["wishes"] if layout.WISHES[wish] in str(error)]
            if not anew or not refused:
                raise
            disk.say(f"the container goes without {refused[0]}: {error}")
            record["wishes"].remove(refused[0])


def _create(node: Node, container: Container) -> None:
    docker, record = container
    docker.call("create", *layout.creation(node, wanted.of(node) or {}, record), seconds=600)
    if docker.inspect("container", record["name"])["Image"] != docker.inspect("image", record["image"])["Id"]:
        raise DockerError("docker.run_options has a word that is no option, and was taken for the image")


def _runs_scripts(node: Node) -> bool:
    for path in node.state.glob("runs/*/*.lock"):
        with path.open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    return False


def _identity(path: Path) -> list[int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return [found.st_dev, found.st_ino]


def _saved(node: Node, container: Container) -> Container:
    disk.save(node.directory / engine.RECORD, container.record)
    return container

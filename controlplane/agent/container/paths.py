"""Shows a job's files, buckets and volumes in the container, at the paths that its task gave.

The node's home and its buckets' folder are mounted once, with whatever is mounted in them later. Files are put under
the home, which keeps the machine's own /data or ~/.ssh out of it, and the task's paths are links. Only a folder that
lies elsewhere takes a mount of its own.
"""

from __future__ import annotations

import os
import posixpath
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ..node import Node
from ..volumes import on_machine
from . import layout
from .engine import DockerError
from .keeping import Container

WORKDIR = "~/sky_workdir"
UNDER_HOME = "~/.skyless-container/home"
UNDER_ROOT = "~/.skyless-container/root"

# The arguments are threes of a kind, a source and a destination. Small files are copied, since ssh and others refuse
# one that belongs to another user. 65735546 is the number of FUSE, among file systems.
SHOW = r"""
set -e
merge() {
    if [ "$2" -ef "$1" ]; then
        return
    elif [ -d "$1" ] && [ ! -L "$1" ] && [ -d "$2" ]; then
        for each in "$1"/* "$1"/.[!.]* "$1"/..?*; do
            if [ -e "$each" ] || [ -L "$each" ]; then merge "$each" "$2/${each##*/}"; fi
        done
    elif [ -d "$2" ] && [ ! -L "$2" ]; then
        echo "$2 is a directory in the image" >&2
        exit 1
    else
        rm -f "$2"
        if [ -L "$1" ]; then
            cp -P "$1" "$2"
        elif [ -n "$(find "$1" -prune -type f -size -2048 2>/dev/null)" ]; then
            cp "$1" "$2"
        else
            ln -s "$1" "$2"
        fi
    fi
}
while [ $# -gt 0 ]; do
    if [ "$1" = fuse ]; then
        if [ -e "$2" ] && [ "$(stat -f -c %t "$2/." 2>/dev/null || echo 65735546)" != 65735546 ]; then
            echo "it sees an empty folder at $3. Share the machine's mounts with Docker (mount --make-rshared /)" >&2
            exit 1
        fi
        shift
        set -- mount "$@"
    fi
    if [ "$1" = mount ] && [ ! -e "$2" ]; then
        echo "it may not enter $3. For a bucket, add user_allow_other to /etc/fuse.conf, or use mode: COPY" >&2
        exit 1
    fi
    mkdir -p "${3%/*}/"
    if [ "$1" != mount ]; then
        if [ "$1" = settings ] && [ -d "$2" ] && [ ! -e "$3" ]; then mkdir "$3"; fi
        merge "$2" "$3"
    elif [ ! "$3" -ef "$2" ]; then
        if [ -L "$3" ]; then rm "$3"; elif [ -e "$3" ]; then rmdir "$3" 2>/dev/null || mv "$3" "$3.hidden-$$"; fi
        ln -s "$2" "$3"
    fi
    shift 3
done
"""


class Place(NamedTuple):
    destination: str  # absolute, or under `~`
    real: Path  # on the machine
    is_mount: bool  # it hides what the image has there, and files are merged with it
    read_only: bool
    shown_at: str | None  # where the container needs a mount of its own for it
    is_volume: bool = False


def relocated(body: dict[str, Any]) -> dict[str, Any]:
    """The body with destinations for the machine. Each keeps its own as `inside`."""

    def moved(entry: dict[str, Any]) -> dict[str, Any]:
        inside = _spelled_out(entry["destination"])
        if _in_workdir(inside) or not inside.startswith(("/", "~")):
            return {**entry, "inside": inside}
        outside = UNDER_HOME + inside[1:] if inside.startswith("~") else UNDER_ROOT + inside.rstrip("/")
        return {**entry, "destination": outside, "inside": inside}

    return {**body, **{key: [moved(entry) for entry in body.get(key, [])] for key in ("mounts", "buckets")}}


def places(node: Node, body: dict[str, Any], volumes: list[dict[str, Any]]) -> list[Place]:
    """Of a relocated body, once all is in place on the machine."""
    entries: list[dict[str, Any]] = [
        *(
            {
                "destination": _of_volume(node, each),
                "inside": _spelled_out(each["path"]),
                "mode": "VOLUME",
                "read_only": each.get("read_only"),
            }
            for each in volumes
        ),
        *body["buckets"],
        *body["mounts"],
    ]
    home, found = Path(os.path.realpath(node.home)), []
    for entry in entries:
        inside, spelled = entry["inside"], _spelled_out(entry["destination"])
        path = Path(str(node.home) + spelled[1:] if spelled.startswith("~") else spelled)
        real, is_mount = Path(os.path.realpath(path)), entry.get("mode", "COPY") != "COPY"
        shown_at = None if home in real.parents else str(real)
        if layout.buckets(node) in real.parents:
            shown_at = None
        elif _in_workdir(inside):  # a link there is the container's too, so its target must be
            target = os.readlink(path) if is_mount and path.is_symlink() else ""
            shown_at = target if target.startswith("/") else None
        found.append(
            Place(inside, real, is_mount, bool(entry.get("read_only")), shown_at, entry.get("mode") == "VOLUME")
        )
    return found


def show(node: Node, container: Container, found: list[Place]) -> None:
    home = container.record["home_inside"]
    _keep_out_of_volumes(found, home)
    arguments = ["files", f"{layout.NODE_HOME}/sky_logs", f"{home}/sky_logs"]
    for place in sorted(found, key=lambda place: len(place.destination)):
        at = _at(place, home)
        kind = "mount" if place.is_mount else "settings" if place.destination.startswith("~/.") else "files"
        if place.is_mount and not place.is_volume and os.path.ismount(place.real):
            kind = "fuse"
        if not _in_workdir(place.destination):
            arguments += [kind, _source(node, place), at]
        elif place.is_mount:
            arguments += [kind, at, at]
    try:
        container.as_root(SHOW, *arguments)
    except DockerError as error:
        raise DockerError(f"the task's files could not be put in it: {error}") from None


def _keep_out_of_volumes(found: list[Place], home: str) -> None:
    """`SHOW` would leave links there, in place of the volume's own files, and those outlast what they lead to."""
    linked = [place for place in found if not place.is_volume and not _in_workdir(place.destination)]
    for volume in (PurePosixPath(_at(place, home)) for place in found if place.is_volume):
        for place in linked:
            at = PurePosixPath(_at(place, home))
            reaches = at in volume.parents and os.path.lexists(place.real / volume.relative_to(at))
            if reaches or volume in (at, *at.parents):
                raise DockerError(f"{place.destination} would land in the volume at {volume}. Copy it there in setup")


def _at(place: Place, home: str) -> str:
    return home + place.destination[1:] if place.destination.startswith("~") else place.destination


def _of_volume(node: Node, volume: dict[str, Any]) -> str:
    path: str = volume["path"]
    return str(on_machine(node, volume)) if path.startswith("/") else path


def _source(node: Node, place: Place) -> str:
    home = Path(os.path.realpath(node.home))
    return f"{layout.NODE_HOME}/{place.real.relative_to(home)}" if home in place.real.parents else str(place.real)


def _spelled_out(destination: str) -> str:
    if destination.startswith("/"):
        return posixpath.normpath("/" + destination.lstrip("/"))
    under_home = destination == "~" or destination.startswith("~/")
    return posixpath.normpath(destination if under_home else f"{WORKDIR}/{destination}")


def _in_workdir(destination: str) -> bool:
    return f"{destination}/".startswith(f"{WORKDIR}/")

"""Makes a node of a new machine. The stub runs this as root, and runs it again if it fails."""

from __future__ import annotations

import compileall
import fcntl
import json
import os
import pwd
import shutil
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .. import commands, disk
from ..buckets import mountpoints
from ..link import is_loopback
from ..node import FORMAT
from . import environment, gce, layout, metadata, service, tools, upgrades

ENABLED = layout.CODE / "enabled"  # tells the stub whose agent starts by itself at boot


def main() -> int:
    boot = json.load(sys.stdin)
    user = pwd.getpwnam(boot["user"])
    os.environ["PATH"] = environment.SYSTEM_PATH
    upgrades.turn_off()
    cloud = metadata.reader(_machine(boot))
    index = cloud.launch_index()

    _make_directories(boot["attempt"], user)
    compileall.compile_dir(layout.CODE, quiet=2)
    tools.allow_sudo(user)
    environment.create(user)
    env = _describe(boot, user, index)
    if isinstance(cloud, gce.Metadata) and cloud.is_spot():
        gce.hold_shutdowns()
    service.enable(user.pw_name)  # before the commands, one of which may restart the machine
    ENABLED.write_text(boot["attempt"])
    if boot["commands"]:
        files = commands.Files(layout.COMMANDS_BEGUN, layout.COMMANDS_LOG, layout.FAILURE)
        commands.run_once(boot["attempt"], boot["commands"], files, {"HOME": "/root", **os.environ}, Path("/"))
        env = _describe(boot, user, index)  # they may have changed the environment
    with layout.AWS_LOCK.open("ab") as aws_lock:
        fcntl.flock(aws_lock, fcntl.LOCK_EX)
        with layout.TOOLS_LOCK.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            service.start()
            tools.add_missing(user, env)
        tools.add_aws(user, env)
    return 0


def _make_directories(attempt: str, user: pwd.struct_passwd) -> None:
    earlier = disk.load(layout.NODE / "node.json")
    if earlier and earlier["attempt"] != attempt:  # the image was made from another node
        mountpoints.clear(layout.NODE)
        shutil.rmtree(layout.NODE)
        for path in (layout.FAILURE, layout.COMMANDS_LOG, layout.TOOLS_MISSING):
            path.unlink(missing_ok=True)
    for directory, mode in ((layout.NODE, 0o700), (layout.SHARED, 0o755)):
        directory.mkdir(mode, parents=True, exist_ok=True)
        os.chown(directory, user.pw_uid, user.pw_gid)


def _describe(boot: dict[str, Any], user: pwd.struct_passwd, index: int) -> dict[str, str]:
    """Writes `node.json`, and returns the jobs' environment."""
    env = environment.for_jobs(user)
    description = {
        "format": FORMAT,
        "attempt": boot["attempt"],
        "index": index,
        "enrolment_code": boot["code"],
        "endpoint": boot["endpoint"],
        "endpoint_file": None,
        "forward_port": boot["port"] if is_loopback(urlsplit(boot["endpoint"]).hostname) else None,
        "home": user.pw_dir,
        "shared_root": str(layout.SHARED),
        "marker": f"{boot['attempt']}-{index}",
        "gpus": [str(device) for device in range(boot["gpus"])],
        "env": env,
        "idle_limit": boot["idle_limit"],
        "costs_nothing": False,
        "poweroff": ["sudo", "-n", "poweroff"] if user.pw_uid else ["poweroff"],
        "machine": _machine(boot),
    }
    disk.save(layout.NODE / "node.json", description)
    os.chown(layout.NODE / "node.json", user.pw_uid, user.pw_gid)
    return env


def _machine(boot: dict[str, Any]) -> dict[str, str]:
    platform = boot["platform"]
    return {"platform": platform, "metadata": metadata.address(platform), "probe_key": boot["probe_key"]}

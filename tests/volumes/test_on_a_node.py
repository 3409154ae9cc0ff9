"""The agent's side, on a real loop device in a mount namespace of its own. A new namespace stands for a restart."""

import json
import os
import random
import subprocess
import sys
from contextlib import nullcontext

import pytest

from controlplane.agent.shell import Unrunnable
from controlplane.agent.volumes import require_clear

NODE = """
import json, pathlib, subprocess, sys, types
from controlplane.agent import volumes
from controlplane.agent.shell import Unrunnable

root, given = pathlib.Path(sys.argv[1]), json.loads(sys.argv[2])
node = types.SimpleNamespace(directory=root, home=root / "home", state=root / "state", shared_root=root / "shared")
node.state.mkdir(parents=True, exist_ok=True)
try:
    for _ in range(2):
        run = types.SimpleNamespace(node=node, tell=print, cancelled=False)
        volumes.prepare(run, given) if given else volumes.restore(node)
except Unrunnable as error:
    print(error)
else:
    subprocess.run(sys.argv[3], shell=True, cwd=node.home, check=True)
"""


@pytest.fixture
def device(tmp_path):
    """It starts with noise, as an encrypted EBS volume does."""
    with (file := tmp_path / "disk").open("wb") as disk:
        disk.write(random.Random(0).randbytes(2**20))
        disk.truncate(16 * 2**20)
    made = subprocess.run(["losetup", "--find", "--show", file], capture_output=True, text=True)
    if made.returncode:
        pytest.skip(f"this needs root and a loop device: {made.stderr}")
    with open(name := made.stdout.strip(), "rb"):  # held open, so that it is let go however this process ends
        subprocess.run(["losetup", "--detach", name], check=True)
        yield name


def boot(root, mounts, script="true"):
    command = [
        "unshare",
        "--mount",
        "--propagation=private",
        sys.executable,
        "-c",
        NODE,
        root,
        json.dumps(mounts),
        script,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def mount(device, path="~/data", **fields):
    usual = {"name": "v", "sub_path": None, "folder": None, "read_only": False, "ours": True, "unused": True}
    return {"path": path, "devices": [os.devnull, device], **usual, **fields}


def test_a_new_disk_is_formatted_once_and_comes_back_after_a_restart_and_on_another_machine(device, tmp_path):
    mounts = [mount(device), mount(device, str(tmp_path / "part"), sub_path="a/b")]

    assert boot(tmp_path / "one", mounts, f"echo kept > {tmp_path}/part/note").count("Formatting") == 1

    assert not (tmp_path / "part/note").exists()
    assert boot(tmp_path / "one", None, "cat data/a/b/note; ln -s /etc data/out") == "kept\n"
    assert boot(tmp_path / "two", [mount(device)], "cat data/a/b/note") == "kept\n"
    assert "leads out" in boot(tmp_path / "two", [mount(device, sub_path="out")])
    assert "would hide" in boot(tmp_path / "two", [mount(device, str(tmp_path))])


def test_a_disk_that_may_hold_data_is_left_as_it_is(device, tmp_path):
    before = (tmp_path / "disk").read_bytes()
    assert "did not make it" in boot(tmp_path, [mount(device, ours=False, unused=False)])
    assert "used before" in boot(tmp_path, [mount(device, unused=False)])
    assert (tmp_path / "disk").read_bytes() == before

    subprocess.run(["mkswap", device], check=True, capture_output=True)
    assert "holds swap" in boot(tmp_path, [mount(device)])


@pytest.mark.parametrize(
    ("entry", "refused"),
    [
        ({"destination": "~/v"}, True),
        ({"destination": "~/v/ck/"}, True),
        ({"destination": "~/.skyless-container/root/data/x", "inside": "/data/x"}, True),
        ({"destination": "~/v2"}, False),
        ({"destination": "data"}, False),
    ],
)
@pytest.mark.parametrize("kind", ["mounts", "buckets"])
def test_a_later_jobs_files_are_kept_off_the_clusters_volumes(kind, entry, refused):
    with pytest.raises(Unrunnable, match="has a volume at") if refused else nullcontext() as raised:
        require_clear({"mounts": [], kind: [entry]}, [{"path": "~/v"}, {"path": "/data"}])
    assert bool(raised) == refused

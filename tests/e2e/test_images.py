"""The real CLI and a real Docker engine, on this machine and on an SSH pool."""

import base64

import pytest

from tests.beds.docker import BARE, LOGIN, PASSWORD, USERNAME
from tests.beds.ssh import Bed


@pytest.fixture
def user(home, docker):
    (home.root / "bin").mkdir(exist_ok=True)
    (home.root / "bin/docker").symlink_to(docker.program)
    home.env["DOCKER_HOST"] = docker.env["DOCKER_HOST"]
    return home


def test_a_local_cluster_keeps_its_container_until_it_is_taken_down(user, docker):
    image = docker.publish("team/train:1")
    user.write("data.txt", "shipped")
    resources = {"infra": "local", "image_id": f"docker:{image}"}
    config = {"docker": {"run_options": ["--env 'GREETING=good day'"]}}
    launched = user.launch("box", user.task(resources=resources, secrets=LOGIN, config=config))

    # This job has no login of its own.
    task = user.task(workdir=".", file_mounts={"/usr/share/data": "data.txt"}, run="cat /usr/share/data /name >/made")
    first = user.launch("box", task)
    user.run("stop", "-y", "box")
    assert (docker.containers(), len(docker.containers("--all"))) == ([], 1)
    user.run("start", "-y", "box")
    later = user.run("exec", "box", 'cat /made; echo "$GREETING"; exit 3', code=100)
    assert "shippedteam/train:1\n" in later.stdout
    assert "good day" in later.stdout

    said = "".join(each.stdout + each.stderr for each in (launched, first, user.run("status", "-o", "json"))).encode()
    stored = [path.read_bytes() for path in user.path.rglob("*") if path.is_file() and not path.is_symlink()]
    for secret in (PASSWORD.encode(), base64.b64encode(f"{USERNAME}:{PASSWORD}".encode())):
        assert not any(secret in data for data in (said, *stored))
    user.run("down", "-y", "box")
    assert (docker.containers("--all"), user.node_dirs()) == ([], [])


@pytest.mark.thorough
def test_a_gang_on_sim_has_a_container_for_each_node(user, docker):
    resources = {"infra": "sim", "accelerators": "L4:1", "image_id": {"docker": BARE}}
    run = "test ! -e /usr/bin/python3 && echo rank $SKYPILOT_NODE_RANK has $CUDA_VISIBLE_DEVICES"

    log = user.launch("gang", user.task(resources=resources, num_nodes=2, run=run)).stdout

    assert all(f"rank {rank} has 0" in log for rank in (0, 1))
    assert len(docker.containers()) == 2
    user.run("down", "-y", "gang")
    assert docker.containers("--all") == []


@pytest.mark.thorough
def test_a_pool_uses_the_hosts_that_have_docker_and_leaves_nothing(home, docker, tmp_path_factory):
    bed = Bed(tmp_path_factory.mktemp("ssh"))
    try:
        bed.introduce(home.user_home)
        before = [host.files() for host in bed.hosts]
        home.run("ssh", "up")
        resources = {"infra": "ssh/lab", "image_id": f"docker:{BARE}"}
        task = home.task(resources=resources, run="test ! -e /usr/bin/python3 && echo contained | tee file")
        assert "has no usable Docker (docker is not on its PATH)" in home.launch("box", task, code=None).stderr
        (bed.front.bin / "docker").symlink_to(docker.program)
        (bed.front.bin / "docker.sock").symlink_to(docker.socket)

        assert "contained" in home.launch("box", task).stdout

        home.run("down", "-y", "box")
        assert docker.containers("--all") == []
        assert [host.files() for host in bed.hosts] == before
    finally:
        bed.close()

"""The pools file, and the choice of hosts. No host is asked."""

import re

import pytest

from controlplane.providers.protocol import Ask, Unsuitable
from controlplane.providers.ssh import SshProvider, admission, gpus, offers, pools, pools_file
from controlplane.providers.ssh.host import Survey
from skyless.spec.errors import InvalidInputError
from skyless.spec.resources import ResourceSpec
from tests.beds.ssh import new_key

POOLS = """\
lab:
  user: ann
  identity_file: key
  password: 0123
  hosts:
    - 10.0.0.1
    - box
    - ip: fd00::2
      port: 2222
      user: bob
    - user: nobody
"""


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SKYLESS_HOME", str(tmp_path / "skyless"))
    for folder in (".sky", ".ssh", "skyless"):
        (tmp_path / folder).mkdir()
    return tmp_path


@pytest.mark.parametrize("saved", [POOLS.encode(), POOLS.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_hosts_own_values_come_first_then_its_aliass_then_its_pools(user, saved):
    new_key(user / "skyless/key")
    (user / ".ssh/config").write_text("Host box\n User cat\nHost *\n User everyone\n")
    (user / ".sky/ssh_node_pools.yaml").write_text("lab: {hosts: [replaced]}\nother: {hosts: one}")
    (user / "skyless/ssh_node_pools.yaml").write_bytes(saved)
    written = pools_file.read(pools_file.usual_files())
    logins = [entry.login() for entry in written.pools["lab"]]
    assert list(map(str, logins)) == ["ann@10.0.0.1", "cat@box", "bob@[fd00::2]:2222"]
    assert {(login.password, login.keys[0].name) for login in logins} == {("0123", "key")}
    assert [entry.name for entry in written.pools["other"]] == ["one"]
    assert re.search(r'pools.yaml:11: lab.hosts\[3\]: this host has no "ip"', written.warnings[0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", ": there is no pool"),
        ("- a", ":1: expected a mapping"),
        ("lab:\n - a", ":1: lab: a pool is a mapping"),
        ("lab:\n hosts: []", ":1: lab: the pool has no machines"),
        ("lab:\n host: [a]", ':2: unknown key "host" under lab. Did you mean "hosts"'),
        ("lab:\n hosts:\n - a\n - a", ':4: lab.hosts[1]: "a" is listed twice'),
        ("lab:\n hosts: a, b", ':2: lab.hosts[0]: "a, b" is not one host'),
        ("lab:\n hosts:\n - ip: a\n   port: 0", ":4: lab.hosts[0].port: must be at least 1"),
        ("lab:\n hosts: [a]\n identity_file: ~/lost", ':3: lab.identity_file: "~/lost" is not a file'),
        ("a/b:\n hosts: [a]", ':1: "a/b" cannot name a pool'),
    ],
)
def test_a_mistake_in_the_file_has_its_line(user, text, cause):
    (user / "pools.yaml").write_text(text)
    with pytest.raises(InvalidInputError, match=re.escape(f"pools.yaml{cause}")):
        admission.up(None, str(user / "pools.yaml"))


def survey(machine, free=0, busy=0, product="NVIDIA L4", cpus=8):
    holders = [None] * free + ["skyless"] * busy
    found = [
        gpus.Gpu(index=str(n), uuid=f"GPU-{product}{n}", product=product, memory=22.5, holder=holder)
        for n, holder in enumerate(holders)
    ]
    sizes = {"cpus": cpus, "memory": 62, "free_disk": 100, "load": 0}
    return Survey(machine=machine, address="a", python="3.8", gpus=found, gpu_trouble=None, **sizes)


def test_gangs_are_of_distinct_hosts_that_fit_and_the_tightest_comes_first():
    hosts = {
        "whole": survey("1", free=4),
        "twin": survey("1", free=4),
        "half": survey("2", free=2, busy=2, cpus=16),
        "full": survey("3", busy=4),
        "l40": survey("4", free=4, product="NVIDIA L40"),
    }

    def zones(num_nodes, **want):
        return [offer.zone for offer in offers.of_pool("lab", hosts, ResourceSpec(**want), num_nodes)]

    assert zones(1, accelerator="L4", accelerator_count=2) == ["half", "whole"]
    assert zones(2, accelerator="L4") == ["whole,half"]
    assert zones(3, accelerator="L4") == ["whole,half,full"], "it waits for a busy host, rather than giving up"
    assert zones(1, cpus="12+", memory="64") == ["half"]
    with pytest.raises(Unsuitable, match=r"fewer than 4 hosts suit.*whole has 8 CPUs, 62 GB, L4:4"):
        zones(4, accelerator="L4")


def test_unlike_gpus_on_one_host_are_given_by_uuid():
    l4, l40 = survey("1", free=1).gpus, survey("1", free=2, product="L40").gpus[1:]
    assert [gpus.device_ids([l4[0].uuid], present) for present in (l4, l4 + l40)] == [["0"], [l4[0].uuid]]


@pytest.mark.parametrize(
    ("want", "settings", "cause"),
    [
        ({"image_id": "ami-12345678"}, {}, "cannot boot an image"),
        ({"use_spot": True}, {}, "no spot"),
        ({"region": "ssh-lob"}, {}, "no pool named lob is up. The pools that are up: lab"),
        ({"region": "ssh-lab"}, {"allowed_node_pools": ["other"]}, "lab is not in ssh.allowed_node_pools"),
        ({}, {"allowed_node_pools": []}, "names none of the pools"),
        ({}, {"allowed_node_pools": {"lab": 1}}, "must be a list"),
    ],
)
def test_what_a_pool_cannot_do_is_refused_before_any_login(want, settings, cause):
    with pools.editing() as recorded:
        recorded["lab"] = [pools.Entry(name="a", ip="not a host")]
    with pytest.raises(Unsuitable, match=cause):
        SshProvider().offers(Ask(ResourceSpec(**want), 1, settings))

"""Real sshd hosts on loopback, each with its own name, processes, boot id, home and stand-in nvidia-smi.

They share this machine's other files and its network. A host, with all that runs on it, ends with the test's process.
"""

import os
import socket
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.harness import until
from tests.sshd import SSHD

_INIT = """
hostname "$1"
for file in passwd shadow; do mount --bind $file /etc/$file; done
mount --bind boot_id /proc/sys/kernel/random/boot_id
"$2" -De -f sshd_config </dev/null &
cat
"""
_NVIDIA_SMI = """#!/bin/sh
case $1 in --query-gpu=*) exec cat "${0%/*}/gpus" ;; --query-compute-apps=*) exec cat "${0%/*}/apps" ;; esac
exit 2
"""


def new_key(path, passphrase="", kind="ed25519"):
    path.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-a", "1", "-N", passphrase, "-f", path], check=True)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


def _free_port(address):
    with socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        return probe.getsockname()[1]


class Host:
    def __init__(self, root, name, address, public_key):
        self.root, self.name, self.address, self.port = root, name, address, _free_port(address)
        self.home, self.bin = root / "a user's home", root / "bin"
        self.password = f"it's ${uuid.uuid4()}"
        self.home.mkdir(parents=True)
        self.bin.mkdir()
        (self.home / ".bashrc").write_text("echo Welcome; printf 'to the lab'\n")
        (self.bin / "nvidia-smi").write_text(_NVIDIA_SMI)
        (self.bin / "nvidia-smi").chmod(0o755)
        self.set_gpus()
        self.host_key = new_key(root / "host_key")
        others = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")]
        (root / "passwd").write_text("\n".join([f"root:x:0:0::{self.home}:/bin/bash", *others, ""]))
        hashed = subprocess.check_output(
            ["perl", "-e", "print crypt(<STDIN>, '$6$bed$')"], input=self.password, text=True
        )
        (root / "shadow").write_text(f"root:{hashed}:::::::\n")
        (root / "authorized").write_text(f"{public_key}\n")
        (root / "sshd_config").write_text(
            f"ListenAddress [{address}]:{self.port}\nHostKey {root}/host_key\nAuthorizedKeysFile {root}/authorized\n"
            f"SetEnv PATH={self.bin}:/usr/bin:/bin DOCKER_HOST=unix://{self.bin}/docker.sock\n"
            f"PermitRootLogin yes\nStrictModes no\nPidFile none\n"
            "PermitUserRC no\nKbdInteractiveAuthentication no\nMaxStartups 10\n"
        )
        self._process = None

    def set_gpus(self, *products):
        self.uuids = [f"GPU-{uuid.uuid4()}" for _ in products]
        rows = (f"{index}, {self.uuids[index]}, 81559, {product}\n" for index, product in enumerate(products))
        (self.bin / "gpus").write_text("".join(rows))
        self.let_a_stranger_use()

    def let_a_stranger_use(self, *indexes):
        (self.bin / "apps").write_text("".join(f"{self.uuids[index]}, 4242\n" for index in indexes))

    def boot(self):
        (self.root / "boot_id").write_text(f"{uuid.uuid4()}\n")
        isolated = ["unshare", "--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", _INIT]
        with (self.root / "log").open("w") as log:
            command = [*isolated, "-", self.name, SSHD]
            self._process = subprocess.Popen(command, cwd=self.root, stdin=subprocess.PIPE, stderr=log)
        until(lambda: self._process.poll() is not None or "Server listening" in (self.root / "log").read_text())
        if self._process.poll() is not None:
            pytest.skip(f"the kernel refuses what SSH hosts need: {(self.root / 'log').read_text()}")

    def pull_the_plug(self):
        if self._process:
            self._process.communicate()
        self._process = None

    def processes(self):
        """The command lines of all that runs on it, but for its init and sshd."""
        found = []
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if not process.name().startswith("sshd") and process.cwd() != str(self.root):
                    found.append(" ".join(process.cmdline()))
        return found

    def files(self):
        return sorted(str(path.relative_to(self.home)) for path in self.home.rglob("*"))


class Bed:
    """`front` is given by address. `inner` is an alias, on IPv6 where there is any, with `front` as its jump host."""

    def __init__(self, root):
        if SSHD is None or os.geteuid() != 0:
            pytest.skip("SSH hosts need sshd, and root")
        os.makedirs("/run/sshd", exist_ok=True)  # its empty chroot, at a path that is compiled in
        self.key, inner = root / "lab key", "::1"
        public_key = new_key(self.key)
        try:
            _free_port(inner)
        except OSError:
            inner = "127.0.0.3"
        self.front = Host(root / "front", "front", "127.0.0.2", public_key)
        self.inner = Host(root / "inner", "inner", inner, public_key)
        self.hosts = [self.front, self.inner]
        self.front_name = f"127.0.0.2:{self.front.port}"
        if oldest := os.environ.get("SKYLESS_TEST_PYTHON38"):
            (self.front.bin / "python3").write_text(f'#!/bin/sh\nexec "{oldest}" "$@"\n')
            (self.front.bin / "python3").chmod(0o755)
        for host in self.hosts:
            host.boot()

    def introduce(self, user_home):
        """Write the user's SSH config, and a pools file in which both hosts are the pool `lab`."""
        for folder in (".ssh", ".sky"):
            (user_home / folder).mkdir(parents=True, exist_ok=True)
        (user_home / ".ssh/config").write_text(
            f"Host inner\n  HostName {self.inner.address}\n  Port {self.inner.port}\n  ProxyJump {self.front_name}\n"
            f'Host *\n  User root\n  IdentityFile "{self.key}"\n  GlobalKnownHostsFile /dev/null\n'
        )
        (user_home / ".sky/ssh_node_pools.yaml").write_text(f"lab:\n  hosts:\n    - {self.front_name}\n    - inner\n")

    def close(self):
        for host in self.hosts:
            host.pull_the_plug()

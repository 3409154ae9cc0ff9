"""Installing what a pod's image lacks, with whichever package manager it has."""

from __future__ import annotations

import os
import shutil

from ..machine.environment import SYSTEM_PATH

APT = "apt-get -qy -oAcquire::Retries=0 -oAcquire::http::Timeout=10 -oDPkg::Lock::Timeout=120"
MANAGERS = {
    "apt-get": f'export DEBIAN_FRONTEND=noninteractive; {APT} update; {APT} install --no-install-recommends "$@"',
    "apk": 'apk add --no-cache "$@"',
    "dnf": 'dnf -qy install "$@"',
    "microdnf": 'microdnf -y install "$@"',
    "yum": 'yum -qy install "$@"',
}


class CannotInstall(Exception):
    """The message completes "It cannot be installed, because"."""


def with_system_path(env: dict[str, str]) -> dict[str, str]:
    """An image's PATH may lack the folders in which package managers look for their own tools."""
    return {**env, "PATH": f"{env['PATH']}:{SYSTEM_PATH}"}


def command(packages: list[str], env: dict[str, str]) -> list[str]:
    manager = next((name for name in MANAGERS if shutil.which(name, path=env["PATH"])), None)
    if manager is None:
        raise CannotInstall(f"the image has none of {', '.join(MANAGERS)}")
    if os.geteuid() and not shutil.which("sudo", path=env["PATH"]):
        raise CannotInstall("its user is not root and has no sudo")
    client = "openssh-client" if manager in ("apt-get", "apk") else "openssh-clients"
    packages = [client if name == "ssh" else name for name in packages]
    return [*(["sudo", "-n", "-E"] if os.geteuid() else []), "sh", "-c", MANAGERS[manager], manager, *packages]

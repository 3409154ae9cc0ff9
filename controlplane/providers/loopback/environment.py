"""The Python and the environment variables that a node's jobs start with."""

import importlib.util
import os
import re
import shlex
import sys
import sysconfig
import venv
from collections.abc import Mapping
from pathlib import Path

VENV = "sky-user-env"

_PASSED = re.compile(
    r"LANG|LANGUAGE|LC_\w+|TZ|TMPDIR|USER|LOGNAME|SHELL|(?i:(https?|all|no)_proxy)"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO"
    r"|(PIP|UV|HF_HUB)_\w+|HF_ENDPOINT|LD_LIBRARY_PATH|CUDA_(HOME|PATH)"
)
_SECRET = re.compile(r"TOKEN|PASSWORD|SECRET|CREDENTIAL|USERNAME|CLIENT_CERT|_KEY(_|$)")
_INSTALLS_ELSEWHERE = re.compile(r"PIP_(TARGET|PREFIX|ROOT|USER|PYTHON)|UV_((SYSTEM_)?PYTHON|PROJECT\w*|TOOL_\w*DIR)")
_LOGIN_IN_URL = re.compile(r"(?<![^\s=,])(\w+://)?[^\s/]+@")
_PIP_CONFIGS = ("Library/Application Support/pip/pip.conf", ".config/pip/pip.conf", ".pip/pip.conf")


def make_venv(home: Path) -> None:
    """Installing pip takes seconds, so the node borrows the control plane's through a link.

    The link comes without pip's metadata. So pip never sees itself as installed there, and an upgrade lands in the
    node's own site-packages, ahead of the link.
    """
    root = home / VENV
    venv.EnvBuilder(system_site_packages=True, symlinks=True).create(root)
    borrowed = root / "borrowed"
    borrowed.mkdir()
    pip = importlib.util.find_spec("pip")
    if pip and pip.origin:
        (borrowed / "pip").symlink_to(Path(pip.origin).parent)
    site_packages = sysconfig.get_path("purelib", "venv", {"base": str(root)})
    Path(site_packages, "borrowed-pip.pth").write_text(os.path.relpath(borrowed, site_packages) + "\n")
    for name in ("pip", "pip3", f"pip3.{sys.version_info.minor}"):
        script = root / "bin" / name
        script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(str(root / "bin/python"))} -m pip "$@"\n'))
        script.chmod(0o755)


def job_environment(home: Path, host: Mapping[str, str]) -> dict[str, str]:
    """Only settings known to be harmless pass from the host, so no credential does."""
    env = {
        name: _LOGIN_IN_URL.sub(r"\1", value) if "://" in value or name.lower().endswith("_proxy") else value
        for name, value in host.items()
        if _PASSED.fullmatch(name) and not _SECRET.search(name.upper()) and not _INSTALLS_ELSEWHERE.fullmatch(name)
    }
    if config := _pip_config(host):
        env.setdefault("PIP_CONFIG_FILE", str(config))
    path = [str(home / VENV / "bin"), str(home / ".local/bin"), *_host_path(host)]
    return env | {
        **docker_variables(host),
        "HOME": str(home),
        "PATH": os.pathsep.join(path),
        "VIRTUAL_ENV": str(home / VENV),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # number the devices as nvidia-smi does
    }


def docker_variables(host: Mapping[str, str]) -> dict[str, str]:
    """Those by which the user's `docker` finds its engine. The control plane has a DOCKER_HOST of its own."""
    found = {name: host.get(name, "") for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG")}
    found["DOCKER_HOST"] = host.get("SKYLESS_DOCKER_HOST", found["DOCKER_HOST"])
    return {name: value for name, value in found.items() if value}


def _host_path(host: Mapping[str, str]) -> list[str]:
    environments = [host.get("VIRTUAL_ENV"), sys.prefix if sys.prefix != sys.base_prefix else None]
    active = {os.path.realpath(f"{prefix}/bin") for prefix in environments if prefix}
    entries = host.get("PATH", "").split(os.pathsep)
    kept = [entry for entry in entries if os.path.isabs(entry) and os.path.realpath(entry) not in active]
    return kept or os.defpath.split(os.pathsep)


def _pip_config(host: Mapping[str, str]) -> Path | None:
    """The user's own pip settings, which pip would not find from the node's home."""
    candidates = [Path(host["XDG_CONFIG_HOME"], "pip/pip.conf")] if host.get("XDG_CONFIG_HOME") else []
    if host.get("HOME"):
        candidates += [Path(host["HOME"], name) for name in _PIP_CONFIGS]
    return next((path for path in candidates if os.path.isfile(path)), None)

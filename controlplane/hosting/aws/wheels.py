"""The libraries that a function needs, as wheels for Lambda, at the versions that are installed here."""

import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from skyless.spec.errors import SkylessError

# Each Python that Lambda has, with its glibc: 3.11 is on Amazon Linux 2, and the later ones are on 2023.
GLIBC = {"3.11": 26, "3.12": 34, "3.13": 34, "3.14": 34}

EVERYWHERE = (
    "aws-lambda-powertools",
    "botocore",
    "chalice",
    "cronsim",
    "cryptography",
    "pathspec",
    "pydantic",
    "pyjwt",
    "pynamodb",
    "pyyaml",
    "tzdata",
)
FOR_WORKERS = ("certifi", "google-cloud-compute", "kubernetes", "paramiko")
_WITHOUT_DEPENDENCIES = ("chalice",)  # they serve its command line
_LEFT_OUT = ("aiohttp", "aiohttp-retry")  # they serve kubernetes.aio, which the bundle leaves out


@dataclass(frozen=True)
class Runtime:
    python: str

    @classmethod
    def nearest(cls) -> "Runtime":
        """This Python if Lambda has it, because only the same release can compile its bytecode. Else the newest."""
        ours = "{}.{}".format(*sys.version_info)
        return cls(ours if ours in GLIBC else list(GLIBC)[-1])

    @property
    def name(self) -> str:
        return f"python{self.python}"

    @property
    def platforms(self) -> list[str]:
        newer = [f"manylinux_2_{minor}_x86_64" for minor in range(GLIBC[self.python], 16, -1)]
        return [*newer, "manylinux2014_x86_64"]

    @property
    def markers(self) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "os_name": "posix",
            "platform_machine": "x86_64",
            "platform_python_implementation": "CPython",
            "platform_system": "Linux",
            "python_full_version": f"{self.python}.0",
            "python_version": self.python,
            "sys_platform": "linux",
        }


def pins(roots: Iterable[str], runtime: Runtime) -> list[str]:
    """`name==version` for each root, and for all that it needs on Lambda."""
    versions: dict[str, str] = {}
    seen, left = set(), [(root, "") for root in roots]
    while left:
        name, extra = entry = left.pop()
        if entry in seen or name in _LEFT_OUT:
            continue
        seen.add(entry)
        try:
            installed = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise SkylessError(f"The control plane needs {name}. Install it, or the `server` extra again.") from None
        versions[name] = installed.version
        for needed in map(Requirement, () if name in _WITHOUT_DEPENDENCIES else installed.requires or ()):
            if needed.marker is None or needed.marker.evaluate(runtime.markers | {"extra": extra}):
                left += [(canonicalize_name(needed.name), each) for each in ("", *needed.extras)]
    return sorted(f"{name}=={version}" for name, version in versions.items())


def download(wanted: Iterable[str], runtime: Runtime, into: Path) -> list[Path]:
    """pip does it, so its own settings say which index, proxy and certificates to use."""
    command = [sys.executable, "-P", "-m", "pip", "download", "--quiet", "--no-input", "--disable-pip-version-check"]
    command += ["--no-deps", "--only-binary=:all:", "--implementation=cp", f"--python-version={runtime.python}"]
    command += [f"--platform={platform}" for platform in runtime.platforms]
    done = subprocess.run(
        [*command, "--dest", str(into), *wanted], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        lines = [re.sub(r" \(from versions: .*", "", line) for line in done.stderr.strip().splitlines()[-3:]]
        raise SkylessError("\n  ".join([f"pip could not fetch the wheels for Lambda's {runtime.name}:", *lines]))
    return sorted(into.glob("*.whl"))


def pin_of(wheel: Path) -> str:
    name, version = wheel.name.split("-")[:2]
    return f"{canonicalize_name(name)}=={version}"


if __name__ == "__main__":  # fills a folder for a deploy with no network: see docs/deploy.md
    download(pins(EVERYWHERE + FOR_WORKERS, Runtime.nearest()), Runtime.nearest(), Path(sys.argv[1]))

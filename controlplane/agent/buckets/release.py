"""The rclone that a node fetches when it has none: conda-forge's static build, held to a checksum."""

from __future__ import annotations

import ctypes
import hashlib
import io
import platform
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path
from typing import Callable

from ..manifest import MountError
from . import web

CHANNEL = "https://conda.anaconda.org/conda-forge"
BUILDS = {
    ("Linux", "x86_64"): (
        "linux-64/rclone-1.73.3-h519d9b9_0.conda",
        "62d4238a154f04d6c925a80912dc4c7622e7366c8395f6ed819466c99c778dd1",
    ),
}
UNPACKED_AT_MOST = 128 * 1024 * 1024


def install(program: Path, env: dict[str, str], check: Callable[[], None]) -> None:
    build = BUILDS.get((platform.system(), platform.machine()))
    if build is None:
        raise MountError(f"there is no pinned build for {platform.system()} on {platform.machine()}")
    package, draft = program.with_name("rclone.conda"), program.with_name("rclone.new")
    try:
        web.Client(env, check, tries=2).download(f"{CHANNEL}/{build[0]}", package)
        if hashlib.sha256(package.read_bytes()).hexdigest() != build[1]:
            raise MountError("the download does not match its checksum")
        with zipfile.ZipFile(package) as zipped:
            packed = zipped.read(next(name for name in zipped.namelist() if name.startswith("pkg-")))
    finally:
        package.unlink(missing_ok=True)
    with tarfile.open(fileobj=io.BytesIO(_unzstd(packed))) as archive, draft.open("wb") as file:
        member = archive.extractfile("bin/rclone")
        assert member is not None
        shutil.copyfileobj(member, file)
    draft.chmod(0o755)
    draft.replace(program)


def _unzstd(packed: bytes) -> bytes:
    """Python has no zstd before 3.14, but dpkg and rpm bring its library."""
    try:
        decompress = ctypes.CDLL("libzstd.so.1").ZSTD_decompress
    except OSError:
        if not shutil.which("zstd"):
            raise MountError("unpacking it takes zstd or libzstd") from None
        return subprocess.run(["zstd", "-dc"], input=packed, stdout=subprocess.PIPE, check=True).stdout
    decompress.restype = ctypes.c_size_t
    room = ctypes.create_string_buffer(UNPACKED_AT_MOST)
    size = decompress(room, ctypes.c_size_t(len(room)), packed, ctypes.c_size_t(len(packed)))
    if size > len(room):
        raise MountError("it could not be unpacked")
    return ctypes.string_at(room, size)

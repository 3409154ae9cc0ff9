"""The flags of a mount's rclone, from its mode, preset and cache options."""

from __future__ import annotations

import re
from typing import Any

from ..manifest import MountError

# With no delay rclone never retries an upload. With a long one, a node that is taken has too much left to do.
WRITE_BACK_SECONDS = (1.0, 10.0)
STREAMS_SINCE = (1, 68)
_LARGE_FILES = {"vfs_read_chunk_streams": 16, "vfs_read_chunk_size": "32M"}
_SMALL_FILES = {"buffer_size": "0"}
PRESETS: dict[str, dict[str, Any]] = {
    "MODEL_CHECKPOINT_RO": {**_LARGE_FILES, "read_only": True},
    "MODEL_CHECKPOINT_RW": _LARGE_FILES,
    "DATASET_RO": {**_SMALL_FILES, "read_only": True},
    "DATASET_RW": {**_SMALL_FILES, "transfers": 16},
}
KNOWN = (
    "transfers",
    "buffer_size",
    "vfs_cache_max_size",
    "vfs_cache_max_age",
    "vfs_read_ahead",
    "vfs_read_chunk_size",
    "vfs_read_chunk_streams",
    "vfs_write_back",
)
_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "M": 30 * 86400, "y": 365 * 86400}
_SPAN = r"(\d+(?:\.\d+)?)(ms|[smhdwMy]|$)"


def is_read_only(bucket: dict[str, Any]) -> bool:
    return bool(bucket.get("read_only") or _chosen(bucket).get("read_only"))


def flags(bucket: dict[str, Any], version: tuple[int, int], free_bytes: int) -> list[str]:
    cached = bucket["mode"] == "MOUNT_CACHED"
    values = {
        "vfs_cache_mode": "full" if cached else "writes",
        "vfs_cache_max_size": f"{max(free_bytes // 2 // 2**20, 1)}M",
        "vfs_cache_max_age": "24h" if cached else "1m",
        "vfs_cache_poll_interval": "10s",
        "dir_cache_time": "60s" if cached and is_read_only(bucket) else "5s",
        "transfers": 1,  # files reach the bucket in the order in which they were closed
        "file_perms": "0777",  # a bucket keeps no modes, and may hold programs
        "umask": "022",
        **{name: value for name, value in _chosen(bucket).items() if name in KNOWN},
    }
    values["vfs_write_back"] = f"{_write_back(str(values.get('vfs_write_back', '0'))):g}s"
    if version < STREAMS_SINCE:
        values.pop("vfs_read_chunk_streams", None)
    switches = ["--use-server-modtime", "--vfs-fast-fingerprint", *(["--read-only"] if is_read_only(bucket) else [])]
    return [*switches, *(f"--{name.replace('_', '-')}={value}" for name, value in values.items())]


def _chosen(bucket: dict[str, Any]) -> dict[str, Any]:
    own = {name: value for name, value in bucket.get("cache", {}).items() if value is not None}
    return {**PRESETS.get((bucket.get("preset") or "").upper(), {}), **own}


def _write_back(text: str) -> float:
    if not re.fullmatch(f"(?:{_SPAN})+", text):
        raise MountError(f"vfs_write_back is {text!r}, and should be a time such as 5s")
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_SPAN, text))
    return min(max(seconds, WRITE_BACK_SECONDS[0]), WRITE_BACK_SECONDS[1])

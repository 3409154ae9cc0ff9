"""Which of a mount's files are not yet in the bucket.

rclone keeps a file's content under `vfs/`, and under `vfsMeta/` a record that says "Dirty" from the first write until
the upload has succeeded. These can be read while rclone is suspended or dead, and need no port.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from datetime import datetime
from pathlib import Path
from typing import Iterator

from .lease import REMOTE
from .mount import Mount


class Cache:
    def __init__(self, mount: Mount) -> None:
        self._top = mount.directory / "cache"
        self._path: str = mount.lease().grant.get("path", "").strip("/")

    def content(self, name: str) -> Path:
        return self._root("vfs") / name

    def is_dirty(self, name: str) -> bool:
        try:
            return bool(json.loads((self._root("vfsMeta") / name).read_bytes())["Dirty"])
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return False
        except ValueError:  # it is being written
            return self.content(name).exists()

    def written_at(self, name: str) -> float:
        """By a process. The content's own time also changes when rclone fetches the rest of a changed file."""
        with contextlib.suppress(OSError, ValueError):
            stamp = json.loads((self._root("vfsMeta") / name).read_bytes())["ModTime"]
            return datetime.fromisoformat(re.sub(r"\.\d+", "", stamp).replace("Z", "+00:00")).timestamp()
        return 0

    def dirty(self) -> Iterator[tuple[str, os.stat_result]]:
        root = self._root("vfsMeta")
        for parent, _, files in os.walk(root):
            for file in files:
                name = os.path.relpath(os.path.join(parent, file), root)
                if self.is_dirty(name):
                    with contextlib.suppress(OSError):
                        yield name, self.content(name).stat()

    def _root(self, kind: str) -> Path:
        """rclone adds a suffix to the remote's name when a flag or variable changes its settings."""
        base = self._top / kind
        names = os.listdir(base) if base.is_dir() else []
        return base / next((name for name in names if re.match(REMOTE, name)), REMOTE) / self._path

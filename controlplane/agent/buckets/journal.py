"""What a mount's rclone has logged of its uploads.

When a directory is renamed, rclone first moves the objects that it finds, and then renames what is in its cache. An
upload that ends in between stays under the old name, and rclone never notices. The log shows such strays.
"""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path
from typing import NamedTuple

FAILED = re.compile(r"vfs cache: failed to upload try #(\d+), will retry in \S+ (.*)", re.DOTALL)
RENAMED = re.compile(r'vfs cache: renamed in cache to (".*")')
REFUSAL = re.compile(r"(?i)(status ?code:?|error|response) 40[0134]\b|AccessDenied|NoSuchBucket|QuotaExceeded")
TRIES = 3  # before a failure is believed
MENDED = "skyless: moved after its directory"


class Failure(NamedTuple):
    tries: int
    cause: str

    @property
    def is_refusal(self) -> bool:
        return self.tries >= TRIES and bool(REFUSAL.search(self.cause))


class Journal:
    def __init__(self, log: Path) -> None:
        self._log = log
        self.offset = 0
        self.queued: set[str] = set()  # it may hold names that have since been uploaded by another rclone
        self.failures: dict[str, Failure] = {}
        self.strays: dict[str, str | None] = {}  # where each object belongs; None if that has been replaced or removed
        self._uploaded: set[str] = set()
        self._renamed_in_queue: dict[str, str] = {}

    def read(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._log.open("rb") as log:
            if log.seek(0, 2) < self.offset:
                self.offset, self._uploaded, self._renamed_in_queue = 0, set(), {}
            log.seek(self.offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self.offset += len(line)
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    self._note(entry["object"], entry["msg"].strip())

    def note_mended(self, name: str) -> None:
        with self._log.open("ab") as log:
            log.write(json.dumps({"object": name, "msg": MENDED}).encode() + b"\n")
        self.read()

    def _note(self, name: str, message: str) -> None:
        if message.startswith("vfs cache: queuing for upload"):
            self.queued.add(name)
            self._uploaded.discard(name)
            self._renamed_in_queue.pop(name, None)
            self.strays.pop(name, None)
            self._redirect(name, None)
        elif message.startswith("vfs cache: upload succeeded"):
            self.failures.pop(name, None)
            self.queued.discard(name)
            if name in self._renamed_in_queue:  # it was too late to cancel
                self.strays[name] = self._renamed_in_queue.pop(name)
        elif message.startswith(("Copied (new)", "Copied (replaced", "Multi-thread Copied")):
            self._uploaded.add(name)
        elif message.startswith(("Deleted", "Moved (server-side)")):
            self._uploaded.discard(name)
        elif message == MENDED:
            self._uploaded.discard(name)
            self.strays.pop(name, None)
        elif failed := FAILED.match(message):
            self.failures[name] = Failure(int(failed[1]), failed[2].rpartition("from cache to remote: ")[2])
        elif renamed := RENAMED.fullmatch(message):
            self._note_rename(name, json.loads(renamed[1]))

    def _note_rename(self, old: str, new: str) -> None:
        self._redirect(new, None)
        self._redirect(old, new)
        self.strays.pop(new, None)
        self._renamed_in_queue.pop(new, None)
        if old in self.queued:
            self.queued.remove(old)
            self.queued.add(new)
            self._renamed_in_queue[old] = new
        elif old in self._uploaded:
            self.strays[old] = new
        self._uploaded.discard(old)

    def _redirect(self, old: str, new: str | None) -> None:
        self.strays.update({stray: new for stray, home in self.strays.items() if home == old})

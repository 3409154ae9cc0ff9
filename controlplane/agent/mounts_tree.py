"""Writes one uploaded tree. Directories are opened a name at a time, never through a link, so nothing lands outside."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import itertools
import os
import stat
import time
from pathlib import Path
from typing import Callable, Iterator, List

from .manifest import Entry, MountError

Fetch = Callable[[List[str]], Iterator[bytes]]

DRAFT = ".skyless-draft"  # one name, so that what a kill leaves behind is found again

_FILES_PER_BATCH = 5000
_BLOCK = 1024 * 1024
_WORTH_REMEMBERING = 256 * 1024
_CLOCK_TICK = 2  # seconds, on the coarsest file systems


class Cancelled(Exception):
    """Raised by the caller's check, to leave early."""


class Verified:
    """Remembers which large files are right, so that they are not read again while their size and times stand."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: set[bytes] = set()
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_size > 16 * _BLOCK:
                path.unlink()  # mostly files that are long gone
            self._known = set(path.read_bytes().split())

    def knows(self, entry: Entry, found: os.stat_result) -> bool:
        return self._stamp(entry, found) in self._known

    def remember(self, entry: Entry, found: os.stat_result) -> None:
        # A file written within the present tick of the clock could change again and keep its times.
        if found.st_size >= _WORTH_REMEMBERING and found.st_mtime <= time.time() - _CLOCK_TICK:
            with self._path.open("ab") as file:
                file.write(b"\n" + self._stamp(entry, found))

    @staticmethod
    def _stamp(entry: Entry, found: os.stat_result) -> bytes:
        facts = (entry.sha256, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32].encode()


class TreeWriter:
    def __init__(
        self, base: Path, parts: tuple[str, ...], verified: Verified, fetch: Fetch, check: Callable[[], None]
    ) -> None:
        self._base = base
        self._parts = parts
        self._verified = verified
        self._fetch = fetch
        self._check = check
        self._open: tuple[tuple[str, ...], int] | None = None

    def write(self, entries: Iterator[Entry]) -> None:
        try:
            stale = self._make_all_but_files(entries)
            while batch := list(itertools.islice(stale, _FILES_PER_BATCH)):
                self._write_files(batch)
        finally:
            self._close()

    def _make_all_but_files(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        """Yields the files that need writing."""
        for inside in entries:
            self._check()
            entry = inside._replace(parts=self._parts + inside.parts)
            if entry.kind == "dir":
                directory = self._directory(entry.parts)
                _remove_draft(directory)
                # Its owner may always write to a directory, or the next upload could not update it.
                if entry.parts and os.fstat(directory).st_mode & 0o777 != entry.mode | 0o700:
                    os.fchmod(directory, entry.mode | 0o700)
            elif entry.kind == "link":
                self._write_link(entry)
            elif not self._keep(entry):
                yield entry

    def _write_link(self, entry: Entry) -> None:
        directory, name = self._directory(entry.parts[:-1]), entry.parts[-1]
        with contextlib.suppress(OSError):
            if os.readlink(name, dir_fd=directory) == entry.target:
                return
        _remove_draft(directory)
        os.symlink(entry.target, DRAFT, dir_fd=directory)
        _publish(directory, name)

    def _keep(self, entry: Entry) -> bool:
        """Whether the file's content is right already. If so, its mode is put right too."""
        directory, name = self._directory(entry.parts[:-1]), entry.parts[-1]
        try:
            found = os.stat(name, dir_fd=directory, follow_symlinks=False)
            if not stat.S_ISREG(found.st_mode) or found.st_size != entry.size:
                return False
            wrong_mode = found.st_mode & 0o777 != entry.mode
            if not wrong_mode and found.st_size >= _WORTH_REMEMBERING and self._verified.knows(entry, found):
                return True
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
        except OSError:
            return False
        with open(descriptor, "rb", buffering=0) as file:
            digest = hashlib.sha256()
            while block := file.read(min(_BLOCK, entry.size + 1)):
                self._check()
                digest.update(block)
            if digest.hexdigest() != entry.sha256:
                return False
            if wrong_mode:
                os.fchmod(descriptor, entry.mode)
        self._verified.remember(entry, found)
        return True

    def _write_files(self, batch: list[Entry]) -> None:
        batch.sort(key=lambda entry: entry.pieces[:1])  # brings together the files that share a chunk
        wanted = [piece.chunk for entry in batch for piece in entry.pieces]
        chunks = self._chunks(wanted)
        for entry in batch:
            self._check()
            directory = self._directory(entry.parts[:-1])
            _remove_draft(directory)
            try:
                self._write_file(entry, directory, chunks)
            except BaseException:
                _remove_draft(directory)
                raise

    def _chunks(self, wanted: list[str]) -> Iterator[bytes]:
        """One chunk for each that is wanted. A run of the same is fetched once."""
        runs = [(digest, len(list(run))) for digest, run in itertools.groupby(wanted)]
        fetched = iter(self._fetch([digest for digest, _ in runs]))
        for digest, repeats in runs:
            chunk = next(fetched, None)
            self._check()
            if chunk is None:
                raise MountError(f"The download ended before chunk {digest}.")
            yield from itertools.repeat(chunk, repeats)

    def _write_file(self, entry: Entry, directory: int, chunks: Iterator[bytes]) -> None:
        descriptor = os.open(DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
        with open(descriptor, "wb") as file:
            for piece in entry.pieces:
                file.write(memoryview(next(chunks))[piece.offset : piece.offset + piece.length])
            file.flush()
            if file.tell() != entry.size:
                raise MountError(f"The upload is damaged: part of {'/'.join(entry.parts)!r} is missing.")
            os.fchmod(descriptor, entry.mode)
            if entry.size >= _WORTH_REMEMBERING:
                past = time.time() - _CLOCK_TICK - 0.001  # so that a change, however soon, shows in its time
                os.utime(descriptor, (past, past))
                os.fsync(descriptor)
            _publish(directory, entry.parts[-1])
            self._verified.remember(entry, os.fstat(descriptor))

    def _directory(self, parts: tuple[str, ...]) -> int:
        """A descriptor that is good until the next call. Whatever else has a directory's name gives way to it."""
        if self._open and self._open[0] == parts:
            return self._open[1]
        if not self._open or self._open[0] != parts[: len(self._open[0])]:
            self._close()
            self._open = ((), os.open(self._base, os.O_RDONLY | os.O_DIRECTORY))
        while self._open[0] != parts:
            reached, parent = self._open
            self._open = (parts[: len(reached) + 1], _enter(parent, parts[len(reached)]))
            os.close(parent)
        return self._open[1]

    def _close(self) -> None:
        if self._open:
            os.close(self._open[1])
            self._open = None


def make_directory(base: Path, parts: tuple[str, ...]) -> None:
    """Whatever else has the name of a directory on the way gives way to it."""
    opened = os.open(base, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in parts:
            parent, opened = opened, _enter(opened, name)
            os.close(parent)
    finally:
        os.close(opened)


def publish(draft: Path, path: Path) -> str | None:
    """Gives a file or link the name `path`, which is beside it. Returns the new name of a directory that had it."""
    directory = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return _publish(directory, path.name, draft.name)
    finally:
        os.close(directory)


def put_link(path: Path, target: Path) -> str | None:
    """As `publish`, but a file that had the name is kept too."""
    if path.is_symlink() and os.readlink(path) == str(target):
        return None
    aside = None
    if not path.is_symlink() and path.is_file():
        aside = _free_name(path.name, os.listdir(path.parent))
        path.rename(path.with_name(aside))
    draft = path.with_name(DRAFT)
    draft.unlink(missing_ok=True)
    draft.symlink_to(target)
    return publish(draft, path) or aside


def _enter(parent: int, name: str) -> int:
    try:
        found = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if not stat.S_ISDIR(found.st_mode):
            os.unlink(name, dir_fd=parent)
        elif found.st_mode & 0o700 != 0o700:
            os.chmod(name, stat.S_IMODE(found.st_mode) | 0o700, dir_fd=parent)
    except FileNotFoundError:
        pass
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _publish(directory: int, name: str, draft: str = DRAFT) -> str | None:
    """Give the draft its name in one step. A job that has the old file open keeps reading the old one."""
    try:
        os.rename(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
    except IsADirectoryError:
        aside = _clear_directory(directory, name)
        os.rename(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
        return aside
    return None


def _clear_directory(parent: int, name: str) -> str | None:
    """A directory that holds anything may hold a job's results, so it is moved aside, not removed."""
    try:
        os.rmdir(name, dir_fd=parent)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        aside = _free_name(name, os.listdir(parent))
        os.rename(name, aside, src_dir_fd=parent, dst_dir_fd=parent)
        return aside
    return None


def _free_name(name: str, taken: list[str]) -> str:
    names = (f"{name[:50]}.replaced-{number}" for number in itertools.count(1))
    return next(aside for aside in names if aside not in taken)


def _remove_draft(directory: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(DRAFT, dir_fd=directory)

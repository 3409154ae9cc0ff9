"""File operations that are safe against a kill at any line, and against other threads."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from controlplane.agent.buckets import mountpoints


def write_private(path: Path, text: str) -> None:
    """Replace the file in one step, readable by its owner alone. The caller holds the lock that guards it."""
    draft = path.with_name(f".{path.name}.new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def locked(directory: Path, *, create: bool = False, wait: bool = True) -> Iterator[bool]:
    """Hold the directory's lock. Gives False if the directory is gone, or is busy and `wait` is off."""
    while True:
        if create:
            directory.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                directory.mkdir(mode=0o700)
        try:
            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            if create and not directory.is_symlink():
                continue
            break
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                break
            if _still_there(directory, descriptor):
                yield True
                return
        finally:
            os.close(descriptor)
    yield False


def _still_there(directory: Path, descriptor: int) -> bool:
    """The last holder of the lock may have removed the directory."""
    try:
        return os.path.samestat(os.fstat(descriptor), directory.stat())
    except FileNotFoundError:
        return False


def remove_tree(top: Path) -> None:
    """Remove a file or a tree, read-only directories included. Links are not followed, nor mounts entered."""
    mountpoints.clear(top)
    try:
        found = top.lstat()
    except FileNotFoundError:
        return
    if not stat.S_ISDIR(found.st_mode):
        top.unlink()
        return
    directories = [str(top)]
    for directory in directories:
        inside = os.lstat(directory)
        if inside.st_dev != found.st_dev:
            raise OSError(f"another file system is mounted at {directory}; unmount it")
        if inside.st_mode & 0o700 != 0o700:
            os.chmod(directory, 0o700)
        for entry in list(os.scandir(directory)):
            if entry.is_dir(follow_symlinks=False):
                directories.append(entry.path)
            else:
                os.unlink(entry.path)
    for directory in reversed(directories):
        os.rmdir(directory)

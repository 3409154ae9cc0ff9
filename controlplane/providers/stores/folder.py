"""Named storage for `local` and `sim`: a folder in SKYLESS_HOME."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from controlplane.providers.stores.protocol import Missing, Refused
from skyless.spec.home import skyless_home
from skyless.spec.stores import Address, StoreSettings
from skyless.spec.wire.buckets import Grant
from skyless.spec.wire.uploads import CHUNK_BYTES


def open_bucket(address: Address, settings: StoreSettings, login: None) -> "Folder":
    return Folder(address.bucket)


class Folder:
    """`storage/NAME/files` is what tasks see. Beside it are the mark, and files that are not whole yet."""

    def __init__(self, name: str) -> None:
        self._home = skyless_home() / "storage" / name
        self._files = self._home / "files"

    def check(self) -> None:
        if not os.path.isdir(self._files):
            raise Missing(f"{self._files} does not exist")

    def place(self) -> Grant:
        return Grant(kind="folder", path=str(self._files))

    def scoped(self, *, read_only: bool) -> Grant:
        return self.place()

    def keys(self) -> Grant:
        return self.place()

    def create(self, mark: str) -> str | None:
        with _explained():
            self._home.parent.mkdir(0o700, exist_ok=True)
            self._home.mkdir(exist_ok=True)
            if self._files.exists():
                return None
            (self._home / "mark").write_text(mark)
            self._files.mkdir(exist_ok=True)
        return mark

    def proof(self) -> str | None:
        with _explained(), suppress(FileNotFoundError):
            return (self._home / "mark").read_text()
        self.check()
        return None

    def put(self, key: str, data: bytes, mode: int) -> None:
        upload = self.begin_parts(key)
        self.join_parts(key, upload, [self.put_part(key, upload, 1, data)], mode)

    def begin_parts(self, key: str) -> str:
        with _explained():
            (self._home / (upload := f"upload-{os.urandom(8).hex()}")).touch()
        return upload

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> str:
        with _explained(), self._unfinished(upload).open("r+b") as file:
            file.seek((number - 1) * CHUNK_BYTES)
            file.write(data)
        return ""

    def join_parts(self, key: str, upload: str, receipts: list[str], mode: int) -> None:
        with _explained():
            path, whole = self._files / key, self._unfinished(upload)
            if not path.parent.resolve().is_relative_to(self._files.resolve()):
                raise Refused(f"{path.parent} is a link that leads out of the storage")
            path.parent.mkdir(parents=True, exist_ok=True)
            whole.chmod(mode)
            whole.replace(path)

    def remove_some(self) -> bool:
        with _explained():
            if self._files.is_symlink():
                self._files.unlink()
            elif self._files.exists():
                for parent, folders, _ in os.walk(self._files):
                    for folder in (Path(parent, name) for name in folders):
                        if not folder.is_symlink():
                            folder.chmod(0o700)  # or what a read-only one holds cannot be removed
                shutil.rmtree(self._files)
            with suppress(FileNotFoundError):
                shutil.rmtree(self._home)  # the mark goes last
        return True

    def _unfinished(self, upload: str) -> Path:
        if not (path := self._home / upload).exists():
            raise Missing("the upload has ended")
        return path


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(f"{error.filename2 or error.filename or 'the folder'}: {error.strerror or error}") from None

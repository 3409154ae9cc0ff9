"""A task's buckets, as objects."""

import os
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from skyless.spec.errors import InvalidInputError
from skyless.spec.explain import build, explained
from skyless.spec.mounts import StorageMount


class StorageMode(Enum):
    MOUNT = "MOUNT"
    COPY = "COPY"
    MOUNT_CACHED = "MOUNT_CACHED"


class StoreType(Enum):
    S3 = "S3"
    GCS = "GCS"
    AZURE = "AZURE"
    R2 = "R2"
    IBM = "IBM"
    OCI = "OCI"
    NEBIUS = "NEBIUS"
    COREWEAVE = "COREWEAVE"
    VASTDATA = "VASTDATA"
    HF = "HF"
    FOLDER = "FOLDER"


Source = str | os.PathLike[str]


class Storage:
    """A bucket for `Task.set_storage_mounts`. Nothing is made or uploaded until a task that has it is launched."""

    def __init__(
        self,
        name: str | None = None,
        source: Source | Sequence[Source] | None = None,
        stores: Sequence[StoreType | str] | None = None,
        persistent: bool = True,
        mode: StorageMode | str = StorageMode.MOUNT,
        *,
        type: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.source, self.persistent, self.mode = name, source, persistent, mode
        self.type, self.config = type, config
        self.stores: list[StoreType | str] = [stores] if isinstance(stores, StoreType | str) else list(stores or ())
        self.mode = StorageMode(self.to_mount().mode)

    @classmethod
    def from_yaml_config(cls, config: Mapping[str, Any]) -> "Storage":
        with explained():
            mount = build(StorageMount, config)
        options = mount.config.model_dump(exclude_unset=True) if mount.config else None
        stores, kept = [mount.store] if mount.store else None, mount.persistent is not False
        return cls(mount.name, mount.source, stores, kept, mount.mode, type=mount.type, config=options)

    def add_store(self, store_type: StoreType | str) -> None:
        self.stores.append(store_type)

    def to_yaml_config(self) -> dict[str, Any]:
        stores = {str(_value(store)).lower() for store in self.stores}
        if len(stores) > 1:
            raise InvalidInputError("A storage is kept in one store.")
        several = isinstance(self.source, list | tuple)
        written = {
            "name": self.name,
            "source": list(map(_path, self.source)) if several else _path(self.source),  # type: ignore[arg-type]
            "store": min(stores, default=None),
            "mode": _value(self.mode),
            "persistent": self.persistent,
            "type": _value(self.type),
            "config": self.config,
        }
        return {key: value for key, value in written.items() if value is not None}

    def to_mount(self) -> StorageMount:
        with explained():
            return build(StorageMount, self.to_yaml_config())

    def delete(self) -> None:
        from skyless.sdk.named_storage import storage_delete
        from skyless.sdk.results import get

        if self.name is None:
            raise InvalidInputError("Only named storage can be deleted.")
        get(storage_delete(self.name))

    def __repr__(self) -> str:
        return f"Storage({', '.join(f'{key}={value!r}' for key, value in self.to_yaml_config().items())})"


def _value(given: object) -> object:
    return given.value if isinstance(given, Enum) else given


def _path(given: object) -> object:
    return os.fspath(given) if isinstance(given, os.PathLike) else given

"""The sim's volumes: folders, each of which only one zone's nodes may mount. Sizes are not enforced."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from controlplane.providers.loopback.disk import locked, remove_tree
from controlplane.providers.loopback.provider import LoopbackProvider
from controlplane.providers.protocol import Attempt, NotHere, Offer, Transient, Unsuitable
from controlplane.providers.sim import market
from controlplane.providers.sim.fleet import SimFleet
from controlplane.providers.volumes import Attached, Volume, distinct
from skyless.spec.resources import ResourceSpec
from skyless.spec.wire.sim import FaultKind


class WithVolumes(LoopbackProvider):
    _fleet: SimFleet

    @abstractmethod
    def _answer(self, region: str | None, *besides: FaultKind) -> None: ...

    @abstractmethod
    def _fail(self, region: str | None, *kinds: FaultKind) -> None: ...

    def locate_volume(self, volume: Volume, settings: Mapping[str, Any]) -> Volume:
        if volume.existing:
            raise NotHere("the sim has no volumes but those that Skyless makes")
        try:
            offer = market.offers(ResourceSpec(cloud="sim", region=volume.region, zone=volume.zone))[0]
        except Unsuitable as why:
            raise NotHere(str(why)) from None
        return replace(volume, region=offer.region, zone=offer.zone)

    def create_volume(self, deployment: str, volume: Volume) -> str:
        self._answer(volume.region)
        self._folder(volume).mkdir(parents=True, exist_ok=True)
        self._fail(volume.region, FaultKind.LOST_REPLIES)
        return str(self._folder(volume))

    def has_volume(self, deployment: str, volume: Volume) -> bool:
        self._answer(volume.region, FaultKind.FAILING_LISTINGS)
        return self._folder(volume).exists()

    def delete_volume(self, deployment: str, volume: Volume) -> None:
        self._answer(volume.region, FaultKind.FAILING_TERMINATE)
        remove_tree(self._folder(volume))

    def cannot_mount(self, volume: Volume, offer: Offer) -> str | None:
        return None

    def attach_volumes(self, attempt: Attempt) -> list[Attached]:
        directory, volumes, found = self._directory(attempt).path, distinct(attempt.needs.volumes), []
        with self._as_transient("attach volumes to"), locked(directory) as exists:
            if not exists:
                raise Transient("its nodes are gone")
            for mount in attempt.needs.volumes:
                volume = mount.volume
                top = directory / f"volume-{volumes.index(volume)}" if volume.is_ephemeral else self._folder(volume)
                if not (volume.is_ephemeral or top.exists()):
                    raise NotHere(f"volume {volume.name} no longer exists")
                (folder := top / (mount.sub_path or "")).mkdir(parents=True, exist_ok=True)
                found.append(Attached(folder=str(folder)))
        return found

    def _folder(self, volume: Volume) -> Path:
        return self._fleet.top / "volumes" / volume.id

"""Persistent volume claims, and their place in a pod.

An ephemeral claim carries its attempt's labels. A named one has labels of its own, so that no sweep lists it.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from controlplane.providers.kubernetes import contexts, labels, settings
from controlplane.providers.kubernetes.api import Api
from controlplane.providers.kubernetes.contexts import Context
from controlplane.providers.kubernetes.kubeconfig import Json
from controlplane.providers.kubernetes.settings import Settings
from controlplane.providers.protocol import Attempt, NotHere, Offer
from controlplane.providers.volumes import Attached, Mount, Volume, distinct
from skyless.spec.volumes import READ_ONLY_MANY, READ_WRITE_ONCE

KIND = "persistentvolumeclaims"
VOLUME = "skyless/volume"
VOLUME_OF = "skyless/volume-of"  # the deployment
ASIDE = "/skyless-volumes"  # for paths in the home, which only the node knows
BINDING_SECONDS = 180  # a pod is unschedulable until its claims are bound
_SECONDS = 60


class Claims(ABC):
    """The provider's `HoldsVolumes`."""

    @abstractmethod
    def _api(self, context: Context, seconds: float, chosen: Settings | None = None) -> Api: ...

    def locate_volume(self, volume: Volume, section: Mapping[str, Any]) -> Volume:
        known = contexts.load()
        name, *others = settings.allowed(section, known, volume.region)
        if others:
            raise NotHere(f"several contexts are allowed. Name one, as in --infra k8s/{name}")
        context, chosen = known.get(name), settings.read(section, name)
        namespace = volume.config.namespace or chosen.namespace or context.namespace
        config = volume.config.model_copy(update={"namespace": namespace})
        volume = replace(volume, account=context.account, region=name, config=config)
        if volume.existing:
            return _as_found(volume, self._beside(volume).get(KIND, volume.name))
        if why := labels.objection(volume.labels):
            raise NotHere(why)
        self._beside(volume).get(KIND, _claim_name(volume))  # a context that is out of reach is found out for nothing
        return volume

    def create_volume(self, deployment: str, volume: Volume) -> str:
        marks = {**volume.labels, VOLUME: volume.id, VOLUME_OF: deployment}
        self._beside(volume).create(KIND, _claim(volume, {"name": _claim_name(volume), "labels": marks}))
        return _claim_name(volume)

    def has_volume(self, deployment: str, volume: Volume) -> bool:
        return self._beside(volume).get(KIND, _claim_name(volume)) is not None

    def delete_volume(self, deployment: str, volume: Volume) -> None:
        self._beside(volume).delete(KIND, _claim_name(volume))

    def cannot_mount(self, volume: Volume, offer: Offer) -> str | None:
        if volume.is_ephemeral:
            return labels.objection(volume.labels)
        same = (volume.account or "").rpartition("@")[2] == (offer.account or "").rpartition("@")[2]
        return None if same else f"context {offer.region} now leads to another cluster than volume {volume.name}'s"

    def attach_volumes(self, attempt: Attempt) -> list[Attached]:
        return [Attached(folder=_mount_path(at, mount)) for at, mount in enumerate(attempt.needs.volumes)]

    def _beside(self, volume: Volume) -> Api:
        place = Offer(cloud=contexts.INFRA, account=volume.account, region=volume.region, cpus=0, memory=0, price=0)
        return self._api(contexts.load().pinned(place), _SECONDS).within(volume.config.namespace)


def adjusted(chosen: Settings, attempt: Attempt) -> Settings:
    """A pod can mount only the claims of its own namespace."""
    if not attempt.needs.volumes:
        return chosen
    namespaces = (mount.volume.config.namespace for mount in attempt.needs.volumes)
    changes: dict[str, Any] = {"namespace": next(filter(None, namespaces), chosen.namespace)}
    if chosen.provision_timeout is None and not chosen.autoscaler:
        changes["provision_timeout"] = BINDING_SECONDS
    return chosen.model_copy(update=changes)


def provide(api: Api, attempt: Attempt, chosen: Settings) -> None:
    """Make the ephemeral claims, and see that the others are there."""
    for at, volume in enumerate(distinct(attempt.needs.volumes)):
        if volume.is_ephemeral:
            metadata: Json = labels.metadata(attempt, chosen) | {"name": _ephemeral_name(attempt, at)}
            api.create(KIND, _claim(volume, metadata | {"labels": volume.labels | metadata["labels"]}))
        elif not (found := api.get(KIND, _claim_name(volume))) or "deletionTimestamp" in found["metadata"]:
            raise NotHere(f"the claim of volume {volume.name} has been deleted")


def ephemeral(api: Api, attempt: Attempt) -> list[Json]:
    """Credentials that are not asked to make any need not be able to list them."""
    has_any = any(mount.volume.is_ephemeral for mount in attempt.needs.volumes)
    return api.listed(KIND, labels.of_attempt(attempt), only_metadata=True) if has_any else []


def add_to_pod(spec: Json, attempt: Attempt) -> None:
    volumes, main = distinct(attempt.needs.volumes), spec["containers"][0]
    for at, volume in enumerate(volumes):
        name = _ephemeral_name(attempt, at) if volume.is_ephemeral else _claim_name(volume)
        source = {"claimName": name, "readOnly": volume.is_read_only}
        spec["volumes"] = [*spec["volumes"], {"name": f"skyless-volume-{at}", "persistentVolumeClaim": source}]
    for at, mount in enumerate(attempt.needs.volumes):
        entry = {
            "name": f"skyless-volume-{volumes.index(mount.volume)}",
            "mountPath": _mount_path(at, mount),
            "readOnly": mount.volume.is_read_only,
            **({"subPath": mount.sub_path} if mount.sub_path else {}),
        }
        main["volumeMounts"] = [*main["volumeMounts"], entry]


def _mount_path(at: int, mount: Mount) -> str:
    return mount.path if mount.path.startswith("/") else f"{ASIDE}/{at}"


def _claim_name(volume: Volume) -> str:
    return volume.handle or f"{re.sub('[^a-z0-9]+', '-', volume.name.lower())[:40].rstrip('-')}-{volume.id[-12:]}"


def _ephemeral_name(attempt: Attempt, at: int) -> str:
    return f"{labels.name(attempt)}-volume-{at}"


def _claim(volume: Volume, metadata: Json) -> Json:
    config = volume.config
    spec = {"accessModes": [config.access_mode], "resources": {"requests": {"storage": f"{volume.size}Gi"}}}
    kind = {"storageClassName": config.storage_class_name} if config.storage_class_name else {}
    return {"metadata": metadata, "spec": spec | kind}


def _as_found(volume: Volume, claim: Json | None) -> Volume:
    from kubernetes.utils.quantity import parse_quantity

    if claim is None or "deletionTimestamp" in claim["metadata"]:
        raise NotHere(f"the namespace {volume.config.namespace} has no claim of that name")
    spec = claim["spec"]
    if spec.get("volumeMode") == "Block":
        raise NotHere("its claim is for a raw block device, and not a file system")
    asked = [READ_ONLY_MANY] if volume.is_read_only else []
    offered = (mode for mode in ("ReadWriteMany", READ_WRITE_ONCE) if mode in spec["accessModes"])
    mode = [*asked, *offered, *spec["accessModes"]][0]
    config = volume.config.model_copy(update={"access_mode": mode, "storage_class_name": spec.get("storageClassName")})
    size = parse_quantity(spec["resources"]["requests"]["storage"])  # type: ignore[no-untyped-call]
    return replace(volume, handle=volume.name, size=math.ceil(size / 2**30), config=config)

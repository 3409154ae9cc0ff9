"""What a task's volumes leave of an infra's offers."""

from collections.abc import Callable, Sequence

from controlplane.clusters.volumes.mounts import place, title
from controlplane.providers import registry
from controlplane.providers.protocol import HoldsVolumes, Offer, Unsuitable
from controlplane.providers.volumes import Mount, Volume, distinct
from skyless.spec.resources import ResourceSpec


def offers(
    infra: str, want: ResourceSpec, mounts: Sequence[Mount], find: Callable[[ResourceSpec], list[Offer]]
) -> list[Offer]:
    """`find` asks the infra. Raises `Unsuitable` when nothing that it has can mount them."""
    if not (volumes := distinct(mounts)):
        return find(want)
    for volume in volumes:
        want = _narrowed(infra, want, volume)
    provider = registry.get(infra) if infra in registry.names() else None
    if not isinstance(provider, HoldsVolumes):
        raise Unsuitable("it has no volumes")
    found = find(want)
    for volume in (each for each in volumes if not each.is_ephemeral and each.zone):
        if not (found := [offer for offer in found if offer.zone in (None, volume.zone)]):
            raise Unsuitable(f"{title(volume)} is in {place(volume)}, and no matching machine is")
    faults = [next(filter(None, (provider.cannot_mount(each, offer) for each in volumes)), None) for offer in found]
    if all(faults):
        raise Unsuitable(faults[0])
    notes = [
        f"Volume {volume.name} is in {place(volume)}, so no other place is tried."
        for volume in volumes
        if not volume.is_ephemeral
    ]
    able = (offer for offer, fault in zip(found, faults, strict=True) if not fault)
    return [offer.model_copy(update={"notes": (*offer.notes, *notes)}) for offer in able]


def _narrowed(infra: str, want: ResourceSpec, volume: Volume) -> ResourceSpec:
    """A named volume's zone is held against the offers, since the task may know it by another name."""
    pins = {"region": volume.region, "zone": volume.zone if volume.is_ephemeral else None}
    asked = {key: getattr(want, key) for key, pin in pins.items() if pin}
    if volume.cloud not in (None, infra) or any(
        has and has.lower() != str(pins[k]).lower() for k, has in asked.items()
    ):
        raise Unsuitable(f"{title(volume)} is in {place(volume)}")
    return want.model_copy(update={key: pins[key] for key in asked})

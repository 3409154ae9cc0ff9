"""What a machine's family decides: its processor, its disks, and how it gets its GPUs."""

import re

from controlplane.providers.protocol import Offer

EXTREME = "pd-extreme"
HYPERDISK = "hyperdisk-balanced"

_TIERS = {"low": "pd-standard", "medium": "pd-balanced", "high": "pd-ssd"}
_WITH_LOCAL_SSDS = re.compile(r"(a2-ultragpu|a3|a4x?|z3)-.*|.*-lssd")


def is_arm(offer: Offer) -> bool:
    return bool(re.fullmatch(r"[a-z]\da|a4x", _family(offer)))


def has_local_ssds(offer: Offer) -> bool:
    """They come with the machine, and are not asked for."""
    return bool(_WITH_LOCAL_SSDS.fullmatch(offer.instance_type or ""))


def needs_gvnic(offer: Offer) -> bool:
    return (_generation(offer) >= 3 or is_arm(offer)) and not (offer.instance_type or "").endswith("-metal")


def attached_gpu(offer: Offer) -> str | None:
    """The type of the GPUs that must be asked for. Only N1 takes any: other families have theirs built in."""
    return f"nvidia-tesla-{offer.accelerator.lower()}" if offer.accelerator and _family(offer) == "n1" else None


def disk_type(offer: Offer, tier: str | None) -> str:
    """The nearest to the tier that the machine can boot from."""
    family, tier = _family(offer), tier or "medium"
    if _generation(offer) >= 4 or (offer.instance_type or "").startswith("a3-ultragpu"):
        return HYPERDISK
    if family == "h3" or (tier == "low" and (_generation(offer) == 3 or family == "g2")):
        return _TIERS["medium"]
    if tier in _TIERS:
        return _TIERS[tier]
    if family in ("m2", "m3") or (family == "n2" and offer.cpus >= 64):
        return EXTREME
    return HYPERDISK if family == "a3" else _TIERS["high"]


def takes_disk(offer: Offer, kind: str) -> bool:
    """For a disk that it does not boot from."""
    if kind.startswith("hyperdisk-"):
        older = {"m1": HYPERDISK, "m2": HYPERDISK, "a2": "hyperdisk-ml", "g2": "hyperdisk-ml"}
        return _generation(offer) >= 3 or older.get(_family(offer)) == kind
    return kind in (disk_type(offer, tier) for tier in (*_TIERS, "ultra"))


def _family(offer: Offer) -> str:
    return (offer.instance_type or "").partition("-")[0]


def _generation(offer: Offer) -> int:
    found = re.search(r"\d", _family(offer))
    return int(found[0]) if found else 1

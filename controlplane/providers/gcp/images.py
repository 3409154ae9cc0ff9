"""The image that a machine boots from."""

import re
from collections.abc import Callable

from controlplane.providers.gcp import errors, families
from controlplane.providers.gcp.api import Api, Message
from controlplane.providers.gcp.settings import NAME, PROJECT
from controlplane.providers.protocol import NotHere, Offer
from skyless.spec.containers import leaves_out, machine_image, machine_images
from skyless.spec.resources import ResourceSpec

# Families, in order of preference. A GPU image's names its driver, and is retired with it.
PLAIN = ("projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts",)
PLAIN_ARM = ("projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts-arm64",)
WITH_DRIVER = (
    "projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580",
    "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2204-amd64-with-nvidia-580",
    "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580",
)

_TAG = re.compile(r"skypilot:(?:custom-)?(?P<kind>gpu|cpu|cuda\d*)-(?:ubuntu|debian).*")
_PATH = re.compile(
    rf"(?:(?:https://\w+\.googleapis\.com/compute/\w+/)?projects/(?P<project>{PROJECT})/global/images/)?"
    rf"(?:family/(?P<family>{NAME})|(?P<image>{NAME}))"
)
_UNDRIVEN = ("K80", "P4", "P100", "V100")  # NVIDIA's open driver takes none of them


def objection(want: ResourceSpec) -> str | None:
    for name in machine_images(want).values():
        if "/machineImages/" in name:
            return "it cannot boot a machine image. Use a disk image: projects/PROJECT/global/images/NAME"
        if not (_PATH.fullmatch(name) or _TAG.fullmatch(name)):
            return f'image_id "{name}" is not of the form projects/PROJECT/global/images/NAME, or .../family/NAME'
    return None


def lacks_driver(want: ResourceSpec, offer: Offer) -> str | None:
    """Why the machine's GPUs would be paid for and of no use. A tag is only another name for a default image."""
    undriven = offer.accelerator in _UNDRIVEN or (offer.accelerator and families.is_arm(offer))
    if not undriven or _PATH.fullmatch(_named(want, offer)):
        return None
    return f"the default image has no driver for the {offer.accelerator}. Set image_id to an image that has one"


def choose(want: ResourceSpec, offer: Offer, find: Callable[[str], Message | None]) -> Message:
    names = _candidates(want, offer)
    if (image := next(filter(None, map(find, names)), None)) is None:
        raise NotHere(f"there is no image {names[0]}. Set image_id to one that exists")
    if (image.architecture == "ARM64") != families.is_arm(offer):
        raise NotHere(f"the image is for {image.architecture or 'X86_64'}, and {offer.instance_type} is not")
    return image


def look_up(api: Api, name: str) -> Message | None:
    path = _PATH.fullmatch(name)
    assert path is not None
    action, key = ("Images.get_from_family", "family") if path["family"] else ("Images.get", "image")
    return api.call(action, project=path["project"] or api.project, tolerate=errors.GONE, **{key: path[key]})


def notes(want: ResourceSpec, offer: Offer) -> list[str]:
    name = _named(want, offer)
    return [f"The default Ubuntu image stands in for {name}."] if _TAG.fullmatch(name) else []


def _candidates(want: ResourceSpec, offer: Offer) -> tuple[str, ...]:
    name = _named(want, offer)
    if _PATH.fullmatch(name):
        return (name,)
    if leaves_out(want, offer.region or ""):
        raise NotHere("image_id has no entry for the region")
    if families.is_arm(offer):
        return PLAIN_ARM
    tag = _TAG.fullmatch(name)
    return WITH_DRIVER if offer.accelerator or (tag and tag["kind"] != "cpu") else PLAIN


def _named(want: ResourceSpec, offer: Offer) -> str:
    return machine_image(want, offer.region) or ""

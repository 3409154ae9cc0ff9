"""The image that a machine boots from, and the disks made from it."""

import re

from controlplane.providers.aws.api import Api, Json
from controlplane.providers.protocol import NotHere, Offer
from skyless.spec.containers import leaves_out, machine_image, machine_images
from skyless.spec.resources import DEFAULT_DISK_SIZE, ResourceSpec

_RELEASE = "22.04"
_TAG = re.compile(r"skypilot:(?:custom-)?(?P<kind>gpu|cpu|neuron)-ubuntu(?:-(?P<release>\d{4}))?(?:-.+)?")
_AMI = re.compile(r"ami-[0-9a-f]{8}(?:[0-9a-f]{9})?")
# NVIDIA's open driver takes no K80, M60 or V100, and no share of an L4. The rest are Radeon, Gaudi, Qualcomm and FPGAs.
_UNDRIVEN_FAMILIES = {"p2", "g3", "g3s", "p3", "p3dn", "g6f", "gr6f", "g4ad", "dl1", "dl2q", "f1", "f2", "vt1"}

# Type, IOPS and MiB/s.
_TIERS = {"low": ("gp3", 3000, 125), "medium": ("gp3", 3500, 220), "high": ("gp3", 7000, 440)}
_FASTEST = ("io2", 20000, 0)
_MOST_IOPS_PER_GB = 500
_IO2_USD_PER_IOPS_MONTH = 0.065  # in us-east-1
_LARGEST_DISK = 65536


def objection(want: ResourceSpec) -> str | None:
    """Why no region could give this image and disk."""
    for name in machine_images(want).values():
        if not (_AMI.fullmatch(name) or _TAG.fullmatch(name)):
            return f'image_id "{name}" is neither an AMI id nor a tag such as skypilot:gpu-ubuntu-2204'
    return f"its largest disk is {_LARGEST_DISK} GB" if (want.disk_size or 0) > _LARGEST_DISK else None


def named(want: ResourceSpec, region: str) -> str | None:
    if leaves_out(want, region):
        raise NotHere("image_id has no entry for the region")
    return machine_image(want, region)


def users_own(api: Api, want: ResourceSpec) -> Json | None:
    """The AMI that the task names, if it names one."""
    name = named(want, api.region)
    return _describe(api, name) if name and _AMI.fullmatch(name) else None


def choose(api: Api, want: ResourceSpec, offer: Offer, machine: Json) -> Json:
    if image := users_own(api, want):
        return image
    parameter = _parameter(named(want, api.region), offer, "arm64" in architectures(machine))
    found = api.call("ssm:GetParameter", Name=parameter, tolerate=["ParameterNotFound"])
    if found is None:
        raise NotHere(f"AWS publishes no image at {parameter}. Set image_id")
    return _describe(api, found["Parameter"]["Value"])


def architectures(machine: Json) -> list[str]:
    return list(machine["ProcessorInfo"]["SupportedArchitectures"])


def lacks_driver(want: ResourceSpec, offer: Offer) -> str | None:
    """Why the machine's accelerator would be paid for and of no use. A tag is only another name for a default image."""
    name = machine_image(want, offer.region)
    family = (offer.instance_type or "").partition(".")[0]
    if family not in _UNDRIVEN_FAMILIES or _AMI.fullmatch(name or ""):
        return None
    return (
        f"the default image has no driver for the {offer.accelerator or 'accelerator'} of {family} machines. "
        "Set image_id to an AMI that has one"
    )


def notes(want: ResourceSpec, offer: Offer) -> list[str]:
    name, said = named(want, offer.region or ""), []
    tag = _TAG.fullmatch(name or "")
    if tag and tag["release"] not in (None, "2204", "2404"):
        said.append(f"Ubuntu {_RELEASE} stands in for {name}.")
    if want.disk_tier and want.disk_tier not in _TIERS:
        monthly = _iops(_FASTEST[1], want.disk_size or DEFAULT_DISK_SIZE) * _IO2_USD_PER_IOPS_MONTH
        said.append(
            f"The disk is io2, whose IOPS are billed apart from this price: about ${monthly:,.0f} a month for each "
            "node, even while the cluster is stopped. disk_tier: high costs far less."
        )
    return said


def disks(image: Json, want: ResourceSpec) -> list[Json]:
    """The root disk, and any other that the image brings, which must not outlive the machine either."""
    ours = {"Encrypted": True, "DeleteOnTermination": True}
    sizes = {each["DeviceName"]: each["Ebs"]["VolumeSize"] for each in image["BlockDeviceMappings"] if "Ebs" in each}
    size = max(want.disk_size or DEFAULT_DISK_SIZE, sizes.pop(image["RootDeviceName"], 0))
    kind, iops, throughput = _TIERS.get(want.disk_tier or "medium", _FASTEST)
    root = {"VolumeSize": size, "VolumeType": kind, "Iops": _iops(iops, size)}
    return [
        {
            "DeviceName": image["RootDeviceName"],
            "Ebs": ours | root | ({"Throughput": throughput} if throughput else {}),
        },
        *({"DeviceName": device, "Ebs": ours | {"VolumeSize": size}} for device, size in sizes.items()),
    ]


def _iops(wanted: int, size: int) -> int:
    return min(wanted, max(3000, size * _MOST_IOPS_PER_GB))


def _parameter(tag: str | None, offer: Offer, arm: bool) -> str:
    """The public parameter under which the image's maker keeps its newest id."""
    asked = _TAG.fullmatch(tag or "")
    neuron = (offer.accelerator or "").lower().startswith(("inferentia", "trainium"))
    kind = asked["kind"] if asked else "neuron" if neuron else "gpu" if offer.accelerator else "cpu"
    release = "24.04" if asked and asked["release"] == "2404" else _RELEASE
    if kind == "neuron":
        return f"/aws/service/neuron/dlami/multi-framework/ubuntu-{release}/latest/image_id"
    if kind == "gpu":
        arch = "arm64" if arm else "x86_64"
        return f"/aws/service/deeplearning/ami/{arch}/base-oss-nvidia-driver-gpu-ubuntu-{release}/latest/ami-id"
    arch, disk = "arm64" if arm else "amd64", "gp2" if release == "22.04" else "gp3"
    return f"/aws/service/canonical/ubuntu/server/{release}/stable/current/{arch}/hvm/ebs-{disk}/ami-id"


def _describe(api: Api, image_id: str) -> Json:
    def find() -> Json:
        absent = ["InvalidAMIID.NotFound", "InvalidAMIID.Malformed", "InvalidAMIID.Unavailable"]
        found = (api.call("ec2:DescribeImages", ImageIds=[image_id], tolerate=absent) or {}).get("Images")
        if not found:
            raise NotHere(f"this account sees no image {image_id}")
        if found[0]["State"] != "available":
            raise NotHere(f"the image {image_id} is {found[0]['State']}")
        return dict(found[0])

    return api.login.recall(("image", api.region, image_id), find)

"""Making an attempt's resources. One `RunInstances` call makes every node, or none."""

import shlex
import time
from contextlib import suppress

from controlplane.providers import bootstrap
from controlplane.providers.aws import (
    errors,
    firewall,
    images,
    instances,
    network,
    removal,
    reservations,
    tags,
    volumes,
)
from controlplane.providers.aws.api import Api, Json
from controlplane.providers.aws.offers import machine_types
from controlplane.providers.aws.settings import Settings
from controlplane.providers.protocol import Attempt, NoCapacity, NotAllowed, NotHere, ProviderError, Transient

WATCH_SECONDS = 20.0
_WATCH_EVERY_SECONDS = 2
_MOST_USER_DATA_BYTES = 16 * 1024
_DEAD = ("shutting-down", "terminated")


def launch(api: Api, attempt: Attempt, settings: Settings) -> None:
    # The token alone would not do: the default image may have changed since the first call.
    if not instances.listed(api, tags.of_attempt(attempt)):
        _create(api, attempt, settings)
    _watch(api, attempt)


def _create(api: Api, attempt: Attempt, settings: Settings) -> None:
    offer, want = attempt.offer, attempt.resources
    subnet = network.subnets(api, settings).get(offer.zone or "")
    machine = machine_types(api, [offer.instance_type]).get(offer.instance_type or "")
    if subnet is None or machine is None:
        raise ProviderError(f"there is no {offer.instance_type if subnet else 'usable subnet'} here")
    image = images.choose(api, want, offer, machine)
    if image["Architecture"] not in images.architectures(machine):
        raise NotHere(f"the image is for {image['Architecture']}, and {offer.instance_type} is not")
    cover = reservations.cover(reservations.active(api, settings), settings, offer, attempt.num_nodes)
    if settings.counts_reservations and offer.price == 0 and cover.nodes < attempt.num_nodes:
        raise NoCapacity("the reservation that made this offer free is used up")
    request = _request(attempt, settings, image) | (reservations.parameters(cover.target) if cover.target else {})
    request["BlockDeviceMappings"] += volumes.mappings(api, attempt)
    efa = network.efa_devices(machine) if want.network_tier == "best" else 0
    made = []
    try:
        if name := settings.security_group(attempt.cluster_name):
            group_id = firewall.existing(api, name, subnet["VpcId"])
        else:
            group_id = firewall.create(api, attempt, settings, subnet["VpcId"])
            made.append((removal.SECURITY_GROUP, group_id))
            firewall.admit(api, attempt, group_id)
        if efa and attempt.num_nodes > 1 and not cover.nodes:  # a reservation has its own place
            request["Placement"] = {"GroupName": _placement_group(api, attempt, settings)}
            made.append((removal.PLACEMENT_GROUP, tags.own_name(attempt)))
        request["NetworkInterfaces"] = network.interfaces(subnet, group_id, settings, efa)
        # A mismatch means that an earlier call did launch, and its instances are not listed yet.
        api.call("ec2:RunInstances", tolerate=["IdempotentParameterMismatch"], **request)
    except Transient:
        raise
    except ProviderError:
        for kind, handle in made:  # they may be too new for `terminate` to list
            with suppress(ProviderError):
                removal.delete(api, kind, handle)
        raise


def _request(attempt: Attempt, settings: Settings, image: Json) -> Json:
    spot = attempt.offer.use_spot
    tagged = ["instance", "volume", "network-interface", *(["spot-instances-request"] if spot else [])]
    request = {
        "ClientToken": attempt.id,
        "MinCount": attempt.num_nodes,
        "MaxCount": attempt.num_nodes,
        "InstanceType": attempt.offer.instance_type,
        "ImageId": image["ImageId"],
        "BlockDeviceMappings": images.disks(image, attempt.resources),
        "UserData": _user_data(attempt, settings),
        "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 2},
        "InstanceInitiatedShutdownBehavior": "terminate" if spot else "stop",
        "TagSpecifications": tags.specifications(attempt, settings.tags, *tagged),
    }
    if spot:  # a persistent request would replace the machines that we terminate
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
    if profile := settings.instance_profile(attempt.cluster_name):
        request["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    return request


def _user_data(attempt: Attempt, settings: Settings) -> str:
    commands = [each if isinstance(each, str) else shlex.join(each) for each in settings.post_provision_runcmd]
    script = bootstrap.script(attempt, platform="ec2", user=settings.ssh_user, commands=commands)
    if len(script.encode()) > _MOST_USER_DATA_BYTES:
        raise NotAllowed("aws.post_provision_runcmd takes the boot script past EC2's limit of 16 KB")
    return script


def _placement_group(api: Api, attempt: Attempt, settings: Settings) -> str:
    api.call(
        "ec2:CreatePlacementGroup",
        GroupName=tags.own_name(attempt),
        Strategy="cluster",
        TagSpecifications=tags.specifications(attempt, settings.tags, "placement-group"),
        tolerate=["InvalidPlacementGroup.Duplicate"],
    )
    return tags.own_name(attempt)


def _watch(api: Api, attempt: Attempt) -> None:
    """EC2 can accept a launch and end it seconds later. Stay that long, so that failover learns the reason."""
    until = min(time.time() + WATCH_SECONDS, api.deadline)
    while True:
        try:
            found = instances.listed(api, tags.of_attempt(attempt))
        except ProviderError:
            return  # the launch stands, and `observe` will tell
        if instances.ids(found, *_DEAD):
            raise _end_the_rest(api, attempt, found)
        if (found and not instances.ids(found, "pending")) or time.time() + _WATCH_EVERY_SECONDS >= until:
            return
        time.sleep(_WATCH_EVERY_SECONDS)


def _end_the_rest(api: Api, attempt: Attempt, found: list[Json]) -> ProviderError:
    """The error for a launch that lost an instance. It is a refusal only once every other is known to be ending."""
    reasons = [each.get("StateReason", {}) for each in found if instances.state(each) in _DEAD]
    reason = min(reasons, key=lambda each: "UserInitiated" in each.get("Code", ""))  # an earlier call ended those
    refusal = errors.from_state_reason(reason.get("Code", ""), reason.get("Message", "EC2 gave no reason."))
    try:
        if standing := instances.ids(found, *instances.STANDING):
            api.need("ec2:TerminateInstances", InstanceIds=standing)
    except ProviderError as error:
        return Transient(f"{str(refusal).rstrip('.')}. The others could not be terminated: {error}")
    if len(found) < attempt.num_nodes:
        return Transient(f"{str(refusal).rstrip('.')}. The others are not all listed yet")
    with suppress(ProviderError):  # what is left does not run, and the sweep finds it by its tags
        removal.terminate(api, attempt)
    return refusal

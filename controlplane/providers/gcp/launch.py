"""Making an attempt's resources. One `bulkInsert` makes every node, or none.

The firewall rules come second. Most tries for a GPU end in a full zone, and a rule takes seconds to make and to remove.
"""

import functools

from controlplane.providers.gcp import (
    blueprint,
    firewall,
    images,
    instances,
    marks,
    network,
    removal,
    reservations,
    volumes,
)
from controlplane.providers.gcp.api import Api, Message
from controlplane.providers.gcp.settings import Settings
from controlplane.providers.protocol import Attempt, NoCapacity, ProviderError, Transient


def launch(api: Api, attempt: Attempt, settings: Settings) -> None:
    operation = instances.creation(api, attempt)
    if operation is None and not instances.listed(api, attempt):
        operation = _create(api, attempt, settings)
    if operation is not None and (failure := api.wait(operation)):
        # The same request id would only bring the same answer, so the attempt is spent.
        spent = ProviderError(str(failure)) if isinstance(failure, Transient) else failure
        raise _undo(api, attempt, spent, all_made=False)
    try:
        firewall.admit(api, attempt)
    except Transient:
        raise
    except ProviderError as refusal:
        raise _undo(api, attempt, refusal, all_made=True) from refusal


def _create(api: Api, attempt: Attempt, settings: Settings) -> Message:
    offer = attempt.offer
    subnet = network.subnet_in(api, settings, offer.region or "")
    image = images.choose(attempt.resources, offer, functools.partial(images.look_up, api))
    reservation = reservations.covering(reservations.usable(api, settings), offer, attempt.num_nodes)
    if offer.price == 0 and reservation is None:
        raise NoCapacity("the reservation that made this offer free is used up")
    properties = blueprint.properties(attempt, settings, image, subnet, reservation)
    properties["disks"] += volumes.disks(api, attempt, properties["labels"])
    request = {
        "count": attempt.num_nodes,
        "min_count": attempt.num_nodes,
        "per_instance_properties": {marks.name(attempt, index): {} for index in range(attempt.num_nodes)},
        "instance_properties": properties,
    }
    return api.call(
        "Instances.bulk_insert",
        zone=offer.zone,
        request_id=marks.request_id(attempt),
        bulk_insert_instance_resource_resource=request,
    )


def _undo(api: Api, attempt: Attempt, refusal: ProviderError, *, all_made: bool) -> ProviderError:
    """It is a refusal only once no instance is left."""
    try:
        removal.delete_now(api, attempt, range(attempt.num_nodes) if all_made else instances.listed(api, attempt))
        firewall.remove(api, attempt)
    except ProviderError as error:
        return Transient(f"{str(refusal).rstrip('.')}. What was made could not be removed: {error}")
    return refusal

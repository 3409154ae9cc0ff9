"""Creating an attempt's objects. Their names come from its id, so a repeated call makes nothing twice."""

import time
from contextlib import suppress

from controlplane.providers.kubernetes import (
    gpus,
    labels,
    manifest,
    offers,
    placement,
    ports,
    pull_secrets,
    removal,
    startup,
    volumes,
)
from controlplane.providers.kubernetes.api import Api, Forbidden, for_all
from controlplane.providers.kubernetes.kubeconfig import Json
from controlplane.providers.kubernetes.settings import Settings
from controlplane.providers.protocol import Attempt, NoQuota, ProviderError, Transient

_UNDO_PAUSE_SECONDS = 0.25


def launch(api: Api, attempt: Attempt, settings: Settings) -> None:
    missing = set(range(attempt.num_nodes)) - _existing(api, attempt)
    try:
        if missing:
            _create(api, attempt, settings, sorted(missing))
        ports.expose(api, attempt, settings)
    except Transient:
        raise
    except ProviderError as refusal:
        _undo(api, attempt, refusal)
        raise


def _create(api: Api, attempt: Attempt, settings: Settings, nodes: list[int]) -> None:
    want = offers.spelled_out(attempt.resources)
    found = placement.place(want, settings, offers.visible_machines(api, settings))
    image = pull_secrets.qualified(offers.image(want, api.connection.context.name), attempt)
    runtime = _nvidia_runtime(api) if gpus.NVIDIA in found.devices else None
    pods = {node: manifest.pod(attempt, node, settings, found, image, runtime) for node in nodes}
    grace = pods[nodes[0]]["spec"]["terminationGracePeriodSeconds"]
    secret: Json = {
        "metadata": labels.metadata(attempt, settings),
        "immutable": True,
        "stringData": startup.files(attempt, settings, grace),
    }
    volumes.provide(api, attempt, settings)
    api.create("secrets", secret)
    pull_secrets.create(api, attempt, settings, list(pods.values()))

    def create(node: int) -> None:
        try:
            api.create("pods", pods[node])
        except NoQuota:  # a quota is checked before the name is, so another call's pod may be what has used it up
            if node not in _existing(api, attempt):
                raise

    create(nodes[0])  # what is wrong with one is wrong with all
    for_all(nodes[1:], create)


def _existing(api: Api, attempt: Attempt) -> set[int]:
    pods = api.listed("pods", labels.of_attempt(attempt), only_metadata=True)
    return {int(pod["metadata"]["labels"][labels.NODE]) for pod in pods}


def _nvidia_runtime(api: Api) -> str | None:
    """On clusters such as k3s, a pod gets the driver only by asking for this class."""
    with suppress(Forbidden):
        return "nvidia" if api.within(None).get("runtimeclasses", "nvidia") else None
    return None


def _undo(api: Api, attempt: Attempt, refusal: ProviderError) -> None:
    """A refusal promises that nothing is left running."""
    try:
        with suppress(Forbidden):  # the pods decide
            removal.terminate(api, attempt)
        while _existing(api, attempt):
            time.sleep(_UNDO_PAUSE_SECONDS)
    except ProviderError as error:
        raise Transient(f"{refusal}, and what had been created could not be removed: {error}") from None

"""The couriers of notifications."""

from controlplane.ci.post import Courier

COURIERS: dict[str, Courier] = {}

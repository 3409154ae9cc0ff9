"""What the `letter` machine does for buckets."""

from controlplane.clusters.buckets import grants, named

COURIERS = {grants.TOPIC: grants.make, named.RELEASE: named.release, named.DELETE: named.remove}

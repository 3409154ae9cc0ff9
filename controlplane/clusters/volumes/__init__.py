"""Volumes: disks that clusters mount.

A named volume is a `Sleeper` with a life of its own. `orders` changes what is wanted of it, and `steps` asks the
provider until that is so. An ephemeral one has no record: it is part of each attempt, and goes with its machines.

A task's volumes pass through `mounts` (names become volumes), `users` (who has one, and may not lose it), `pinning`
(which offers are left) and `attaching` (the nodes get them).
"""

"""Whether this machine can run a task's image, for `local` and `sim`."""

import os

from controlplane.agent.container import engine
from controlplane.providers.loopback.environment import docker_variables
from skyless.spec.containers import container_image
from skyless.spec.resources import ResourceSpec


def objection(want: ResourceSpec, with_gpus: bool) -> str | None:
    if not want.image_id:
        return None
    if container_image(want) is None:
        return "its nodes cannot boot an image. Name a container's, as docker:IMAGE, or remove image_id"
    env = engine.as_the_account({"PATH": os.environ.get("PATH", os.defpath), **docker_variables(os.environ)})
    trouble = engine.trouble(env, with_gpus)
    return trouble and f"the task names an image, and this machine has {trouble}"

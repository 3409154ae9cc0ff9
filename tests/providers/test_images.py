"""What providers make of a container's image and its registry's login."""

import base64
import json
from dataclasses import replace

import pytest

from controlplane.clusters import containers
from controlplane.providers.aws import images as aws_images
from controlplane.providers.gcp import images as gcp_images
from controlplane.providers.protocol import NotHere, Offer
from controlplane.teams.tokens import ADMIN, Caller
from skyless.spec.containers import RegistryLogin, container_image, run_options
from skyless.spec.errors import InvalidInputError, PermissionDeniedError
from skyless.spec.resources import ResourceSpec
from skyless.spec.support import review
from skyless.spec.task import TaskSpec

AMI = "ami-12345678"


@pytest.mark.parametrize(
    ("image_id", "machine", "container"),
    [
        ("docker:a/b:1", None, "a/b:1"),
        ({"docker": "a"}, None, "a"),
        ({"docker": "docker:a", "east": AMI}, AMI, "a"),
        ({"east": "docker:a", "west": "docker:b"}, None, "a"),
        (AMI, AMI, None),
    ],
)
def test_a_machines_image_and_a_containers_are_told_apart(image_id, machine, container):
    want = ResourceSpec(image_id=image_id)

    assert aws_images.objection(want) is None
    assert (aws_images.named(want, "east"), container_image(want, "east")) == (machine, container)


def test_gcp_boots_its_default_image_under_a_container_in_the_regions_that_are_named():
    offer, asked = Offer(cloud="gcp", region="east", instance_type="n2-standard-4", cpus=4, memory=16, price=1), []
    for image_id, why in (({"docker": "a"}, "there is no image"), ({"west": "docker:a"}, "no entry for the region")):
        assert gcp_images.objection(ResourceSpec(image_id=image_id)) is None
        with pytest.raises(NotHere, match=why):
            gcp_images.choose(ResourceSpec(image_id=image_id), offer, asked.append)
    assert asked == list(gcp_images.PLAIN)


@pytest.mark.parametrize("image", ["", "-v", "Ubuntu", "a b", "cr.example/<id>/x", "a:" + "1" * 200])
def test_what_is_no_images_name_is_refused(image):
    task = TaskSpec(resources=[ResourceSpec(image_id=f"docker:{image}")])

    assert "is not an image's name" in review(task).refusals[0]


@pytest.mark.parametrize("written", [3, [["-v"]], "-e 'open", "ubuntu", "--rm", ["-it"], "--entrypoint=x"])
def test_run_options_that_cannot_work_are_refused(written):
    with pytest.raises(InvalidInputError, match=r"docker\.run_options"):
        run_options({"docker": {"run_options": written}})


@pytest.mark.parametrize("written", ["--privileged", "-v /:/host", "-e A=1 --pid=host", "--shm-size=1g -v=/:/h"])
def test_only_an_admin_may_give_a_container_more_power(written):
    member = Caller("ada", "default", "member")
    containers.require_allowed(member, {"docker": {"run_options": ["--shm-size 8g", "--env=A=1"]}})
    containers.require_allowed(replace(member, role=ADMIN), {"docker": {"run_options": written}})

    with pytest.raises(PermissionDeniedError, match="Only an admin"):
        containers.require_allowed(member, {"docker": {"run_options": written}})


def test_pods_pull_with_a_secret_that_goes_with_them(kubernetes, k8s):
    k8s.add_machine("cpu")
    theirs = {"pod_config": {"spec": {"imagePullSecrets": [{"name": "theirs"}]}}}
    attempt = kubernetes.attempt(settings=theirs, image_id="docker:team/train:1")
    attempt = replace(attempt, registry_login=RegistryLogin("https://cr.example/", "ada", "hush"))

    kubernetes.provider.launch(attempt)

    (pod,) = k8s.pods()
    ours, kept = (each["name"] for each in pod["spec"]["imagePullSecrets"])
    config = json.loads(base64.b64decode(k8s.call("GET", f"secrets/{ours}")["data"][".dockerconfigjson"]))
    assert base64.b64decode(config["auths"]["cr.example"]["auth"]) == b"ada:hush"
    assert (kept, pod["spec"]["containers"][0]["image"]) == ("theirs", "cr.example/team/train:1")
    assert "hush" not in json.dumps(pod) + repr(attempt)
    kubernetes.provider.terminate(attempt)
    assert ours not in json.dumps(k8s.call("GET", "secrets"))

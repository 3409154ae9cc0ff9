"""What GCP is asked for, and what is offered, for each thing that a task or the settings can say."""

from dataclasses import replace

import pytest

from controlplane.providers.gcp.settings import Settings
from controlplane.providers.protocol import NoCapacity, NodeState, ProviderError, Unsuitable
from skyless.spec.settings_keys import SECTION_KEYS
from skyless.spec.support import REFUSED_GCP_SETTINGS, review
from skyless.spec.task import TaskSpec
from tests.fake_gcp import OTHER_PROJECT, PROJECT, ROBOT
from tests.providers.gcp_wire import Malformed, parse

OWN_IMAGE = f"projects/{PROJECT}/global/images/mine"


def launched(gcp, gce, *arguments, **options):
    attempt = gcp.launch(*arguments, **options)
    return gce.machines[f"skyless-{attempt.id}-0"].properties


def disk(properties):
    return properties["disks"][0]["initializeParams"]


def rules(gce):
    return {
        name.rpartition("-")[2]: (rule["allowed"], rule.get("sourceRanges") or rule["sourceTags"])
        for name, rule in gce.firewalls.items()
    }


@pytest.mark.parametrize(
    "body",
    ['{"cuont": 1}', '{"count": "many"}', '{"instanceProperties": {"disks": [{"type": "FLOPPY"}]}}', ""],
)
def test_the_fake_refuses_what_breaks_the_schema(body):
    path = "/compute/v1/projects/p/zones/z/instances/bulkInsert"
    assert parse("POST", path, '{"count": 1}').operation == "Instances.bulk_insert"
    with pytest.raises(Malformed):
        parse("POST", path, body)


def test_a_plain_launch_is_one_call_for_all_nodes_with_no_identity_and_our_labels(gcp, gce):
    settings = {"labels": {"team": "007", "über": ""}}
    attempt = replace(gcp.attempt(3, settings=settings, labels={"run": "a_1"}), cluster_name="My.Run")
    gcp.provider.launch(attempt)

    (call,) = gce.called("Instances.bulk_insert")
    machine = gce.machines[f"skyless-{attempt.id}-2"]
    ours = {"skyless-attempt": attempt.id, "skyless-deployment": "ours", "skyless-cluster": "my-run"}
    assert (call.project, call.zone, call.body["minCount"]) == (PROJECT, "us-central1-a", "3")
    assert (
        machine.properties["labels"] == disk(machine.properties)["labels"] == ours | settings["labels"] | {"run": "a_1"}
    )
    assert "serviceAccounts" not in machine.properties
    assert (machine.metadata["block-project-ssh-keys"], machine.metadata["enable-oslogin"]) == ("TRUE", "FALSE")
    assert len(machine.user_data.encode()) < 4096
    node = gcp.provider.observe(attempt)[2]
    assert (node.address, node.ssh.host, node.ssh.user) == (machine.private_address, machine.public_address, "gcpuser")


@pytest.mark.parametrize(
    ("want", "attached", "image", "kind"),
    [
        ({"disk_tier": "low"}, None, "ubuntu-2204-lts-v1", "pd-standard"),
        ({"instance_type": "e2-standard-4", "disk_tier": "best"}, None, "ubuntu-2204-lts-v1", "pd-ssd"),
        ({"instance_type": "n2-standard-64", "disk_tier": "ultra"}, None, "ubuntu-2204-lts-v1", "pd-extreme"),
        ({"instance_type": "n4-standard-4"}, None, "ubuntu-2204-lts-v1", "hyperdisk-balanced"),
        ({"instance_type": "t2a-standard-4"}, None, "arm64-v1", "pd-balanced"),
        ({"image_id": "skypilot:gpu-debian-11"}, None, "nvidia-580-v1", "pd-balanced"),
        ({"accelerator": "T4", "disk_tier": "high"}, ("nvidia-tesla-t4", 2), "nvidia-580-v1", "pd-ssd"),
        ({"accelerator": "V100", "image_id": OWN_IMAGE}, ("nvidia-tesla-v100", 1), "/mine", "pd-balanced"),
        ({"accelerator": "L4", "disk_tier": "low"}, None, "nvidia-580-v1", "pd-balanced"),
        ({"accelerator": "A100", "image_id": {"us-central1": "mine"}}, None, "/mine", "pd-balanced"),
        ({"accelerator": "H100", "disk_tier": "best"}, None, "nvidia-580-v1", "hyperdisk-balanced"),
        ({"accelerator": "B200", "disk_tier": "high"}, None, "nvidia-580-v1", "hyperdisk-balanced"),
    ],
)
def test_each_family_gets_its_gpus_image_and_disk(gcp, gce, want, attached, image, kind):
    gce.add_image(PROJECT, "mine")
    asked = launched(gcp, gce, **want)
    gpus = [(each["acceleratorType"], each["acceleratorCount"]) for each in asked.get("guestAccelerators", [])]
    assert gpus == ([attached] if attached else [])
    assert (disk(asked)["sourceImage"].endswith(image), disk(asked)["diskType"]) == (True, kind)


def test_a_disk_is_as_large_as_asked_and_no_smaller_than_its_image(gcp, gce):
    sizes = [disk(launched(gcp, gce, accelerator="L4", disk_size=size))["diskSizeGb"] for size in (None, 500, 20)]
    assert sizes == ["256", "500", "100"]


def test_a_retired_gpu_image_gives_way_to_the_next(gcp, gce):
    gce.images.clear()
    gce.add_image("ubuntu-os-accelerator-images", "family/ubuntu-accelerator-2404-amd64-with-nvidia-580")
    assert "accelerator-2404" in disk(launched(gcp, gce, accelerator="L4"))["sourceImage"]


def test_a_preempted_spot_machine_is_gone_and_its_rules_go_at_the_teardown(gcp, gce):
    attempt = gcp.launch(use_spot=True)
    scheduling = gce.machines.popitem()[1].properties["scheduling"]
    assert (scheduling["provisioningModel"], scheduling["instanceTerminationAction"]) == ("SPOT", "DELETE")
    assert (gcp.states(attempt), gcp.owned()) == ([], {attempt.id})
    gcp.provider.terminate(attempt)
    assert gce.resources() == set()


def test_a_machine_with_local_ssds_says_so_and_stops_and_a_suspended_one_is_resumed(gcp, gce):
    attempt = gcp.launch(2, accelerator="H100")
    assert "a stop erases them" in str(attempt.offer.notes)
    gce.machines[f"skyless-{attempt.id}-1"].status = "SUSPENDED"
    gcp.provider.stop(attempt)
    assert gcp.states(attempt) == [NodeState.STOPPED] * 2
    gcp.provider.start(attempt)
    assert gcp.states(attempt) == [NodeState.RUNNING] * 2


def test_rules_admit_the_nodes_the_ports_and_only_the_latest_peers(gcp, gce):
    attempt = gcp.launch(2, ports="80")
    everything = [{"IPProtocol": "all"}]
    gcp.provider.open_ports(replace(attempt, resources=attempt.resources.model_copy(update={"ports": ("80", "8-9")})))
    gcp.provider.admit(attempt, ["10.0.0.1", "10.0.0.2"])
    gcp.provider.admit(attempt, ["10.0.0.3"])
    assert rules(gce) == {
        "open": ([{"IPProtocol": "tcp", "ports": ["22", "80", "8-9"]}], ["0.0.0.0/0"]),
        "nodes": (everything, [f"skyless-{attempt.id}"]),
        "peers": (everything, ["10.0.0.3/32"]),
    }
    with pytest.raises(ProviderError, match="not one IPv4 address"):
        gcp.provider.admit(attempt, ["0.0.0.0/0"])
    gcp.provider.admit(attempt, [])
    assert set(rules(gce)) == {"open", "nodes"}


def test_teardown_takes_a_disk_that_was_left_and_spares_what_only_looks_like_ours(gcp, gce):
    attempt = gcp.launch()
    ((name, machine),) = gce.machines.items()
    left = {key: machine.describe()[key] for key in ("name", "zone", "labels")}
    gce.machines = {"copy": replace(machine, id="copy")}
    gce.loose_disks = {name: left, "backup": left | {"name": "backup"}}
    lookalike = f"skyless-{attempt.id}-mine"
    gce.firewalls[lookalike] = next(iter(gce.firewalls.values())) | {"name": lookalike, "description": "mine"}
    gcp.remove(attempt)
    assert gce.resources() == {"copy", "backup", lookalike}


def test_the_network_and_identity_settings_are_honoured(gcp, gce):
    gce.add_subnet("a-proxy", "private", "europe-west4", purpose="REGIONAL_MANAGED_PROXY")
    for name in ("b", "c"):
        gce.add_subnet(name, "private", "europe-west4")
    settings = {"vpc_name": "private", "use_internal_ips": True, "enable_gvnic": True, "remote_identity": ROBOT}
    asked = launched(gcp, gce, settings=settings)
    (card,), (node,) = asked["networkInterfaces"], gcp.provider.observe(gcp.attempts[0])
    assert (card["subnetwork"][-2:], card["nicType"], "accessConfigs" in card) == ("/b", "GVNIC", False)
    assert (node.ssh.host, asked["serviceAccounts"][0]["email"]) == (node.address, ROBOT)
    assert [rule["network"] for rule in gce.firewalls.values()] == [card["network"]]

    identities = [{"other": ROBOT}, {"tr*": "SERVICE_ACCOUNT"}]
    more = {"subnet_names": ["c", "b"], "force_enable_external_ips": True, "remote_identity": identities}
    asked = launched(gcp, gce, settings=settings | more)
    (card,) = asked["networkInterfaces"]
    assert (card["subnetwork"][-2:], "accessConfigs" in card) == ("/c", True)
    assert asked["serviceAccounts"][0]["email"] == f"skyless-node@{PROJECT}.iam.gserviceaccount.com"


def test_a_shared_vpc_is_joined_and_its_rules_are_left_alone(gcp, gce):
    asked = launched(gcp, gce, 2, settings={"vpc_name": f"{OTHER_PROJECT}/default"})
    assert OTHER_PROJECT in asked["networkInterfaces"][0]["subnetwork"]
    assert (gce.firewalls, "no firewall rules" in str(gcp.attempts[0].offer.notes)) == ({}, True)


def test_a_reservation_with_room_for_every_node_is_free_and_is_targeted(gcp, gce):
    gce.add_reservation("held", "europe-west4-b", "n2-standard-4", 2)
    gce.add_reservation("any", "us-central1-b", "n2-standard-4", 2, specific=False)
    named = {"specific_reservations": [f"projects/{PROJECT}/reservations/held"]}

    def free(*arguments, **options):
        return [offer.zone for offer in gcp.offers(*arguments, **options) if offer.price == 0]

    assert (free(2, named), free(2, {"prioritize_reservations": True})) == (["europe-west4-b"], ["us-central1-b"])
    assert free(2) == free(3, named) == free(2, named, use_spot=True) == []
    assert launched(gcp, gce, 2, settings=named)["reservationAffinity"]["values"] == named["specific_reservations"]
    late = gcp.attempt(2, settings=named)
    gce.reservations[0]["specificReservation"]["inUseCount"] = 2
    with pytest.raises(NoCapacity, match="used up"):
        gcp.provider.launch(late)


def test_a_zone_that_is_down_is_not_offered(gcp, gce):
    gce.zones = {"us-central1-a": "DOWN", "us-central1-b": "UP"}
    assert {offer.zone for offer in gcp.offers()} == {"us-central1-b"}


@pytest.mark.parametrize(
    ("want", "why"),
    [
        ({"accelerator": "tpu-v3-8"}, "tpu-v3-8 is a TPU"),
        ({"accelerator": "V100"}, "no driver for the V100"),
        ({"image_id": "projects/p/global/machineImages/m"}, "machine image"),
        ({"image_id": "../../x"}, "not of the form"),
        ({"image_id": OWN_IMAGE}, "there is no image"),
        ({"image_id": {"asia-east1": OWN_IMAGE}}, "no entry for the region"),
        (
            {"accelerator": "L4", "image_id": "projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts-arm64"},
            "ARM",
        ),
        ({"network_tier": "best"}, "GPUDirect"),
        ({"disk_size": 70000}, "largest disk"),
        ({"labels": {"Team": "a"}}, '"Team" is not one that GCP takes'),
        ({"labels": {"team": "a.b"}}, '"team" is not one that GCP takes'),
        ({"labels": {"skyless-attempt": "a"}}, "reserved"),
        ({"settings": {"labels": {f"k{n}": "" for n in range(62)}}}, "at most 61"),
        ({"settings": {"vpc_name": "absent"}}, 'VPC named "absent"'),
        ({"settings": {"subnet_names": "absent"}}, "gcp.subnet_names"),
        ({"settings": {"project_id": "a/../b"}}, "gcp.project_id: .* is not a project's id"),
        ({"settings": {"remote_identity": "admin"}}, "gcp.remote_identity"),
        ({"settings": {"use_internal_ips": "perhaps"}}, "gcp.use_internal_ips"),
        ({"settings": {"managed_instance_group": {"run_duration": 60}}}, "gcp.managed_instance_group: not supported"),
        ({"settings": {"capabilities": ["storage"]}}, "gcp.capabilities"),
    ],
)
def test_what_cannot_be_had_is_refused_with_its_cause(gcp, want, why):
    with pytest.raises(Unsuitable, match=why):
        gcp.offers(**want)


def test_a_setting_that_is_not_honoured_refuses_a_task_for_gcp_and_warns_one_for_anywhere():
    config = {"gcp": {"enable_gpu_direct": True, "remote_identity": "LOCAL_CREDENTIALS"}}
    named, anywhere = (review(TaskSpec(resources=[want], config=config)) for want in ({"cloud": "gcp"}, {}))
    assert named.refusals == ["gcp.enable_gpu_direct: not supported yet."]
    assert "never copied" in str(named.warnings)
    assert (anywhere.refusals, "GCP is left out" in str(anywhere.warnings)) == ([], True)


def test_every_setting_is_honoured_or_refused():
    assert SECTION_KEYS["gcp"] == {*Settings.model_fields, *REFUSED_GCP_SETTINGS}

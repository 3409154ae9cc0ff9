"""What the AWS provider asks EC2 for, how it reads the answers, and the policy that lets it."""

from dataclasses import replace

import pytest

from controlplane.providers.protocol import (
    NotAllowed,
    Transient,
    Unsuitable,
)
from tests.fake_aws import policy, policy_actions

GANG = {"accelerator": "H100", "accelerator_count": 8, "network_tier": "best"}


def asked(fake):
    return fake.called("RunInstances")[-1].parameters


def group(fake):
    return fake.ask("DescribeSecurityGroups", GroupIds=asked(fake)["NetworkInterfaces"][0]["Groups"])["SecurityGroups"][
        0
    ]


def open_to_all(fake):
    rules = [rule for rule in group(fake)["IpPermissions"] if rule["IpRanges"] and rule["Ipv6Ranges"]]
    return sorted((rule["FromPort"], rule["ToPort"]) for rule in rules)


def test_a_default_launch_is_one_locked_down_call_for_every_node(aws, fake):
    attempt = aws.launch(3)
    (call,) = fake.called("RunInstances")
    request = call.parameters
    assert (call.zone, request["ClientToken"], request["MinCount"], request["MaxCount"]) == (
        "use1-az1",
        attempt.id,
        3,
        3,
    )
    assert (request["MetadataOptions"]["HttpTokens"], request["InstanceInitiatedShutdownBehavior"]) == (
        "required",
        "stop",
    )
    assert not {"IamInstanceProfile", "KeyName", "InstanceMarketOptions", "Placement"} & set(request)
    assert all(
        machine.user_data.startswith("#!") and attempt.id in machine.user_data for machine, _ in fake.instances()
    )


def test_everything_is_tagged_from_creation_and_a_tasks_labels_win(aws, fake):
    settings = {"labels": {"team": "a", "cost": 7}}
    attempt = aws.launch(2, use_spot=True, labels={"team": "b"}, settings=settings, **GANG)
    specifications = [each for call in fake.calls for each in call.parameters.get("TagSpecifications", [])]
    expected = {"Name": "train", "team": "b", "cost": "7", "skyless:deployment": "ours", "skyless:attempt": attempt.id}
    assert all({tag["Key"]: tag["Value"] for tag in each["Tags"]} == expected for each in specifications)
    kinds = "instance network-interface placement-group security-group spot-instances-request volume"
    assert sorted(each["ResourceType"] for each in specifications) == kinds.split()


def test_spot_is_one_time_so_that_nothing_replaces_a_terminated_machine(aws, fake):
    aws.launch(use_spot=True)
    assert asked(fake)["InstanceMarketOptions"]["SpotOptions"]["SpotInstanceType"] == "one-time"
    assert asked(fake)["InstanceInitiatedShutdownBehavior"] == "terminate"


@pytest.mark.parametrize(
    ("resources", "parameter"),
    [
        ({}, "canonical/ubuntu/server/22.04/stable/current/amd64/hvm/ebs-gp2/ami-id"),
        ({"instance_type": "m7g.xlarge"}, "canonical/ubuntu/server/22.04/stable/current/arm64/hvm/ebs-gp2/ami-id"),
        ({"accelerator": "L4"}, "deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id"),
        ({"accelerator": "T4g"}, "deeplearning/ami/arm64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id"),
        (
            {"image_id": {"us-east-1": "skypilot:gpu-ubuntu-2404"}},
            "deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id",
        ),
    ],
)
def test_the_default_image_suits_the_machine(aws, fake, resources, parameter):
    aws.launch(**resources)
    assert fake.images["us-east-1", asked(fake)["ImageId"]]["Name"] == f"/aws/service/{parameter}"


@pytest.mark.parametrize(
    ("resources", "disk"),
    [
        ({}, (256, "gp3", 3500, 220)),
        ({"disk_size": 10, "disk_tier": "high"}, (10, "gp3", 5000, 440)),
        ({"disk_size": 1000, "disk_tier": "best"}, (1000, "io2", 20000, None)),
        ({"disk_size": 20, "disk_tier": "low", "accelerator": "L4"}, (75, "gp3", 3000, 125)),
    ],
)
def test_the_root_disk_is_encrypted_and_no_smaller_than_its_image(aws, fake, resources, disk):
    aws.launch(**resources)
    (ebs,) = (each["Ebs"] for each in asked(fake)["BlockDeviceMappings"])
    assert tuple(map(ebs.get, ("VolumeSize", "VolumeType", "Iops", "Throughput", "Encrypted"))) == (*disk, True)


def test_an_images_other_disks_go_with_the_machine(aws, fake):
    kept = {"Ebs": {"VolumeSize": 30, "DeleteOnTermination": False}}
    disks = [{"DeviceName": "/dev/xvda", **kept}, {"DeviceName": "/dev/sdb", **kept}, {"DeviceName": "/dev/sdc"}]
    attempt = aws.launch(image_id=fake.add_image("us-east-1", RootDeviceName="/dev/xvda", BlockDeviceMappings=disks))
    sizes = {each["DeviceName"]: each["Ebs"]["VolumeSize"] for each in asked(fake)["BlockDeviceMappings"]}
    assert sizes == {"/dev/xvda": 256, "/dev/sdb": 30}
    fake.ask("TerminateInstances", InstanceIds=list(fake.machines))
    assert (aws.states(attempt), fake.resources()) == ([], {group(fake)["GroupId"]})


def test_the_firewall_is_open_within_the_cluster_and_to_ssh_and_the_ports(aws, fake):
    attempt = aws.launch(ports=[22, 8080])
    (within,) = (rule for rule in group(fake)["IpPermissions"] if rule["IpProtocol"] == "-1")
    assert ([pair["GroupId"] for pair in within["UserIdGroupPairs"]], within["IpRanges"]) == (
        [group(fake)["GroupId"]],
        [],
    )
    assert open_to_all(fake) == [(22, 22), (8080, 8080)]
    aws.provider.open_ports(replace(attempt, resources=aws.ask(ports=[8080, "9000-9010"]).want))
    assert open_to_all(fake) == [(22, 22), (8080, 8080), (9000, 9010)]


def test_the_best_network_is_efa_in_a_placement_group(aws, fake):
    attempt = aws.launch(2, **GANG)
    assert [card["InterfaceType"] for card in asked(fake)["NetworkInterfaces"]] == ["efa"]
    assert asked(fake)["Placement"] == {"GroupName": f"skyless-{attempt.id}"}
    assert any(rule["UserIdGroupPairs"] for rule in group(fake)["IpPermissionsEgress"])


def test_private_machines_get_every_efa_device(aws, fake):
    subnets = [subnet["SubnetId"] for subnet in fake.ask("DescribeSubnets")["Subnets"]]
    aws.launch(settings={"use_internal_ips": True, "subnet_names": subnets}, **GANG)
    assert [card.get("NetworkCardIndex", 0) for card in asked(fake)["NetworkInterfaces"]] == list(range(32))


@pytest.mark.parametrize(
    ("identity", "profile"),
    [
        ("NO_UPLOAD", None),
        ("LOCAL_CREDENTIALS", None),
        ("SERVICE_ACCOUNT", {"Name": "skyless-node"}),
        ([{"serve-*": "other"}, {"*": "skyless-node"}], {"Name": "skyless-node"}),
        ([{"serve-*": "other"}], None),
    ],
)
def test_remote_identity_is_an_instance_profile_or_nothing(aws, fake, identity, profile):
    fake.ask("CreateInstanceProfile", service="iam", InstanceProfileName="skyless-node")
    aws.launch(settings={"remote_identity": identity})
    assert asked(fake).get("IamInstanceProfile") == profile


def test_commands_for_after_provisioning_travel_in_the_user_data_within_its_limit(aws, fake):
    aws.launch(settings={"post_provision_runcmd": ["mount /data", ["touch", "/tmp/a;b"]], "ssh_user": "ec2-user"})
    ((machine, _),) = fake.instances()
    assert all(words in machine.user_data for words in ("mount /data", "/tmp/a;b", "ec2-user"))
    with pytest.raises(NotAllowed, match="16 KB"):
        aws.launch(settings={"post_provision_runcmd": "x" * 16000})


def test_ssh_goes_to_the_public_address_or_else_ipv6_or_else_the_private_one(aws, fake):
    attempt = aws.launch()
    ((machine, _),) = fake.instances()
    machine.ipv6_address = "::1"
    (private,) = aws.provider.observe(replace(attempt, settings={"use_internal_ips": True, "use_ssm": True}))
    assert (private.ssh.host, private.ssh.ssm.instance_id) == (machine.private_address, machine.id)
    for name in ("public_address", "ipv6_address", "private_address"):
        (node,) = aws.provider.observe(attempt)
        assert (node.address, node.ssh.user, node.ssh.ssm) == (machine.private_address, "ubuntu", None)
        assert node.ssh.host == getattr(machine, name)
        setattr(machine, name, None)


def test_the_policy_grants_what_is_called_and_nothing_more(aws, fake):
    aws.provider.check("ours")
    subnets = [subnet["SubnetId"] for subnet in fake.ask("DescribeSubnets")["Subnets"]]
    aws.offers(settings={"subnet_names": subnets, "prioritize_reservations": True})
    with pytest.raises(Unsuitable, match="public subnet"):
        aws.offers(settings={"vpc_name": fake.ask("CreateVpc", CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]})
    attempt = aws.launch(2, **GANG)
    aws.provider.stop(attempt)
    aws.provider.start(attempt)
    for peers in (["10.0.0.7"], []):
        aws.provider.admit(attempt, peers)
    tags = asked(fake)["TagSpecifications"][0]["Tags"]
    fake.ask(
        "CreateVolume",
        AvailabilityZone="us-east-1a",
        Size=1,
        TagSpecifications=[{"ResourceType": "volume", "Tags": tags}],
    )
    fake.refuse("DeletePlacementGroup", "InvalidPlacementGroup.InUse", times=1)
    with pytest.raises(Transient, match="cannot be removed yet"):
        aws.provider.terminate(attempt)
    aws.remove(attempt)
    elsewhere = {"ec2:AttachVolume", "ec2:CreateVolume"}  # in tests/volumes/test_disks.py
    assert policy_actions() - fake.actions() - elsewhere == {"iam:CreateServiceLinkedRole"}  # RunInstances asks


def test_the_policy_can_change_only_what_carries_our_tag():
    changes = ("ec2:Delete", "ec2:Terminate", "ec2:Stop", "ec2:Start", "ec2:Authorize", "ec2:CreateTags")
    guards = [
        statement.get("Condition")
        for statement in policy()
        if any(action.startswith(changes) for action in statement["Action"])
        and statement["Resource"] != ["arn:*:ec2:*:*:security-group-rule/*"]
        and "ec2:CreateAction" not in statement.get("Condition", {}).get("StringEquals", {})
    ]
    assert guards == [{"Null": {"aws:ResourceTag/skyless:deployment": "false"}}]

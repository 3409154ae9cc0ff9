"""Which of the catalog's offers an AWS account is given, and why it is given none."""

from dataclasses import replace

import pytest

from controlplane.providers.aws.settings import Settings
from controlplane.providers.protocol import NoCapacity, Transient, Unsuitable
from skyless.spec.settings_keys import SECTION_KEYS
from skyless.spec.support import REFUSED_AWS_SETTINGS, review
from skyless.spec.task import TaskSpec
from tests.fake_aws import ACCOUNT
from tests.providers.conftest import aws_offers

CPU = {"instance_type": "m6i.xlarge"}


def zones(offers):
    return [offer.zone for offer in offers]


def named(kind, name):
    return {"TagSpecifications": [{"ResourceType": kind, "Tags": [{"Key": "Name", "Value": name}]}]}


@pytest.fixture
def lab(fake):
    """A VPC in us-west-2 with one public subnet and one private, both in usw2-az1."""

    def ask(operation, **parameters):
        return fake.ask(operation, "us-west-2", **parameters)

    vpc = ask("CreateVpc", CidrBlock="10.0.0.0/16", **named("vpc", "lab"))["Vpc"]["VpcId"]
    made = {"vpc": vpc}
    for number, name in enumerate(["public", "private"]):
        place = {"VpcId": vpc, "CidrBlock": f"10.0.{number}.0/24", "AvailabilityZoneId": "usw2-az1"}
        made[name] = ask("CreateSubnet", **place, **named("subnet", name))["Subnet"]["SubnetId"]
    gateway = ask("CreateInternetGateway")["InternetGateway"]["InternetGatewayId"]
    table = ask("CreateRouteTable", VpcId=vpc)["RouteTable"]["RouteTableId"]
    ask("CreateRoute", RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
    ask("AssociateRouteTable", RouteTableId=table, SubnetId=made["public"])
    made["group"] = ask("CreateSecurityGroup", GroupName="team", Description="theirs", VpcId=vpc)["GroupId"]
    return made


def reserve(fake, count, criteria="open", **fields):
    place = {"AvailabilityZone": "us-west-2b", "AvailabilityZoneId": "usw2-az1", "InstanceType": "m6i.xlarge"}
    counts = {"AvailableInstanceCount": count, "InstanceMatchCriteria": criteria}
    fake.reservations.append({"CapacityReservationId": "cr-1", **place, **counts, **fields})


def test_offers_are_pinned_to_the_account_and_kept_to_its_enabled_regions(aws, fake):
    offers = aws.offers(**CPU)
    assert zones(offers) == ["use1-az1", "use1-az2", "usw2-az1"]
    assert {(offer.account, offer.stoppable) for offer in offers} == {(ACCOUNT, True)}
    assert sorted(call.operation for call in fake.calls) == [
        "DescribeRegions",
        "DescribeSubnets",
        "DescribeSubnets",
        "GetCallerIdentity",
    ]
    fake.calls.clear()
    assert (aws.offers(**CPU), fake.calls) == (offers, [])


def test_spot_machines_cannot_be_stopped(aws):
    assert not any(offer.stoppable for offer in aws.offers(use_spot=True))


def test_a_zones_name_is_read_as_this_account_means_it(aws, fake):
    (zone,) = fake.ask("DescribeAvailabilityZones", ZoneIds=["use1-az2"])["AvailabilityZones"]
    assert zones(aws.offers(zone=zone["ZoneName"], **CPU)) == zones(aws.offers(zone="USE1-AZ2", **CPU)) == ["use1-az2"]


def test_an_offer_for_a_whole_region_becomes_one_for_each_zone(aws):
    ask = aws.ask(region="us-west-2", **CPU)
    offers = aws.provider.offers(replace(ask, listed=[ask.listed[0].model_copy(update={"zone": None})]))
    assert zones(offers)[:3] == ["usw2-az1", "usw2-az2", "usw2-az3"]


@pytest.mark.parametrize(
    ("region", "code", "message", "notes"),
    [
        ("us-east-1", "UnauthorizedOperation", "with an explicit deny in a service control policy", ()),
        ("us-east-1", "InternalError", "", ("us-east-1 could not be asked, and may be cheaper.",)),
        ("us-west-2", "UnauthorizedOperation", "", ("us-west-2 could not be asked.",)),
    ],
)
def test_a_region_that_will_not_answer_is_not_offered(aws, fake, region, code, message, notes):
    fake.refuse("DescribeSubnets", code, message, region=region)
    (other,) = {"us-east-1", "us-west-2"} - {region}
    assert {(offer.region, offer.notes) for offer in aws.offers(**CPU)} == {(other, notes)}


@pytest.mark.parametrize(
    ("machine", "gpu"),
    [("p3.2xlarge", "V100"), ("g4ad.xlarge", "Radeon Pro V520"), ("dl1.24xlarge", "Gaudi"), ("g6f.large", "L4")],
)
def test_a_gpu_that_the_default_image_cannot_drive_is_rented_only_with_an_ami(aws, fake, machine, gpu):
    aws.listed = aws_offers(machine, 1, gpu, 1)
    for image_id in (None, "skypilot:gpu-ubuntu-2204"):
        with pytest.raises(Unsuitable, match=f"no driver for the {gpu} .* Set image_id"):
            aws.offers(accelerator=gpu, image_id=image_id)
    assert aws.provider.objection(aws.ask(accelerator=gpu, image_id="ami-12345678")) is None


def test_only_the_machines_without_a_driver_are_left_out(aws, fake):
    aws.listed = aws_offers("p3dn.24xlarge", 31, "V100", 8)
    assert aws.offers(accelerator="V100", image_id=fake.add_image("us-east-1"))[0].instance_type == "p3dn.24xlarge"
    aws.listed = [*aws_offers("g6f.large", 0.2, "L4", 0.125), *aws_offers("g6.xlarge", 0.8, "L4", 1)]
    assert {offer.instance_type for offer in aws.offers(accelerator="L4")} == {"g6.xlarge"}


def test_session_manager_with_a_profile_needs_no_warning(aws):
    assert aws.offers(settings={"use_ssm": True, "remote_identity": "SERVICE_ACCOUNT"})[0].notes == ()


def test_an_outage_everywhere_is_not_taken_for_having_no_offers(aws, fake):
    fake.refuse("DescribeSubnets", "InternalError")
    with pytest.raises(Transient, match="InternalError"):
        aws.offers()


def test_an_ami_confines_offers_to_its_region_and_architecture(aws, fake):
    image = fake.add_image("us-west-2", "arm64")
    for image_id in (image, {"us-west-2": image}):
        assert [(each.instance_type, each.zone) for each in aws.offers(image_id=image_id)] == [
            ("m7g.xlarge", "usw2-az1")
        ]
    with pytest.raises(Unsuitable, match="us-west-2: the image is for arm64"):
        aws.offers(image_id=image, **CPU)


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"image_id": {"docker": "a", "us-east-1": "ami-12345678"}}, "sees no image ami-12345678"),
        ({"image_id": "ubuntu"}, "neither an AMI id nor a tag"),
        ({"image_id": "ami-12345678"}, "in us-east-1, us-west-2: this account sees no image ami-12345678"),
        ({"region": "me-south-1"}, "in me-south-1: the account has not enabled the region"),
        ({"zone": "us-east-1z"}, "no usable subnet in zone us-east-1z"),
        ({"network_tier": "best"}, "no matching machine has EFA"),
        ({"disk_size": 70000}, "largest disk"),
        ({"labels": {"aws:owner": "me"}}, "reserved prefix"),
        ({"labels": {"skyless:attempt": "theirs"}}, "reserved prefix"),
        ({"settings": {"labels": {"note": "x" * 257}}}, "too long"),
        ({"settings": {"vpc_name": "lab"}}, "no VPC named lab"),
        ({"settings": {"subnet_names": ["a", "b"]}}, "no subnet named a or b"),
        ({"settings": {"security_group_name": "team"}}, "no security group named team"),
        ({"settings": {"ssh_proxy_command": "ssh -W %h:%p jump"}}, "aws.ssh_proxy_command: not supported"),
        ({"settings": {"ssh_user": "a b"}}, 'aws.ssh_user: "a b" is not a user name'),
        ({"settings": {"use_ssm": "perhaps"}}, "aws.use_ssm: expected"),
        ({"settings": {"capabilities": ["storage"]}}, 'does not include "compute"'),
    ],
)
def test_what_can_never_work_is_refused_before_any_attempt(aws, asked, reason):
    with pytest.raises(Unsuitable, match=reason):
        aws.offers(**asked)


@pytest.mark.parametrize(
    ("asked", "note"),
    [
        ({"settings": {"use_ssm": True}}, "no role with which to register"),
        ({"settings": {"use_ssm": True, "remote_identity": "NO_UPLOAD"}}, "no role with which to register"),
        ({"disk_tier": "ultra", "disk_size": 20}, "about $650 a month"),
        ({"image_id": "skypilot:gpu-ubuntu-2004"}, "Ubuntu 22.04 stands in"),
        ({"disk_tier": "best"}, "about $1,300 a month for each node, even while the cluster is stopped"),
        ({"accelerator": "H100", "network_tier": "best"}, "Only 1 of the machine's 32 EFA devices"),
        ({"ports": 80, "settings": {"security_group_name": [{"web-*": "web"}]}}, "does not open ports"),
    ],
)
def test_an_offer_says_what_the_user_would_not_expect(aws, asked, note):
    (said,) = aws.offers(**asked)[0].notes
    assert note in said


@pytest.mark.parametrize(
    ("settings", "subnet", "public"),
    [
        ({"vpc_name": "lab"}, "public", True),
        ({"vpc_names": ["gone", "lab"], "use_internal_ips": True}, "private", False),
        ({"subnet_names": ["private", "public"]}, "private", True),
    ],
)
def test_settings_choose_the_vpc_and_subnet(aws, fake, lab, settings, subnet, public):
    assert zones(aws.offers(settings=settings, **CPU)) == ["usw2-az1"]
    aws.launch(settings=settings)
    (card,) = fake.called("RunInstances")[0].parameters["NetworkInterfaces"]
    assert (card["SubnetId"], card["AssociatePublicIpAddress"]) == (lab[subnet], public)


@pytest.mark.parametrize("name", ["team", [{"other": "wrong"}, {"tr*": "team"}]])
def test_a_named_security_group_is_used_and_never_changed_or_removed(aws, fake, lab, name):
    attempt = aws.launch(ports=80, settings={"vpc_name": lab["vpc"], "security_group_name": name})
    aws.provider.open_ports(attempt)
    aws.remove(attempt)
    assert fake.called("RunInstances")[0].parameters["NetworkInterfaces"][0]["Groups"] == [lab["group"]]
    assert (fake.resources(), fake.called("AuthorizeSecurityGroupIngress")) == ({lab["group"]}, [])


@pytest.mark.parametrize(
    ("criteria", "count", "settings", "spot", "price"),
    [
        ("open", 2, {}, False, 0.22),
        ("open", 2, {"prioritize_reservations": True}, False, 0),
        ("open", 1, {"prioritize_reservations": True}, False, 0.11),
        ("open", 2, {"prioritize_reservations": True}, True, 0.22),
        ("targeted", 2, {"prioritize_reservations": True}, False, 0.22),
        ("targeted", 2, {"specific_reservations": ["cr-1"]}, False, 0),
        ("targeted", 1, {"specific_reservations": ["cr-1"]}, False, 0.22),
    ],
)
def test_reserved_nodes_count_as_free(aws, fake, criteria, count, settings, spot, price):
    reserve(fake, count, criteria)
    offers = aws.offers(2, settings, use_spot=spot, **CPU)
    assert offers[0 if price < 0.2 else -1].zone == "usw2-az1"
    assert next(offer.price for offer in offers if offer.zone == "usw2-az1") == pytest.approx(price)


def test_a_launch_names_its_capacity_block(aws, fake):
    reserve(fake, 1, "targeted", ReservationType="capacity-block")
    aws.launch(settings={"specific_reservations": "cr-1"})
    asked = fake.called("RunInstances")[0].parameters
    assert asked["CapacityReservationSpecification"] == {"CapacityReservationTarget": {"CapacityReservationId": "cr-1"}}
    assert asked["InstanceMarketOptions"] == {"MarketType": "capacity-block"}


def test_an_offer_shown_as_free_is_not_bought_once_its_reservation_is_taken(aws, fake):
    reserve(fake, 1)
    attempt = aws.attempt(settings={"prioritize_reservations": True})
    fake.reservations.clear()
    with pytest.raises(NoCapacity, match="used up"):
        aws.provider.launch(attempt)


@pytest.mark.parametrize(
    ("cloud", "config", "warned", "refused"),
    [
        (
            "aws",
            {"aws": {"vpc_name": "a", "remote_identity": "SERVICE_ACCOUNT"}, "provision": {"ssh_timeout": 5}},
            0,
            0,
        ),
        ("aws", {"aws": {"ssh_proxy_command": "a", "profile": "b"}}, 0, 2),
        (None, {"aws": {"ssh_proxy_command": "a"}}, 1, 0),
        ("local", {"aws": {"ssh_proxy_command": "a", "remote_identity": "LOCAL_CREDENTIALS"}}, 0, 0),
        ("aws", {"aws": {"remote_identity": [{"*": "LOCAL_CREDENTIALS"}], "disk_encrypted": False}}, 2, 0),
        ("aws", {"provision": {"install_conda": False}}, 1, 0),
    ],
)
def test_a_setting_that_is_not_honoured_is_named_where_it_matters(cloud, config, warned, refused):
    found = review(TaskSpec(resources=[{"cloud": cloud}], config=config))
    assert (len(found.warnings), len(found.refusals)) == (warned, refused)


def test_every_aws_setting_is_accounted_for():
    always_so = {"disk_encrypted", "enforce_tags"}
    assert SECTION_KEYS["aws"] == {*Settings.model_fields, *REFUSED_AWS_SETTINGS, *always_so}

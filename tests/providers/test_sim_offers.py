import pytest

from controlplane.providers.protocol import Rehearses, Unsuitable


def test_one_machine_is_offered_in_each_region_in_rising_price(sim):
    offers, spot = sim.offers(accelerator="a100"), sim.offers(accelerator="A100", use_spot=True)
    assert [offer.region for offer in offers] == ["east", "west", "north"]
    assert spot[0].price < spot[1].price < spot[2].price < offers[0].price < offers[1].price < offers[2].price
    assert (offers[0].accelerator, offers[0].stoppable, spot[0].stoppable) == ("A100", True, False)
    assert "made up" in offers[0].notes[0]
    assert "unisolated" in offers[0].notes[0]
    assert isinstance(sim.provider, Rehearses)


@pytest.mark.parametrize(
    ("want", "machine"),
    [
        ({}, "4c-16g"),
        ({"cpus": 2}, "2c-8g"),
        ({"cpus": "5+"}, "8c-32g"),
        ({"memory": 2}, "1c-2g"),
        ({"memory": "100+"}, "16c-128g"),
        ({"cpus": 8, "memory": "8x"}, "8c-64g"),
        ({"accelerator": "h100", "accelerator_count": 8}, "32c-128g-8xh100"),
        ({"accelerator": "T4", "cpus": 16}, "16c-64g-1xt4"),
        ({"instance_type": "2C-4G-2xL4"}, "2c-4g-2xl4"),
    ],
)
def test_the_cheapest_machine_that_suits_is_chosen(sim, want, machine):
    assert {offer.instance_type for offer in sim.offers(**want)} == {machine}


@pytest.mark.parametrize("place", [{"region": "West"}, {"zone": "west-a"}, {"region": "west", "zone": "west-a"}])
def test_a_place_can_be_named(sim, place):
    assert [(offer.region, offer.zone) for offer in sim.offers(**place)] == [("west", "west-a")]


@pytest.mark.parametrize(
    ("want", "reason"),
    [
        ({"region": "south"}, "no region south, only east, west and north"),
        ({"region": "east", "zone": "west-a"}, "east has no zone west-a, only east-a"),
        ({"accelerator": "V100"}, "no V100, only T4, L4, A100 and H100"),
        ({"accelerator": "L4", "accelerator_count": 3}, "1, 2, 4 or 8 GPUs, not 3"),
        ({"cpus": 3}, "nothing has 3 CPUs: its machines can have 1, 2, 4"),
        ({"cpus": 2, "memory": "64+"}, "with 2 CPUs can have 4, 8 or 16 GB"),
        ({"instance_type": "m5.large"}, "no instance type m5.large"),
        ({"instance_type": "4c-16g", "accelerator": "L4"}, "4c-16g does not have L4:1"),
        ({"instance_type": "4c-16g", "cpus": "8+"}, "4c-16g can have 4"),
        ({"image_id": "ami-12345678"}, "cannot boot an image"),
        ({"image_id": "docker:ubuntu"}, "no usable Docker"),
        ({"num_nodes": 10**6}, "hold at most"),
    ],
)
def test_what_cannot_be_had_is_explained(sim, want, reason):
    with pytest.raises(Unsuitable, match=reason):
        sim.offers(**want)

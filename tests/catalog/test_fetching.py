"""Where lists may come from, and how the last good copy is kept."""

import os
import socket

import pytest

from controlplane import outbound
from controlplane.catalog import download, shelf, sources
from controlplane.catalog.errors import Forbidden
from controlplane.catalog.sources import Source
from controlplane.functions import catalog
from controlplane.store import blobs
from skyless.spec.errors import InvalidInputError

AWS = "/aws/vms.csv"


def table(price):
    return f"InstanceType,vCPUs,MemoryGiB,Price,Region\nsmall,2,8,{price},east\n"


def load(source):
    return shelf.load(Source.named(str(source)), ["aws"])["aws"]


def price(entry):
    return entry.need().all_rates.prices[0]


class Clock:
    now = 1e9


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """An empty bucket and a cold handler in the local home, with time in the test's hands."""
    bucket, clock = {}, Clock()
    monkeypatch.setattr(blobs, "put", bucket.__setitem__)
    monkeypatch.setattr(blobs, "get", lambda key, limit: bucket.get(key))
    monkeypatch.setattr(blobs, "listing", lambda *_: ([(key, 0) for key in sorted(bucket)], False))
    monkeypatch.setattr(shelf, "_memory", {})
    monkeypatch.setattr(shelf.work, "clock", lambda: clock.now)
    monkeypatch.setattr(sources, "_local_allowed", True)
    return clock


def test_a_list_is_fetched_once_and_a_cold_handler_finds_it_in_the_bucket(server):
    server.answers[AWS] = table(1)
    load(server.url)
    shelf._memory.clear()
    assert price(load(server.url)) == 1
    assert server.asked == [AWS]


def test_a_plan_refreshes_an_old_list(server, clock):
    server.answers[AWS] = table(1)
    load(server.url)
    server.answers[AWS] = table(2)
    clock.now += shelf.FRESH_SECONDS
    assert price(load(server.url)) == 2


@pytest.mark.parametrize(
    "answer",
    [(500, {}, ""), (404, {}, ""), "", "<html>", (200, {"Content-Length": 999}, table(9))],
    ids=["error", "gone", "empty", "not-a-list", "cut-short"],
)
def test_a_failed_refresh_keeps_the_last_good_copy_and_warns_and_is_not_repeated_at_once(server, clock, answer):
    server.answers[AWS] = table(1)
    load(server.url)
    server.answers[AWS] = answer
    clock.now += 3 * 86400
    load(server.url)
    shelf._memory.clear()
    entry = load(server.url)
    assert (price(entry), len(server.asked)) == (1, 2)
    assert "3 days old, and could not be refreshed" in entry.warnings()[0]

    server.answers[AWS] = table(2)
    clock.now += shelf.RETRY_SECONDS
    entry = load(server.url)
    assert (price(entry), entry.warnings()) == (2, [])


def test_with_no_copy_at_all_the_next_plan_tries_again(server):
    server.answers[AWS] = (503, {}, "")
    assert "HTTP 503" in load(server.url).failure.message
    server.answers[AWS] = table(1)
    assert price(load(server.url)) == 1


def test_the_schedule_refreshes_only_what_has_been_fetched(server, monkeypatch):
    monkeypatch.setenv("SKYLESS_CATALOG_URL", server.url)
    catalog.refresh({}, None)
    assert server.asked == []

    server.answers[AWS] = table(1)
    shelf.load(Source.named(), ["aws", "gcp"])
    server.answers[AWS], server.asked = table(2), []
    catalog.refresh({}, None)
    assert server.asked == [AWS]
    assert price(shelf.stored(Source.named().id, "aws")) == 2


def test_a_throttled_public_catalog_is_read_from_its_mirror(server, monkeypatch):
    monkeypatch.setattr(sources, "PUBLIC", server.url)
    monkeypatch.setattr(sources, "PUBLIC_MIRROR", f"{server.url}/mirror")
    server.answers = {AWS: (429, {}, ""), f"/mirror{AWS}": table(1)}
    assert price(load(server.url)) == 1


def test_a_changed_folder_is_noticed_and_an_old_one_is_warned_of(tmp_path, clock):
    (path := tmp_path / "aws/vms.csv").parent.mkdir()
    path.write_text(table(1))
    assert price(load(tmp_path)) == 1
    path.write_text(table(2))
    os.utime(path, (0, clock.now - 20 * 86400))
    entry = load(tmp_path.as_uri())
    assert (price(entry), entry.warnings(of_age=True)) == (2, ["its prices are 20 days old"])


@pytest.mark.parametrize(
    "url",
    ["/srv/prices", "file:///srv/prices", "http://a.invalid", "ftp://a.invalid", "https://u:p@a.invalid", "a/b", 7],
)
def test_a_hosted_control_plane_takes_only_plain_https_urls(monkeypatch, url):
    monkeypatch.setattr(sources, "_local_allowed", False)
    with pytest.raises(InvalidInputError, match=r"catalog\.url"):
        Source.named(url)


@pytest.mark.parametrize("host", ["127.0.0.1", "prices.invalid"])
def test_a_hosted_control_plane_calls_no_private_address_whatever_its_name(server, monkeypatch, host):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **named: resolve("127.0.0.1", *rest, **named))
    monkeypatch.setattr(sources, "_local_allowed", False)
    with pytest.raises(Forbidden, match="private address"):
        load(f"https://{host}:{server.server_port}").need()


@pytest.mark.parametrize(("scheme", "cause"), [("https", "private address"), ("http", "is not https")])
def test_a_redirect_is_held_to_the_same_rules(server, monkeypatch, scheme, cause):
    server.answers["/first"] = (302, {"Location": f"{scheme}://127.0.0.1:{server.server_port}/second"}, "")
    guarded = outbound._PublicConnection.connect

    def connect(connection):  # the first hop stands in for a public server
        if server.asked:
            return guarded(connection)
        connection.sock = socket.create_connection(server.server_address)
        return None

    monkeypatch.setattr(outbound._PublicConnection, "connect", connect)
    with pytest.raises(Forbidden, match=cause):
        download.download(f"https://127.0.0.1:{server.server_port}/first", 100, private=False)
    assert server.asked == ["/first"]


def test_private_addresses_are_known_in_every_notation():
    private = [
        "10.0.0.1",
        "169.254.0.1",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "fd00::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
    ]
    assert [address for address in [*private, "1.2.3.4"] if download.is_public(address)] == ["1.2.3.4"]

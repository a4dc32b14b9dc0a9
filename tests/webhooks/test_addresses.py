"""The webhook guard, on values and a stubbed resolver. Nothing here connects."""

import socket
from ipaddress import ip_address

import pytest

from a2a_flask.webhooks.addresses import AddressPolicy, RefusedAddressError

PUBLIC = AddressPolicy(["public"])


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.64.0.1"),
        *("0.0.0.0", "224.0.0.1", "255.255.255.255", "192.0.0.192", "168.63.129.16", "198.18.0.1"),
        *("::1", "::", "fe80::1", "fd00:ec2::254", "fec0::1", "ff0e::1", "2001:db8::1"),
        *("::ffff:127.0.0.1", "::ffff:100.64.0.1", "::10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1"),
        *("2002:a00:1::", "2001::1"),
    ],
)
def test_special_addresses_are_not_public(address):
    assert not PUBLIC.allows(ip_address(address))


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
)
def test_ordinary_addresses_are_public(address):
    assert PUBLIC.allows(ip_address(address))


@pytest.mark.parametrize(
    "host",
    ["localhost", "LOCALHOST.", "a.localhost", "2130706433", "0x7f.1", "0177.0.0.1", "[::1]"],
)
def test_every_spelling_of_loopback_is_refused_without_a_look_up(host):
    assert not PUBLIC.might_allow(host)
    assert AddressPolicy(["127.0.0.0/8", "::1"]).might_allow(host)


def resolving_to(monkeypatch, *addresses):
    found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, 80)) for address in addresses]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)


def test_only_the_allowed_addresses_of_a_name_are_used(monkeypatch):
    resolving_to(monkeypatch, "10.0.0.1", "93.184.216.34")
    assert [info[4][0] for info in PUBLIC.resolve("a.test", 80)] == ["93.184.216.34"]
    assert [info[4][0] for info in AddressPolicy(["10.0.0.0/8"]).resolve("a.test", 80)] == [
        "10.0.0.1"
    ]


def test_a_listed_name_is_trusted_wherever_it_points(monkeypatch):
    resolving_to(monkeypatch, "10.0.0.1")
    policy = AddressPolicy(["Hooks.test", "*.corp.test"])
    for host in ("hooks.test.", "a.b.corp.test"):
        assert policy.resolve(host, 80)
    for host in ("xhooks.test", "corp.test", "evilcorp.test"):
        assert not policy.might_allow(host)
        with pytest.raises(RefusedAddressError):
            policy.resolve(host, 80)

"""Where a webhook may point. A caller chooses the URL, so it must not reach our own network."""

import re
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any, Final

Ip = IPv4Address | IPv6Address

_HOST_NAME: Final = re.compile(r"(\*\.)?([a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")
_GLOBAL_UNICAST: Final = IPv6Network("2000::/3")
_NAT64: Final = IPv6Network("64:ff9b::/96")
# ``is_global`` admits these in some Python versions, or in all.
_NOT_PUBLIC: Final = tuple(
    map(
        ip_network,
        (
            "192.0.0.0/24",  # protocol assignments
            "192.88.99.0/24",  # 6to4 relays
            "168.63.129.16/32",  # Azure's host agent
            "2001::/23",  # protocol assignments, Teredo among them
            "2002::/16",  # 6to4
            "3fff::/20",  # documentation
        ),
    )
)


class RefusedAddressError(OSError):
    """``A2A_PUSH_ALLOW`` does not cover the receiver."""


def is_public(address: Ip) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    special = any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not address.is_multicast and not special


class AddressPolicy:
    """The rules of ``A2A_PUSH_ALLOW``: ``public``, networks, and trusted host names."""

    def __init__(self, rules: Iterable[str]) -> None:
        self._public = False
        self._networks: list[IPv4Network | IPv6Network] = []
        self._names: list[str] = []
        for rule in rules:
            name = _plain_name(rule)
            if name == "public":
                self._public = True
            elif _HOST_NAME.fullmatch(name):
                self._names.append(name)
            else:
                try:
                    self._networks.append(ip_network(name, strict=False))
                except ValueError:
                    raise ValueError(f"{rule!r} is not a CIDR, a host name or 'public'") from None

    def __bool__(self) -> bool:
        """False if nothing is allowed, which turns webhooks off."""
        return bool(self._public or self._networks or self._names)

    def allows(self, address: Ip) -> bool:
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        listed = any(address in network for network in self._networks)
        return listed or (self._public and is_public(address))

    def might_allow(self, host: str) -> bool:
        """What can be told without a look-up. A name is judged again at each connect."""
        name = _plain_name(host)
        if self._trusts(name):
            return True
        if name == "localhost" or name.endswith(".localhost"):
            return self.allows(IPv4Address("127.0.0.1")) or self.allows(IPv6Address("::1"))
        literal = _literal(name)
        return self.allows(literal) if literal else bool(self._public or self._networks)

    def resolve(self, host: str, port: int) -> list[Any]:
        """The allowed results of ``getaddrinfo``. Connect to these, never to the name again."""
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        if not self._trusts(_plain_name(host)):
            found = [info for info in found if self.allows(ip_address(info[4][0]))]
        if not found:
            raise RefusedAddressError("A2A_PUSH_ALLOW allows none of its addresses")
        return found

    def _trusts(self, name: str) -> bool:
        return any(
            name.endswith(rule[1:]) if rule.startswith("*.") else name == rule
            for rule in self._names
        )


def _plain_name(host: str) -> str:
    return host.lower().strip("[]").removesuffix(".")


def _literal(name: str) -> Ip | None:
    try:
        # inet_aton also reads the forms that resolvers do, such as 0x7f.1 and 2130706433.
        return ip_address(name if ":" in name else socket.inet_aton(name))
    except (OSError, ValueError):
        return None

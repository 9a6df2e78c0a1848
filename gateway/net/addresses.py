"""Which addresses the gateway will connect to for a caller.

Services on the head node's loopback, and a cloud's metadata service on a link-local address, trust whoever can reach
them. A caller who may not run programs on the head node must not reach them through a staging or callback URL.
"""

import ipaddress
from collections.abc import Sequence

# The local addresses and networks that a job may reach. None allows them all.
LocalAddresses = Sequence[str] | None

_LOCALHOST = ("127.0.0.1", "::1")


class AddressRefused(OSError):
    """The gateway will not connect there for this caller."""

    def __init__(self, host: str) -> None:
        super().__init__(
            f"{host} is a loopback or link-local address of the head node, which this site does not open to you; "
            "its admin can list it in security.local_addresses"
        )


def is_allowed(address: str, allowed: LocalAddresses) -> bool:
    """Return whether an IP address may be reached. Raises ValueError for a host name."""
    parsed = _parse(address)
    # Linux treats the unspecified address (0.0.0.0 or ::) as this host.
    is_local = parsed.is_loopback or parsed.is_link_local or parsed.is_unspecified
    if allowed is None or not is_local:
        return True
    return any(parsed in ipaddress.ip_network(network, strict=False) for network in allowed)


def check_host(host: str, allowed: LocalAddresses) -> None:
    """Raise `AddressRefused` if the host is a forbidden IP address, or is localhost and that is forbidden.

    Other names are checked later, once they are resolved.
    """
    # curl takes every name under localhost for this host, without a look-up.
    is_localhost = host.lower().rstrip(".").rpartition(".")[2] == "localhost"
    addresses = _LOCALHOST if is_localhost else (host,)
    try:
        refused = not any(is_allowed(address, allowed) for address in addresses)
    except ValueError:
        return
    if refused:
        raise AddressRefused(host)


def plain_address(address: str) -> str:
    """Return an IP address without its zone. An IPv4-mapped IPv6 address becomes plain IPv4."""
    return str(_parse(address))


def _parse(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(parsed, ipaddress.IPv6Address) and parsed.ipv4_mapped:
        return parsed.ipv4_mapped
    return parsed


def origin(address: str) -> str:
    """Return the key under which an address is counted. For IPv6 that is its /64, since one user has it all."""
    if ":" not in address:
        return address
    parsed = ipaddress.IPv6Address(address)
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))

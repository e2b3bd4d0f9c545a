"""What is emulated of a network file. The library reads the file and finds the routes."""

import ipaddress
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from programs import TestbedError, built, output_of

SUBNET = "10.77.0"
PRIVATE_SUBNET = "192.168.0"  # of every site that has a gateway
PAYLOAD_SHARE = 0.956  # of a full Ethernet frame that carries TCP
# One process cannot shape faster ports or shorter delays than these.
UNSHAPED_PORT_BITS_PER_SECOND = 9_560_000_000  # the payload of 10 Gbit/s
UNSHAPED_LATENCY_NS = 100_000


@dataclass(frozen=True)
class Gateway:
    outside: str  # the address that other sites see
    outside_name: str  # empty if the file gives none
    outside_port: int | None  # the one that is open
    inside_name: str
    inside_port: int
    listen_port: int


@dataclass(frozen=True)
class Host:
    name: str  # no other has it
    address: str
    site: str
    ranks: tuple[int, ...]
    hostname: str
    private: bool = False  # its site has a gateway
    gateway: Gateway | None = None  # if it is that gateway

    def address_from(self, other: "Host") -> str | None:
        """At which `other` reaches this host, given a route."""
        if self.site == other.site:
            return self.address
        return self.outside if other.outside else None

    @property
    def outside(self) -> str | None:
        if self.gateway:
            return self.gateway.outside
        return None if self.private else self.address


@dataclass(frozen=True)
class Queue:
    name: str
    bytes_per_second: float  # of frames, headers included


@dataclass(frozen=True)
class Route:
    address: str
    queues: tuple[int, ...]
    delay_ns: int
    between_sites: bool


@dataclass(frozen=True)
class Layout:
    path: Path
    hosts: list[Host]
    queues: list[Queue]
    routes: dict[tuple[int, int], Route]  # by the two hosts; absent where there is no way

    @property
    def rank_hosts(self) -> list[Host]:
        by_rank = {rank: host for host in self.hosts for rank in host.ranks}
        return [by_rank[rank] for rank in range(len(by_rank))]

    def names_for(self, reader: Host) -> str:
        """Its /etc/hosts."""
        rows = [("127.0.0.1", "localhost")]
        for host in self.hosts:
            near = host.site == reader.site
            if host.gateway and near:
                rows += [(host.address, host.gateway.inside_name)]
            if host.gateway:
                rows += [(host.gateway.outside, host.gateway.outside_name)]
            if near or not host.private:
                rows += [(host.address, host.hostname)]
        first = {name: address for address, name in reversed(rows) if name}
        return "".join(f"{address} {name}\n" for name, address in reversed(first.items()))


def _literal(where: dict[str, Any] | None) -> str | None:
    """The address, if the file gives one and not a name."""
    try:
        address = ipaddress.ip_address(where["host"] if where else "")
    except ValueError:
        return None
    if address.version != 4 or address.is_loopback or address.is_unspecified:
        raise TestbedError(f"a gateway needs a name or an IPv4 address of its own, not {address}")
    return str(address)


def _gateway(described: dict[str, Any], spare_address: str) -> Gateway:
    outside, inside = described["outside"], described["inside"]
    return Gateway(
        outside=_literal(outside) or spare_address,
        outside_name=outside["host"] if outside and not _literal(outside) else "",
        outside_port=outside and outside["port"],
        inside_name="" if _literal(inside) else inside["host"],
        inside_port=inside["port"],
        listen_port=described["listen"]["port"],
    )


def _hosts(described: list[dict[str, Any]], alike: bool) -> list[Host]:
    """Keeps the file's hostnames, and makes valid ones of those made up from a place's name."""
    gateways = {host["site"]: host["gateway"] for host in described if "gateway" in host}
    taken = {_literal(one[side]) for one in gateways.values() for side in ("inside", "outside")}

    def free_addresses(subnet: str) -> Iterator[str]:
        return (f"{subnet}.{n}" for n in itertools.count(1) if f"{subnet}.{n}" not in taken)

    public = free_addresses(SUBNET)
    private = {site: free_addresses(PRIVATE_SUBNET) for site in gateways}
    hosts: dict[str, Host] = {}
    for number, host in enumerate(described, 1):
        name = re.sub(r"[^A-Za-z0-9._-]+", "-", host["name"]).lstrip("-.")[:64]
        while name.lower() in hosts or not name or name.isdigit():
            name = f"host{number}-{name}"[:64]
        site, ranks = host["site"], tuple(host["ranks"])
        address = next(private.get(site, public))
        hostname, gateway = name, None
        if "gateway" in host:
            address = _literal(host["gateway"]["inside"]) or address
            gateway = _gateway(host["gateway"], next(public))
        elif alike and site in gateways:
            hostname = f"node{sum(other.site == site for other in hosts.values()) + 1}"
        hosts[name.lower()] = Host(name, address, site, ranks, hostname, site in gateways, gateway)
    outside = [host.outside for host in hosts.values() if host.outside]
    if twice := [address for address in outside if outside.count(address) > 1]:
        raise TestbedError(f"two gateways have the outside address {twice[0]}")
    return list(hosts.values())


def _is_shaped(resource: dict[str, Any]) -> bool:
    rate = resource["bits_per_second"]
    return rate is not None and not (resource["is_port"] and rate >= UNSHAPED_PORT_BITS_PER_SECOND)


def load(path: Path, ranks_per_host: int = 1, alike: bool = False) -> Layout:
    """`alike`: the hosts behind each gateway call themselves node1, node2 and so on."""
    described = json.loads(output_of([built("bench/testbed/describe"), path, str(ranks_per_host)]))
    hosts = _hosts(described["hosts"], alike)
    resources = described["resources"]
    queue_of: dict[int, int] = {}
    routes = {}
    for route in described["routes"]:
        address = hosts[route["to"]].address_from(hosts[route["from"]])
        if address is None:
            continue
        shaped = [index for index in route["resources"] if _is_shaped(resources[index])]
        negligible = route["inside_place"] and route["latency_ns"] <= UNSHAPED_LATENCY_NS
        routes[route["from"], route["to"]] = Route(
            address=address,
            queues=tuple(queue_of.setdefault(index, len(queue_of)) for index in shaped),
            delay_ns=0 if negligible else route["latency_ns"],
            between_sites=route["between_sites"],
        )
    queues = [
        Queue(resources[index]["name"], resources[index]["bits_per_second"] / 8 / PAYLOAD_SHARE)
        for index in queue_of
    ]
    return Layout(path.resolve(), hosts, queues, routes)

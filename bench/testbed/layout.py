"""What is emulated of a network file. The library reads the file and finds the routes."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from programs import built, output_of

SUBNET = "10.77.0"
PAYLOAD_SHARE = 0.956  # of a full Ethernet frame that carries TCP
# One process cannot shape faster ports or shorter delays than these.
UNSHAPED_PORT_BITS_PER_SECOND = 9_560_000_000  # the payload of 10 Gbit/s
UNSHAPED_LATENCY_NS = 100_000


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    site: str
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class Queue:
    name: str
    bytes_per_second: float  # of frames, headers included


@dataclass(frozen=True)
class Route:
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


def _hosts(described: list[dict[str, Any]]) -> list[Host]:
    """Keeps the file's hostnames, and makes valid ones of those made up from a place's name."""
    hosts: dict[str, Host] = {}
    for number, host in enumerate(described, 1):
        name = re.sub(r"[^A-Za-z0-9._-]+", "-", host["name"]).lstrip("-.")[:64]
        while name.lower() in hosts or not name or name.isdigit():
            name = f"host{number}-{name}"[:64]
        hosts[name.lower()] = Host(name, f"{SUBNET}.{number}", host["site"], tuple(host["ranks"]))
    return list(hosts.values())


def _is_shaped(resource: dict[str, Any]) -> bool:
    rate = resource["bits_per_second"]
    return rate is not None and not (resource["is_port"] and rate >= UNSHAPED_PORT_BITS_PER_SECOND)


def load(path: Path, ranks_per_host: int = 1) -> Layout:
    described = json.loads(output_of([built("bench/testbed/describe"), path, str(ranks_per_host)]))
    resources = described["resources"]
    queue_of: dict[int, int] = {}
    routes = {}
    for route in described["routes"]:
        shaped = [index for index in route["resources"] if _is_shaped(resources[index])]
        negligible = route["inside_place"] and route["latency_ns"] <= UNSHAPED_LATENCY_NS
        routes[route["from"], route["to"]] = Route(
            queues=tuple(queue_of.setdefault(index, len(queue_of)) for index in shaped),
            delay_ns=0 if negligible else route["latency_ns"],
            between_sites=route["between_sites"],
        )
    queues = [
        Queue(resources[index]["name"], resources[index]["bits_per_second"] / 8 / PAYLOAD_SHARE)
        for index in queue_of
    ]
    return Layout(path.resolve(), _hosts(described["hosts"]), queues, routes)

"""What can happen to the emulated network in mid-run."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from layout import Layout
from programs import TestbedError


@dataclass(frozen=True, order=True)
class Change:
    seconds: float  # after the program starts
    order: str  # a line for the emulator: see wire.cpp
    note: str = ""


def _some_of(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in dict.fromkeys(names)]
    return (", ".join(quoted[:20]) or "none") + (", ..." if quoted[20:] else "")


def scale(layout: Layout, seconds: str, resource: str, factor: str) -> Change:
    names = [queue.name for queue in layout.queues]
    if resource not in names:
        raise TestbedError(
            f'--scale: "{resource}" has no emulated rate. These do: {_some_of(names)}'
        )
    queue = names.index(resource)
    with contextlib.suppress(ValueError):
        if float(seconds) >= 0 and 1e-4 <= float(factor) <= 1e4:
            speed = layout.queues[queue].bytes_per_second * float(factor)
            note = f"{resource} now has {float(factor):g} of its rate"
            return Change(float(seconds), f"rate {queue} {speed}", note)
    raise TestbedError(
        f"--scale: {seconds} and {factor} are not seconds, and a factor from 0.0001 to 10000"
    )


def rotation(layout: Layout, seconds: float) -> Iterator[Change]:
    """Without end: in each turn, every site but the first takes on the link rates of the next.

    That only renames the sites, so among equal sites every turn has the same bound.
    """
    sites = list(dict.fromkeys(host.site for host in layout.hosts))
    numbers = {queue.name: number for number, queue in enumerate(layout.queues)}
    pairs = itertools.permutations(range(len(sites)), 2)
    links = {(a, b): numbers.get(f"link {sites[a]} -> {sites[b]}", -1) for a, b in pairs}
    if len(sites) < 3 or -1 in links.values():
        raise TestbedError("--rotate needs three sites or more, with a bandwidth between every two")

    def rate(pair: tuple[int, int], turn: int) -> float:
        a, b = (site and (site - 1 + turn) % (len(sites) - 1) + 1 for site in pair)
        return layout.queues[links[a, b]].bytes_per_second

    return (
        Change(turn * seconds, f"rate {queue} {rate(pair, turn)}")
        for turn in itertools.count()
        for pair, queue in links.items()
    )


def cut(layout: Layout, seconds: str, name: str, length: str) -> list[Change]:
    """Drops every packet between a site or host and the rest, and then stops doing so."""
    hosts = [str(i) for i, host in enumerate(layout.hosts) if name in (host.site, host.name)]
    if not hosts:
        known = _some_of([host.site for host in layout.hosts] + [h.name for h in layout.hosts])
        raise TestbedError(f'--cut: "{name}" is no site or host. These are: {known}')
    with contextlib.suppress(ValueError):
        start, end = float(seconds), float(seconds) + float(length)
        if 0 <= start < end <= math.inf:
            return [
                Change(start, " ".join(["cut", "1", *hosts]), f"{name} is cut off"),
                Change(end, " ".join(["cut", "-1", *hosts]), f"{name} is back"),
            ]
    raise TestbedError(f"--cut: {seconds} and {length} are not seconds")

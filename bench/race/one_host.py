#!/usr/bin/env python3
"""Races coppice against Open MPI, MPICH and Gloo on this host, in tight loops.

The entrants take turns, many times over, since a machine's speed drifts. Exits with 1 if a run of
coppice fails or gives wrong data.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "testbed"))

from libraries import Libraries, Library, rows_in
from programs import TestbedError, output_of
from results import micros_text, ratio_cells, size_text
from settings import COLLECTIVES, Setting, mca
from testbed import run_script

ENTRANTS = {
    "coppice": Setting("coppice"),
    "openmpi": Setting("openmpi", env=mca(pml="ob1", btl="^tcp,openib,ofi,uct,usnic")),
    "openmpi-ucx": Setting("openmpi", env=mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any")),
    "mpich": Setting("mpich"),
    "gloo": Setting("gloo"),
}
SIZES = ["8", "64", "512", "4K", "32K", "256K", "1M", "8M", "64M"]

# By size, then by entrant: the seconds of each round.
Times = dict[int, dict[str, list[float]]]


def time_once(
    library: Library, variables: Mapping[str, str], call: str, args: argparse.Namespace
) -> dict[int, float]:
    with tempfile.TemporaryDirectory() as folder:
        env = {"RACE_FOLDER": folder, "RACE_DEVICE": "lo", "RACE_LOOP": args.loop, **variables}
        command = library.on_this_host(args.ranks, env, [call, "3", *args.sizes])
        rows = rows_in(output_of(["timeout", str(args.timeout), *command]))
    if len(rows) != len(args.sizes) or any(row[-1] != "1" for row in rows):
        raise TestbedError("it gave wrong or no data")
    return {int(row[0]): float(row[2]) for row in rows}


def race(libraries: Libraries, call: str, args: argparse.Namespace) -> Times:
    """A peer that fails is out, with all its times."""
    times: Times = defaultdict(lambda: defaultdict(list))
    names = ["coppice", *args.against]
    for name in names * args.rounds:
        if name not in names or not (library := libraries.get(ENTRANTS[name].library)):
            continue
        try:
            for size, seconds in time_once(library, ENTRANTS[name].env, call, args).items():
                times[size][name].append(seconds)
        except TestbedError as error:
            if name == "coppice":
                raise
            print(f"skipping {name} in {call}: {str(error).splitlines()[0]}", file=sys.stderr)
            names.remove(name)
            for heat in times.values():
                heat.pop(name, None)
    return times


def cells_of(heat: Mapping[str, list[float]], against: Sequence[str]) -> Iterator[str]:
    medians = {name: statistics.median(seconds) for name, seconds in heat.items()}
    for name in ("coppice", *against):
        yield micros_text(medians[name] * 1e6) if medians.get(name) else "-"
    peers = [name for name in against if name in heat]
    if not peers:
        yield from ("-", "-")
        return
    fastest = heat[min(peers, key=medians.__getitem__)]
    yield from ratio_cells(
        theirs / ours for theirs, ours in zip(fastest, heat["coppice"], strict=True)
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    calls = [*COLLECTIVES, "iallreduce", "ping-pong"]
    add("--ops", nargs="+", default=["allreduce", "broadcast", "alltoall"], choices=calls)
    add("--sizes", nargs="+", default=SIZES, help=f"of the whole vector ({' '.join(SIZES)})")
    add("--ranks", type=int, default=2, help="pinned, if each can have a core (2)")
    add("--against", nargs="*", default=[*ENTRANTS][1:], choices=[*ENTRANTS][1:], help="(all)")
    add("--rounds", type=int, default=7, help="in each of which every entrant runs (7)")
    add("--loop", default="10 ms", metavar="TIME", help="the least that a loop lasts (10 ms)")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for each run (300)")
    add("--openmpi", type=Path, metavar="PREFIX", help="where it is installed (found on PATH)")
    add("--mpich", type=Path, metavar="PREFIX", help="likewise")
    args = parser.parse_args()
    if args.rounds < 2 or args.ranks < 2:
        parser.error("a race needs two rounds and two ranks")
    if "ping-pong" in args.ops and args.ranks != 2:
        parser.error("a ping-pong is between two ranks")
    return args


def main() -> int:
    args = parse_arguments()
    libraries = Libraries({"openmpi": args.openmpi, "mpich": args.mpich})
    head = ["call", "size", "coppice, µs", *args.against, "fastest ÷ coppice", "its quartiles"]
    results = (
        [call, size_text(size), *cells_of(heat, args.against)]
        for call in args.ops
        for size, heat in race(libraries, call, args).items()
    )
    for row in itertools.chain([head, ["---"] + ["--:"] * (len(head) - 1)], results):
        print(f"| {' | '.join(row)} |", flush=True)
    return 0


if __name__ == "__main__":
    run_script(main)

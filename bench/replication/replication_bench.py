#!/usr/bin/env python3
"""Times the replication of an object in memory on emulated networks.

Needs root, and memory for 13 copies. Exits with 1 if a replication fails or is wrong.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "testbed"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "copy"))

from copy_bench import MIB, bound_of
from service_bench import HARSH, TWELVE

from layout import load
from programs import ROOT, TestbedError, built
from testbed import Counters, Testbed, run_script

CASES = ["stragglers", "rerun", *HARSH]


def measure(bed: Testbed, *words: object, file: bool = True) -> tuple[list[float], Counters]:
    """Gives the seconds that each rank took."""
    command = [str(built("bench/replication/replicate")), *map(str, words)]
    hiding = [] if file else ["env", "-u", "COPPICE_NETWORK"]
    with bed, (bed.folder / "times").open("w+") as times:
        status = bed.run(bed.on_every_rank([*hiding, *command]), timeout=3600, stdout=times)
        if status != 0:
            raise TestbedError(f"a replication ended with status {status}")
        times.seek(0)
        return [float(line) for line in times], bed.counters()


def print_row(case: str, seconds: float, result: str, size: int, counters: Counters) -> None:
    between = f"{counters.bytes_between_sites / size:.2%}"
    print(f"| {case} | {seconds:.2f} s | {result} | {between} | {counters.late_share:.1%} |")
    sys.stdout.flush()


def time_stragglers(size: int) -> None:
    layout = load(TWELVE)
    times, counters = measure(Testbed(layout), size, "healthy")
    usual = max(times[:-1])
    ratio = f"{usual / bound_of(layout, size):.2f} of the bound"
    print_row("11 of 12 receivers, all healthy", usual, ratio, size, counters)
    for case, words in [
        ("11 of 12, the other frozen", ["frozen"]),
        ("11 of 12, the other writing at a tenth of the rate", ["slow", str(10 * usual)]),
    ]:
        times, counters = measure(Testbed(layout), size, *words)
        seconds = max(times[:-1])
        print_row(case, seconds, f"{seconds / usual:.2f} of the healthy time", size, counters)


def time_rerun(size: int) -> None:
    times, counters = measure(Testbed(load(TWELVE)), size, "rerun")
    print_row("A rerun for one of 12 receivers", times[-1], "", size, counters)


def time_harsh(name: str, size: int) -> None:
    layout = load(ROOT / "bench" / "networks" / f"{name}.toml")
    bed = Testbed(layout, "cubic", capture=None, stock=True, **HARSH[name])
    times, counters = measure(bed, size, "healthy", file=False)
    ratio = f"{max(times) / bound_of(layout, size):.2f} of the bound"
    print_row(f"`{name}`, stock hosts, no network file", max(times), ratio, size, counters)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--size", type=int, default=128, metavar="MIB", help="of the object (128)")
    add("--cases", nargs="+", choices=CASES, default=CASES, help="which to run (all)")
    args = parser.parse_args()
    if args.size < 1:
        parser.error("the size must be at least 1")
    size = args.size * MIB
    print("| Case | Time | Ratio | Between sites / size | Late |")
    print("|---|--:|--:|--:|--:|")
    for case in args.cases:
        if case == "stragglers":
            time_stragglers(size)
        elif case == "rerun":
            time_rerun(size)
        else:
            time_harsh(case, size)
    return 0


if __name__ == "__main__":
    run_script(main)

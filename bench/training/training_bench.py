#!/usr/bin/env python3
"""Times a step of DDP that is bound by its gradients, on coppice and on Gloo in the same job.

The emulated networks need root. They have stock hosts, and coppice gets no network file.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "testbed"))

from layout import load
from programs import ROOT, TestbedError, built, output_of
from testbed import DEVICE, Testbed, run_script

RANK = Path(__file__).with_name("ddp_steps.py")
CONDITIONS = {"das4": {}, "lossy4": {"loss": 0.005, "queue_ms": 20.0}}
SIZES = {"das4": 2.0, "lossy4": 4.0, "host": 64.0}  # in MiB
TYPES = ["float32", "float16", "bfloat16"]


def rank_command(python: str, folder: Path | str, size: float, *rest: object) -> list[str]:
    return [python, str(RANK), f"{folder}/store", str(size * 2**20), *map(str, rest)]


def print_rows(where: str, size: float, lines: str, late: str = "") -> None:
    for line in lines.splitlines():
        if not line.startswith("{"):
            continue
        row = json.loads(line)
        times = " | ".join(f"{1000 * row[name]:,.1f} ms" for name in ("alone", "gloo", "coppice"))
        gain = row["gloo"] / row["coppice"]
        print(f"| {where} | {size:g} MiB of {row['type']} | {times} | {gain:.2f} | {late} |")
    sys.stdout.flush()


def time_emulated(python: str, name: str, size: float, steps: int) -> None:
    layout = load(ROOT / "bench" / "networks" / f"{name}.toml")
    bed = Testbed(layout, "cubic", capture=None, stock=True, **CONDITIONS[name])
    with bed, (bed.folder / "times").open("w+") as times:
        command = ["env", "-u", "COPPICE_NETWORK", f"GLOO_SOCKET_IFNAME={DEVICE}"]
        command += rank_command(python, bed.folder, size, steps, 1, TYPES[0])
        if status := bed.run(bed.on_every_rank(command), timeout=3600, stdout=times):
            raise TestbedError(f"the job on {name} ended with status {status}")
        times.seek(0)
        where = f"`{name}`, {len(layout.rank_hosts)} ranks"
        print_rows(where, size, times.read(), f"{bed.counters().late_share:.1%}")


def time_one_host(python: str, ranks: int, size: float, steps: int) -> None:
    launch = [str(built("bench/command/coppice")), "run", "-n", str(ranks)]
    with tempfile.TemporaryDirectory() as folder:
        command = [*launch, *rank_command(python, folder, size, steps, 5, *TYPES)]
        lines = output_of(command, {"GLOO_SOCKET_IFNAME": "lo", "COPPICE_INTERFACE": "lo"})
    print_rows(f"One host, {ranks} ranks", size, lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    python = os.environ.get("COPPICE_PYTHON", sys.executable)
    add("--python", default=python, help="with coppice and torch (COPPICE_PYTHON, or this one)")
    add("--cases", nargs="+", choices=SIZES, default=[*SIZES], help="which to run (all)")
    usual = ", ".join(f"{size:g} on {case}" for case, size in SIZES.items())
    add("--size", type=float, metavar="MIB", help=f"of the gradients ({usual})")
    add("--steps", type=int, default=3, help="that are timed together (3)")
    add("--ranks", type=int, default=2, help="on one host (2)")
    args = parser.parse_args()
    if args.steps < 1 or args.ranks < 1 or not (args.size is None or 0 < args.size < 2**20):
        parser.error("the size, the steps and the ranks must be positive")
    print("| Where | Gradients | Computing alone | Gloo | coppice | Gain | Late |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for case in args.cases:
        size = args.size or SIZES[case]
        if case == "host":
            time_one_host(args.python, args.ranks, size, args.steps)
        else:
            time_emulated(args.python, case, size, args.steps)
    return 0


if __name__ == "__main__":
    run_script(main)

#!/usr/bin/env python3
"""Times a collective directly, with a key, and through a gateway at each site. Needs root."""

import argparse
import json
import os
import secrets
import tempfile
from pathlib import Path

from layout import Layout, load
from programs import ROOT, TestbedError, built
from testbed import Testbed, run_script

NETWORKS = ROOT / "bench/networks"


def measure(label: str, layout: Layout, args: argparse.Namespace) -> float:
    """Prints a row of the table, and returns the median time."""
    bench = [str(built("bench/command/coppice")), "bench", args.collective, "--sizes", args.size]
    bench += ["--iterations", str(args.calls), "--warmup", "1", "--format", "json"]
    with (
        Testbed(layout, args.congestion) as bed,
        tempfile.TemporaryFile("w+") as output,
    ):
        if status := bed.run(bed.on_every_rank(bench), args.timeout, output):
            raise TestbedError(f"{label}: the job ended with status {status}")
        output.seek(0)
        [row] = json.load(output)["results"]
        counters = bed.counters()
    # Each byte between sites passes two gateways.
    gigabytes = 2 * counters.bytes_between_sites / 1e9
    cost = f"{sum(bed.gateway_seconds.values()) / gigabytes:.2f}" if bed.gateway_seconds else "-"
    seconds = float(row["median_seconds"])
    print(f"{label:<16} {seconds:>10.4f} {cost:>20} {counters.late_share:>13.1%}", flush=True)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--direct", type=Path, default=NETWORKS / "mesh4x4.toml", metavar="NETWORK")
    add("--gateways", type=Path, default=NETWORKS / "mesh4x4-gateways.toml", metavar="NETWORK")
    add("--collective", default="broadcast")
    add("--size", default="32M")
    add("--calls", type=int, default=5)
    add("--congestion", default="cubic", metavar="NAME")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for each of the three jobs")
    args = parser.parse_args()
    direct, gateways = load(args.direct), load(args.gateways)
    os.environ.pop("COPPICE_KEY_FILE", None)
    os.environ["COPPICE_KEY"] = "none"
    print(f"{'route':<16} {'median, s':>10} {'gateway CPU-s per GB':>20} {'packets late':>13}")
    plain = measure("direct", direct, args)
    os.environ["COPPICE_KEY"] = secrets.token_hex(32)
    measure("direct, TLS", direct, args)
    relayed = measure("gateways, TLS", gateways, args)
    print(f"Through gateways it takes {relayed / plain:.3f} times as long as directly.")
    return 0


if __name__ == "__main__":
    run_script(main)

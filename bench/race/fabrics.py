#!/usr/bin/env python3
"""Times `coppice bench latency` over libfabric and UCX, beside fi_pingpong and ucx_perftest.

Two processes play ping-pong on this host, each on a core of its own. coppice and the library's own
tool take turns, many times over, since a machine's speed drifts.
"""

import argparse
import csv
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "testbed"))

from libraries import pinned
from programs import TestbedError, built, output_of
from results import micros_text, ratio_cells, size_text
from testbed import run_script

PROVIDERS = ["ofi:tcp;ofi_rxm", "ofi:shm", "ucx:sm", "ucx:tcp"]
LOOPBACK = {"FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo"}
# What coppice asks of UCX so as to outlive a peer. ucx_perftest gets the same.
UCX_SETTINGS = {
    "sm": {"UCX_MM_ERROR_HANDLING": "y", "UCX_RNDV_THRESH": "32K"},
    "tcp": {
        "UCX_ZCOPY_THRESH": "inf",
        "UCX_TCP_TX_SEG_SIZE": "256K",
        "UCX_TCP_RX_SEG_SIZE": "256K",
        "UCX_RNDV_THRESH": "255K",
    },
}
LIMIT = ["timeout", "60"]


def round_trips(size: int) -> int:
    return max(100, min(5000, (200 << 20) // size))


def time_coppice(program: str, transport: str, provider: str, size: int) -> float:
    count = round_trips(size)
    bench = f"bench latency --sizes {size} --warmup {count // 10} --iterations {count} --format csv"
    command = [*LIMIT, program, "run", "-n", "2", *pinned("RANK", 2), program, *bench.split()]
    env = {**LOOPBACK, "COPPICE_TRANSPORT": transport, "COPPICE_PROVIDER": provider}
    [row] = csv.DictReader(output_of(command, env).splitlines())
    return float(row["median_seconds"]) * 1e6


def play(server: list[str], client: list[str], env: dict[str, str]) -> list[str]:
    """The words of the client's last line. It is refused until the server listens."""
    with subprocess.Popen(
        [*pinned("1", 2), *LIMIT, *server],
        env={**os.environ, **env},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as serving:
        try:
            while True:
                time.sleep(0.1)
                try:
                    said = output_of([*pinned("0", 2), *LIMIT, *client], env)
                except TestbedError:
                    if serving.poll() is not None:
                        raise
                else:
                    serving.wait()
                    return said.splitlines()[-1].split()
        finally:
            serving.terminate()


def time_tool(transport: str, provider: str, size: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    count = round_trips(size)
    if transport == "ofi":
        tool = f"fi_pingpong -e rdm -m tagged -p {provider} -S {size} -I {count}".split()
        return float(play([*tool, "-B", port], [*tool, "-P", port, "127.0.0.1"], LOOPBACK)[-2])
    tool = f"ucx_perftest -t tag_lat -e -f -s {size} -w {count // 10} -n {count} -p {port}".split()
    env = {**LOOPBACK, "UCX_TLS": provider, **UCX_SETTINGS.get(provider, {})}
    return float(play(tool, [*tool, "127.0.0.1"], env)[1])


def cells_of(program: str, fabric: str, size: int, rounds: int) -> Iterator[str]:
    transport, provider = fabric.split(":")
    pairs = [
        (time_coppice(program, transport, provider, size), time_tool(transport, provider, size))
        for _ in range(rounds)
    ]
    yield from (f"`{transport}`, `{provider}`", size_text(size))
    yield from (micros_text(statistics.median(side)) for side in zip(*pairs, strict=True))
    yield from ratio_cells(ours / theirs for ours, theirs in pairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--fabrics", nargs="+", default=PROVIDERS, choices=PROVIDERS, help="(all)")
    add("--sizes", nargs="+", type=int, default=[8, 1 << 20], metavar="BYTES", help="(8 1048576)")
    add("--rounds", type=int, default=7, help="in each of which both sides run (7)")
    args = parser.parse_args()
    if args.rounds < 2 or min(args.sizes) < 1:
        parser.error("a race needs two rounds and a byte")
    program = str(built("bench/command/coppice"))
    print("| Provider | Size | coppice, µs | Its own tool | coppice ÷ tool | Its quartiles |")
    print("|---|--:|--:|--:|--:|--:|")
    for fabric in args.fabrics:
        for size in args.sizes:
            print(f"| {' | '.join(cells_of(program, fabric, size, args.rounds))} |", flush=True)
    return 0


if __name__ == "__main__":
    run_script(main)

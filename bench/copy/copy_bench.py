#!/usr/bin/env python3
"""Times coppice-cp on an emulated network, beside rsync to every host at once.

Needs root, GNU time and rsync. Exits with 1 if a copy fails or is wrong.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "testbed"))

from layout import PAYLOAD_SHARE, Layout, load
from programs import TestbedError, built, output_of
from testbed import Testbed, run_script

MIB = 1 << 20
SMALL_FILE = 4096
FILES_PER_FOLDER = 1000
RSYNC_MODULE = "[copy]\npath = {}\nread only = no\nuse chroot = no\nuid = 0\ngid = 0\n"

Commands = list[list[str]]


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int  # of the largest process; of rsync, only the senders count
    into_sites: list[float]  # payload, with acknowledgements counted as such
    late_share: float


def make_large(source: Path, mebibytes: int) -> int:
    with (source / "large").open("wb") as file:
        for _ in range(mebibytes):
            file.write(os.urandom(MIB))
    return mebibytes * MIB


def make_small(source: Path, count: int) -> int:
    for number in range(count):
        folder = source / f"{number // FILES_PER_FOLDER:03}"
        folder.mkdir(exist_ok=True)
        (folder / f"{number:06}.dat").write_bytes(os.urandom(SMALL_FILE))
    return count * SMALL_FILE


def bound_of(layout: Layout, size: int) -> float:
    options = ["--network", str(layout.path), "--size", str(size), "--format", "json"]
    plan = output_of([built("bench/command/coppice"), "plan", "broadcast", *options])
    return float(json.loads(plan)["bound_seconds"])


def with_coppice(bed: Testbed, source: Path, copies: Sequence[Path]) -> Commands:
    starts = bed.on_every_rank([str(built("examples/cp/coppice-cp")), "--no-progress", str(source)])
    return [[*start, str(copy)] for start, copy in zip(starts, [source, *copies], strict=True)]


def with_rsync(bed: Testbed, source: Path, copies: Sequence[Path]) -> Commands:
    """Starts the daemons, which the end of the testbed's run kills."""
    root, *others = bed.layout.rank_hosts
    for host, copy in zip(others, copies, strict=True):
        module = bed.write(
            f"{host.name}.conf", "log file = /dev/null\n" + RSYNC_MODULE.format(copy)
        )
        daemon = bed.on(host, ["rsync", "--daemon", f"--config={module}"])
        subprocess.run(daemon, stdin=subprocess.DEVNULL, check=True)
        listing = bed.on(host, ["rsync", "rsync://127.0.0.1/"])
        for _ in range(200):
            if subprocess.run(listing, capture_output=True).returncode == 0:
                break
            time.sleep(0.05)
    push = ["rsync", "--archive", f"{source}/"]
    return [bed.on(root, [*push, f"rsync://{host.address}/copy/"]) for host in others]


def measure(
    layout: Layout,
    tool: Callable[[Testbed, Path, Sequence[Path]], Commands],
    source: Path,
    copies: Sequence[Path],
) -> Run:
    os.sync()  # or this run would pay for what the last one wrote
    with Testbed(layout) as bed, open(os.devnull, "w") as nowhere:
        peaks = bed.folder / "peaks"
        watch = ["time", "--format=%M", "--append", f"--output={peaks}"]
        commands = [[*watch, *command] for command in tool(bed, source, copies)]
        start = time.monotonic()
        status = bed.run(commands, timeout=3600, stdout=nowhere)
        seconds = time.monotonic() - start
        if status != 0:
            raise TestbedError(f"a copy ended with status {status}")
        peak = max(map(int, peaks.read_text().split())) * 1024
        counters = bed.counters()
    for copy in copies:
        output_of(["diff", "--recursive", "--brief", source, copy])
    into_sites = [
        PAYLOAD_SHARE
        * sum(carried for name, carried, _ in counters.queues if name.endswith(f"-> {host.site}"))
        for host in layout.rank_hosts[1:]
    ]
    return Run(seconds, peak, into_sites, counters.late_share)


def print_row(data: str, tool: str, run: Run, size: int, bound: float | None) -> None:
    cells = [
        data,
        tool,
        f"{run.seconds:.1f} s",
        f"{bound:.1f} s" if bound else "",
        f"{run.seconds / bound:.2f}" if bound else "",
        f"{run.peak_bytes / MIB:.0f} MiB",
        ", ".join(f"{carried / size:.3f}" for carried in run.into_sites),
        f"{run.late_share:.1%}",
    ]
    print("| " + " | ".join(cells) + " |", flush=True)


def compare(layout: Layout, data: str, source: Path, size: int, rsync: bool) -> None:
    bound = bound_of(layout, size)
    copies = [source.with_name(f"copy{rank}") for rank in range(1, len(layout.rank_hosts))]
    for copy in copies:
        copy.mkdir()
    print_row(data, "coppice-cp", measure(layout, with_coppice, source, copies), size, bound)
    print_row(data, "coppice-cp again", measure(layout, with_coppice, source, copies), size, None)
    if rsync:
        for copy in copies:
            shutil.rmtree(copy)
            copy.mkdir()
        print_row(data, "rsync", measure(layout, with_rsync, source, copies), size, bound)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--large", type=int, default=2048, metavar="MIB", help="the large file (2048); 0 skips it")
    add("--small", type=int, default=100_000, metavar="N", help="files of 4 KiB (100000), or 0")
    add("--no-rsync", action="store_true", help="time coppice-cp alone")
    add("--scratch", default="/var/tmp", metavar="FOLDER", help="on the disk to use (/var/tmp)")
    args = parser.parse_args()
    for program in ["time"] + ["rsync"] * (not args.no_rsync):
        if not shutil.which(program):
            raise TestbedError(f"{program} is not installed")
    layout = load(Path(__file__).with_name("three-sites.toml"))
    print("| Data | Tool | Time | Bound | Ratio | Peak memory | Into each site / size | Late |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for data, make, amount in [
        (f"One file of {args.large} MiB", make_large, args.large),
        (f"{args.small:,} files of 4 KiB", make_small, args.small),
    ]:
        if amount <= 0:
            continue
        with tempfile.TemporaryDirectory(prefix="coppice-copy-", dir=args.scratch) as scratch:
            source = Path(scratch, "source").resolve()
            source.mkdir()
            compare(layout, data, source, make(source, amount), not args.no_rsync)
    return 0


if __name__ == "__main__":
    run_script(main)

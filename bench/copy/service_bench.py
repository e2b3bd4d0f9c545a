#!/usr/bin/env python3
"""Measures coppice-cp with stragglers, on harsh networks, for processor time, and at scale.

Needs root, GNU time, rsync and aria2. Exits with 1 if a copy fails or is wrong.
"""

import argparse
import collections
import contextlib
import itertools
import os
import resource
import secrets
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "testbed"))

from copy_bench import Commands, bound_of, make_large, make_small, with_rsync
from torrent import with_aria2

from layout import load
from programs import ROOT, TestbedError, built, output_of
from testbed import Testbed, run_script

TWELVE = ROOT / "bench" / "replication" / "twelve-receivers.toml"
HARSH = {
    "lossy4": {"loss": 0.005, "queue_ms": 20.0},
    "cloud5": {"loss": 0.0001, "queue_ms": 20.0, "flow_mbit": 38.24},
}
CASES = ["stragglers", "rerun", *HARSH, "cpu", "receivers", "files"]
TWO_SITES = 'place = [{name = "a", ranks = 0}, {name = "b", ranks = 1}]\n'
TWO_SITES += 'link = [{from = "a", to = "b"}]\n'

Tool = Callable[[Testbed, Path, Sequence[Path]], Commands]


def print_row(case: str, figure: str, result: str = "") -> None:
    print(f"| {case} | {figure} | {result} |", flush=True)


def program() -> str:
    return str(built("examples/cp/coppice-cp"))


def fresh_copies(source: Path, count: int) -> list[Path]:
    copies = [source.with_name(f"copy{rank + 1}") for rank in range(count)]
    for copy in copies:
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
    os.sync()  # or this run would pay for what the last one wrote
    return copies


def verify(source: Path, copies: Sequence[Path]) -> None:
    for copy in copies:
        output_of(["diff", "--recursive", "--brief", "--exclude=*.aria2", source, copy])


def coppice(*prefix: str) -> Tool:
    """Each rank notes its process, and touches a file once its copy is in place."""

    def commands(bed: Testbed, source: Path, copies: Sequence[Path]) -> Commands:
        noted = ["sh", "-c", 'echo $$ >"$0/$RANK.pid"; exec "$@"', str(bed.folder)]
        options = ["--no-progress", '--hook=: >"$COPPICE_CP_DESTINATION.done"']
        starts = bed.on_every_rank([*prefix, *noted, program(), *options, str(source)])
        return [[*start, str(copy)] for start, copy in zip(starts, [source, *copies], strict=True)]

    return commands


def mark_of(copy: Path) -> Path:
    return copy.with_suffix(".done")


def run(
    bed: Testbed,
    tool: Tool,
    source: Path,
    copies: Sequence[Path],
    meddle: Callable[[threading.Event], None] = lambda _: None,
) -> tuple[list[float], str]:
    """Gives the seconds until each copy was there, and what the network saw."""
    for copy in copies:
        mark_of(copy).unlink(missing_ok=True)
    over = threading.Event()
    meddler = threading.Thread(target=meddle, args=[over])
    with bed, open(os.devnull, "w") as nowhere:
        commands = tool(bed, source, copies)
        start = time.time()
        meddler.start()
        try:
            status = bed.run(commands, timeout=900, stdout=nowhere)
        finally:
            over.set()
            meddler.join()
        end = time.time()
        counters = bed.counters()
    if status != 0:
        raise TestbedError(f"a copy ended with status {status}")
    verify(source, copies)
    marks = map(mark_of, copies)
    size = sum(file.stat().st_size for file in source.iterdir())
    seen = f"{counters.bytes_between_sites / size:.2%} of the size between sites"
    return (
        [(mark.stat().st_mtime if mark.exists() else end) - start for mark in marks],
        f"{seen}, {counters.late_share:.1%} late",
    )


def hold_last(bed: Testbed, copies: Sequence[Path], rate: float, over: threading.Event) -> None:
    """Stops the last rank whenever it has written more than the rate allows, while others work."""
    start, pid = time.monotonic(), 0
    with contextlib.suppress(ProcessLookupError):
        while not over.wait(0.01) and not all(mark_of(copy).exists() for copy in copies[:-1]):
            with contextlib.suppress(FileNotFoundError):
                written = sum(file.stat().st_size for file in copies[-1].iterdir())
                if written > 0:
                    pid = int((bed.folder / f"{len(copies)}.pid").read_text())
                    is_ahead = written > rate * (time.monotonic() - start)
                    os.kill(pid, signal.SIGSTOP if is_ahead else signal.SIGCONT)
        if pid:
            os.kill(pid, signal.SIGCONT)


def time_stragglers(source: Path, size: int) -> None:
    layout = load(TWELVE)
    times, seen = run(Testbed(layout), coppice(), source, fresh_copies(source, 12))
    usual = max(times[:-1])
    ratio = f"{usual / bound_of(layout, size):.2f} of the bound"
    print_row("11 of 12 receivers, all healthy", f"{usual:.1f} s", f"{ratio}; {seen}")

    def time_others(case: str, rate: float) -> None:
        bed, copies = Testbed(layout), fresh_copies(source, 12)
        times, seen = run(bed, coppice(), source, copies, lambda e: hold_last(bed, copies, rate, e))
        ratio = f"{max(times[:-1]) / usual:.2f} of the healthy time"
        print_row(f"11 of 12, the other {case}", f"{max(times[:-1]):.1f} s", f"{ratio}; {seen}")

    time_others("frozen", 0)
    time_others("writing at a tenth of the rate", size / usual / 10)


def time_rerun(source: Path) -> None:
    copies = fresh_copies(source, 12)
    for copy in copies[:-1]:
        shutil.copytree(source, copy, dirs_exist_ok=True)
    times, seen = run(Testbed(load(TWELVE)), coppice(), source, copies)
    print_row("A rerun for one of 12 receivers", f"{times[-1]:.1f} s", seen)


def race(name: str, source: Path, size: int, rivals: Sequence[str]) -> None:
    layout = load(ROOT / "bench" / "networks" / f"{name}.toml")
    bound = bound_of(layout, size)
    tools: dict[str, Tool] = {"rsync": with_rsync, "aria2": with_aria2}
    ours = ("coppice-cp", coppice("env", "-u", "COPPICE_NETWORK"))
    for label, tool in [ours, *((rival, tools[rival]) for rival in rivals)]:
        bed = Testbed(layout, "cubic", capture=None, stock=True, **HARSH[name])
        times, seen = run(bed, tool, source, fresh_copies(source, len(layout.rank_hosts) - 1))
        ratio = f"{max(times) / bound:.2f} of the bound"
        print_row(f"`{name}`, {label}", f"{max(times):.1f} s", f"{ratio}; {seen}")


def copy_here(sources: Sequence[Path], receivers: int, **env: str) -> tuple[float, float, float]:
    """Runs a job for each source, all at once.

    Gives the seconds, the processor seconds of all ranks, and the MiB of the largest.
    """
    copies = {source: fresh_copies(source, receivers) for source in sources}
    peaks = sources[0].with_name("peaks")
    peaks.unlink(missing_ok=True)
    env = {"COPPICE_INTERFACE": "lo", "COPPICE_KEY": secrets.token_hex(32), **env}
    launch: list[str | Path] = ["env", *(f"{name}={value}" for name, value in env.items())]
    launch += [built("bench/command/coppice"), "run", "-n", str(receivers + 1), "sh", "-c"]
    launch += ['exec time --format=%M --append --output="$0" "$1" --no-progress "$2" "$3$RANK"']
    jobs = [[*launch, peaks, program(), source, source.with_name("copy")] for source in sources]
    seconds, spent = timed(jobs)
    for source, made in copies.items():
        verify(source, made)
    return seconds, spent, max(map(int, peaks.read_text().split())) / 1024


def timed(commands: Sequence[Sequence[str | Path]]) -> tuple[float, float]:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    running = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    codes = [each.wait() for each in running]
    if any(codes):
        raise TestbedError("a copy failed")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    spent = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.monotonic() - start, spent


def time_processor(source: Path, size: int) -> None:
    network = source.with_name("two-sites.toml")
    network.write_text(TWO_SITES)

    def with_tls() -> float:
        return copy_here([source], 1, COPPICE_NETWORK=str(network), COPPICE_ENCRYPT="all")[1]

    def local() -> float:
        return timed([["rsync", "--archive", f"{source}/", *fresh_copies(source, 1)]])[1]

    tools = {"coppice-cp with TLS, both ranks": with_tls, "Local rsync, unencrypted": local}
    spent: dict[str, list[float]] = collections.defaultdict(list)
    for _ in range(7):  # in turns, since the kernel's share varies much from run to run
        for memory, (name, tool) in itertools.product(["idle", "used"], tools.items()):
            fresh_copies(source, 1)
            # A virtual machine may give idle memory back, and pays its host for the next touch.
            if memory == "used":
                bytearray(b"x").ljust(2 * size)
            else:
                time.sleep(3)
            spent[f"{name}, into {memory} memory"].append(tool() / size * 1e9)
    for case, each in spent.items():
        spread = f"{min(each):.2f} to {max(each):.2f}"
        print_row(case, f"{statistics.median(each):.2f} CPU-s per GB", spread)


def print_growth(cases: dict[str, Callable[[], tuple[float, ...]]]) -> None:
    """Compares each case with the first."""
    first: tuple[float, ...] = ()
    for case, measure in cases.items():
        figures = measure()
        first = first or figures
        factors = ", ".join(f"{now / was:.1f}" for was, now in zip(first, figures, strict=True))
        text = "{:.1f} s, {:.1f} CPU-s, {:.0f} MiB at the largest rank".format(*figures)
        print_row(case, text, "" if figures is first else f"times {factors}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=CASES, default=CASES, help="which to run (all)")
    add("--size", type=int, default=128, metavar="MIB", help="on the testbed (128)")
    add("--rivals", nargs="*", choices=["rsync", "aria2"], default=["rsync", "aria2"])
    add("--cpu-size", type=int, default=2048, metavar="MIB", help="for processor time (2048)")
    add("--receivers", type=int, default=200, metavar="N", help="of a file (200)")
    add("--receivers-size", type=int, default=16, metavar="MIB", help="of that file (16)")
    add("--files", type=int, default=1_000_000, metavar="N", help="of 4 KiB, to one (1000000)")
    add("--scratch", default="/var/tmp", metavar="FOLDER", help="on the disk to use (/var/tmp)")
    args = parser.parse_args()
    if (
        min(args.size, args.cpu_size, args.receivers_size, args.receivers // 10, args.files // 10)
        < 1
    ):
        parser.error("sizes must be at least 1, and counts at least 10")

    @contextlib.contextmanager
    def source_of(make: Callable[[Path, int], int], amount: int) -> Iterator[tuple[Path, int]]:
        with tempfile.TemporaryDirectory(prefix="coppice-copy-", dir=args.scratch) as scratch:
            source = Path(scratch, "source").resolve()
            source.mkdir()
            yield source, make(source, amount)

    def to_receivers(count: int, jobs: int = 1) -> tuple[float, ...]:
        with contextlib.ExitStack() as stack:
            made = [source_of(make_large, args.receivers_size) for _ in range(jobs)]
            sources = [stack.enter_context(each)[0] for each in made]
            return copy_here(sources, count, COPPICE_TRANSPORT="tcp")

    def of_files(count: int) -> tuple[float, ...]:
        with source_of(make_small, count) as (source, _):
            return copy_here([source], 1)

    print("| Case | Figure | Result |\n|---|--:|---|")
    for case in args.cases:
        if case == "receivers":
            few = args.receivers // 10
            print_growth(
                {
                    f"{few:,} receivers": partial(to_receivers, few),
                    f"{args.receivers:,} receivers": partial(to_receivers, args.receivers),
                    # Exactly ten times the work, which shows what the machine adds.
                    f"Ten jobs of {few:,} at once": partial(to_receivers, few, 10),
                }
            )
        elif case == "files":
            counts = [args.files // 10, args.files]
            print_growth({f"{count:,} files": partial(of_files, count) for count in counts})
        else:
            with source_of(make_large, args.cpu_size if case == "cpu" else args.size) as made:
                if case == "stragglers":
                    time_stragglers(*made)
                elif case == "rerun":
                    time_rerun(made[0])
                elif case == "cpu":
                    time_processor(*made)
                else:
                    race(case, *made, args.rivals)
    return 0


if __name__ == "__main__":
    run_script(main)

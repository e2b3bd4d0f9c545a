"""Times the start of a job on this machine, and counts the sockets that its ranks then hold.

Both times run from the launch of the first process. One job only connects and exits. Another ends
when every rank has planned and finished a broadcast of 64 KiB and an allreduce. With TCP, a rank
should then hold one socket for each peer in those two plans, and one that listens.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs import Job, run_job


def sockets_of(pid: int) -> int:
    count = 0
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += os.readlink(descriptor).startswith("socket:")
    return count


def time_connecting(attend: Path, size: int, env: dict[str, str]) -> float:
    begun = time.monotonic()
    for outcome in run_job(size, attend, 1, "leave", **env):
        if outcome.code != 0:
            sys.exit(outcome.text)
    return time.monotonic() - begun


def measure(attend: Path, size: int, env: dict[str, str]) -> tuple[float, list[int]]:
    with Job(size, attend, 1, "hold", **env) as job:
        begun = time.monotonic()
        job.start_all()
        for rank, process in job.ranks.items():
            line = process.stdout.readline() if process.stdout else ""
            if line != f"rank {rank} of {size} sum {sum(range(size))}\n":
                sys.exit(f"rank {rank} said {line!r}")
        seconds = time.monotonic() - begun
        return seconds, [sockets_of(process.pid) for process in job.ranks.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--ranks", type=int, nargs="+", default=[26, 256])
    parser.add_argument("--runs", type=int, default=3, help="whose median is shown")
    arguments = parser.parse_args()
    attend = arguments.build / "tests/start/attend"
    if not attend.exists():
        parser.error(f"{attend} is not built")
    if min(arguments.runs, *arguments.ranks) < 1:
        parser.error("the counts must be at least 1")
    print("| Ranks | Transport | Key | Connect, s | With two calls, s | Sockets, mean | Most |")
    print("|--:|---|---|--:|--:|--:|--:|")
    for size in arguments.ranks:
        for transport, keyed in itertools.product(("auto", "tcp"), (True, False)):
            env = {"COPPICE_TRANSPORT": transport} | ({} if keyed else {"COPPICE_KEY": "none"})
            runs = [measure(attend, size, env) for _ in range(arguments.runs)]
            working = statistics.median(seconds for seconds, _ in runs)
            connecting = statistics.median(time_connecting(attend, size, env) for _ in runs)
            sockets = runs[-1][1]
            print(
                f"| {size} | {transport} | {'yes' if keyed else 'none'} | {connecting:.2f} "
                f"| {working:.2f} | {statistics.mean(sockets):.1f} | {max(sockets)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

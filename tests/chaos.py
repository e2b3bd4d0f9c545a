#!/usr/bin/env python3
"""Jobs of real processes that make random overlapping calls, among kills, stops and cuts.

It needs root, since each rank gets a host of its own in a network namespace.
"""

import argparse
import contextlib
import os
import random
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from hosts import Hosts
from jobs import Outcome, short_timeout

TRANSPORTS = ("shm", "tcp", "gateway", "ofi", "ucx")
FAULTS = ("hangs", "crashes", "disagreements", "healthy ranks evicted")
HOSTS = 6
TIMEOUT = 3.0
KEY = "a key for a test, and for nothing else"
SITES = "version = 1\n" + "".join(
    f'[[place]]\nname = "s{site}"\nhosts = ["node{site}", "node{site + 2}", "node{site + 4}"]\n'
    f'gateway = "10.0.0.{HOSTS + 1}:{7400 + site}"\n'
    for site in range(2)
)


@dataclass
class Job:
    hosts: Hosts
    program: Path
    transport: str
    seed: int
    ranks: list["subprocess.Popen[str]"] = field(default_factory=list)
    story: list[str] = field(default_factory=list)
    killed: set[int] = field(default_factory=set)
    doomed: set[int] = field(default_factory=set)  # stopped or cut off for over the timeout

    def run(self) -> Counter[str]:
        dice = random.Random(self.seed)
        size = dice.randint(4, HOSTS)
        stop_file = self.hosts.folder / f"stop{self.seed}"
        for rank in range(size):
            host = 0 if self.transport == "shm" else rank
            command = (self.program, self.seed, stop_file)
            self.ranks.append(self.hosts.start(host, *command, **self.environment(rank, size)))
        for process in self.ranks:
            assert process.stdout
            select.select([process.stdout], [], [], 60)
        for _ in range(dice.randint(1, 3)):
            time.sleep(dice.uniform(0, 0.1))
            self.harm(dice)
        stop_file.touch()
        return self.judge()

    def environment(self, rank: int, size: int) -> dict[str, str]:
        env = {
            "RANK": str(rank),
            "WORLD_SIZE": str(size),
            "MASTER_ADDR": "10.0.0.1",
            "MASTER_PORT": str(20000 + self.seed % 9000),
            "COPPICE_KEY": KEY,
            **short_timeout(f"{TIMEOUT}s"),
            "COPPICE_DISCOVER": "off",
            "FI_TCP_IFACE": "eth0",
            "UCX_NET_DEVICES": "eth0",
            "UCX_TLS": "tcp",
        }
        if self.transport == "gateway":
            return {**env, "COPPICE_NETWORK": "sites.toml"}
        return {**env, "COPPICE_TRANSPORT": self.transport}

    def harm(self, dice: random.Random) -> None:
        """The healthy always stay a majority, so that they are the ones to go on."""
        healthy = [rank for rank in range(len(self.ranks)) if rank not in self.killed | self.doomed]
        rank = dice.choice(healthy)
        kind = dice.choice(["kill", "stop"] + ["cut"] * (self.transport != "shm"))
        may_lose_one = 2 * (len(healthy) - 1) > len(self.ranks)
        if kind == "kill" and may_lose_one:
            self.story.append(f"kill {rank}")
            self.killed.add(rank)
            self.ranks[rank].kill()
            return
        lasting = dice.uniform(0, TIMEOUT / 3)
        if may_lose_one and dice.random() < 0.25:
            lasting = dice.uniform(1.6, 2.2) * TIMEOUT
            self.doomed.add(rank)
        self.story.append(f"{'cut' if kind == 'cut' else 'stop'} {rank} for {lasting:.2f} s")
        with self.hosts.cut(rank) if kind == "cut" else self.stop(rank):
            time.sleep(lasting)

    @contextlib.contextmanager
    def stop(self, rank: int) -> Iterator[None]:
        self.ranks[rank].send_signal(signal.SIGSTOP)
        yield
        self.ranks[rank].send_signal(signal.SIGCONT)

    def judge(self) -> Counter[str]:
        found: Counter[str] = Counter()
        outcomes: dict[int, Outcome] = {}
        deadline = time.monotonic() + 20 * TIMEOUT
        for rank, process in enumerate(self.ranks):
            try:
                text, _ = process.communicate(timeout=max(deadline - time.monotonic(), 0.1))
            except subprocess.TimeoutExpired:
                process.kill()
                outcomes[rank] = Outcome(0, process.communicate()[0] + "it hung\n")
                found["hangs"] = 1
                continue
            outcomes[rank] = Outcome(process.returncode, text)
            if rank in self.killed:
                continue
            found["crashes"] += process.returncode not in (0, 3, 4)
            found["disagreements"] += process.returncode == 4
            found["healthy ranks evicted"] += process.returncode == 3 and rank not in self.doomed
        ends = {each.number("history") for each in outcomes.values() if "\nhistory " in each.text}
        found["disagreements"] += len(ends) > 1
        if found.total():
            said = "".join(f"rank {r} ({each.code}):\n{each.text}" for r, each in outcomes.items())
            print(f"seed {self.seed} on {self.transport}: {', '.join(self.story)}\n{said}", end="")
        return found


def start_gateways(hosts: Hosts, build: Path) -> None:
    """Those of two sites, on the last host."""
    (hosts.folder / "sites.toml").write_text(SITES)
    for site in range(2):
        gateway = build / "transports/gateway/coppice-gateway"
        command = f'exec "$0" --network sites.toml --place s{site} >/dev/null 2>&1'
        hosts.start(HOSTS, "sh", "-c", command, gateway, COPPICE_KEY=KEY)


def run_jobs(build: Path, jobs: list[tuple[int, str]]) -> Counter[str]:
    """Runs a job for each seed and transport, one after another on one set of hosts."""
    found: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder, Hosts(HOSTS + 1, Path(folder)) as hosts:
        hosts.wire_plainly()
        start_gateways(hosts, build)
        for seed, transport in jobs:
            found += Job(hosts, build / "tests/programs/chaos", transport, seed).run()
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=os.environ.get("COPPICE_BUILD_DIR", "build"))
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=4, help="jobs that run at the same time")
    parser.add_argument("--transports", nargs="+", choices=TRANSPORTS, default=TRANSPORTS)
    asked = parser.parse_args()
    seeds = range(asked.first_seed, asked.first_seed + asked.jobs)
    jobs = [(seed, asked.transports[seed % len(asked.transports)]) for seed in seeds]
    shares = [jobs[share :: asked.at_once] for share in range(min(asked.at_once, len(jobs)))]
    with ThreadPoolExecutor(asked.at_once) as pool:
        found = sum(
            pool.map(lambda share: run_jobs(asked.build.resolve(), share), shares), Counter[str]()
        )
    print(f"{len(jobs)} jobs: " + ", ".join(f"{found[fault]} {fault}" for fault in FAULTS))
    return 1 if found.total() else 0


if __name__ == "__main__":
    sys.exit(main())

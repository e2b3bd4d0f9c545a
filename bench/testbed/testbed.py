#!/usr/bin/env python3
"""Runs a program on every rank of an emulated network. Needs root."""

import argparse
import contextlib
import itertools
import math
import os
import re
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from layout import SUBNET, Host, Layout, load
from programs import TestbedError, built, output_of

DEVICE = "wire0"
NAMESPACES = Path("/run/netns")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 2  # for the other ranks to report, after one fails
TIMED_OUT = 124
# These would override what the testbed sets.
STALE = {
    f"COPPICE_{name}" for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "PLACE")
}

# `ip netns exec` makes a private mount namespace, so the bind mount is seen by this host alone.
ENTER = """#!/bin/sh
exec ip netns exec "{prefix}$1" unshare --uts sh -ec \\
  'echo "$1" >/proc/sys/kernel/hostname; mount --bind "$0" /etc/hosts; shift; exec "$@"' \\
  {hosts} "$@"
"""

# With one MAC address everywhere and ARP off, frames need no rewriting.
SET_UP_HOST = """
echo 0 >/proc/sys/net/ipv4/tcp_slow_start_after_idle
echo 1 >/proc/sys/net/ipv4/tcp_no_metrics_save
ip -batch - <<END
link set lo up
link set {device} addrgenmode none
link set {device} address 02:00:00:00:00:01 arp off txqueuelen 10000 up
address add {address}/24 dev {device} noprefixroute
route add {subnet}.0/24 dev {device} congctl {congestion}
{unreachable}
END
"""


@dataclass(frozen=True)
class Counters:
    bytes_between_sites: int
    late_share: float  # of packets over 2 ms late: the sign of an overloaded machine
    queues: list[tuple[str, int, int]]  # name, bytes carried and packets dropped


@dataclass(frozen=True, order=True)
class Change:
    seconds: float  # after the program starts
    queue: int
    factor: float  # of the file's rate


def _kill_all_in(namespace: str, spare: int = 0) -> None:
    for _ in range(50):
        listing = subprocess.run(["ip", "netns", "pids", namespace], capture_output=True)
        pids = {int(pid) for pid in listing.stdout.split()} - {spare}
        if not pids:
            return
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def _remove(namespace: str) -> None:
    _kill_all_in(namespace)
    subprocess.run(["ip", "netns", "delete", namespace])


def clean() -> None:
    """Removes the namespaces and files of testbeds whose process no longer exists."""

    def abandoned(folder: Path) -> list[Path]:
        owners = {path: re.match(r"coppice-testbed-(\d+)-", path.name) for path in folder.glob("*")}
        return [path for path, pid in owners.items() if pid and not Path("/proc", pid[1]).exists()]

    for path in abandoned(NAMESPACES):
        _remove(path.name)
    for path in abandoned(Path(tempfile.gettempdir())):
        shutil.rmtree(path)


def obstacle() -> str | None:
    """Why the testbed cannot run on this machine, if it cannot."""
    if os.geteuid() != 0:
        return "it needs root, to make network namespaces"
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return "it needs /dev/net/tun"
    try:
        probe = ["ip", "tuntap", "add", "mode", "tap"]
        output_of(["unshare", "--net", "--mount", "--uts", *probe])
    except TestbedError as error:
        return f"it needs iproute2 and the right to make network namespaces ({error})"
    return None


class Testbed:
    """A context manager: one network namespace per host, joined by the `wire` process."""

    _serial = itertools.count()

    def __init__(self, layout: Layout, congestion: str = "cubic") -> None:
        if not re.fullmatch(r"\w+", congestion):
            raise TestbedError(f"{congestion!r} is not the name of a congestion control")
        self.layout = layout
        self._congestion = congestion
        self._prefix = f"coppice-testbed-{os.getpid()}-{next(self._serial)}-"
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if cause := obstacle():
            raise TestbedError(f"cannot emulate a network here: {cause}")
        try:
            self._make_hosts()
            self._start_wire()
            for index in range(len(self.layout.hosts)):
                self._set_up(index)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._undo.close()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def write(self, name: str, text: str) -> str:
        """Makes a file or script that lasts as long as the testbed."""
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o755)
        return str(path)

    def _make_hosts(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=self._prefix))
        self._undo.callback(shutil.rmtree, self.folder, ignore_errors=True)
        table = "".join(f"{host.address} {host.name}\n" for host in self.layout.hosts)
        hosts = shlex.quote(self.write("hosts", "127.0.0.1 localhost\n" + table))
        self.enter = self.write("enter", ENTER.format(prefix=self._prefix, hosts=hosts))
        for host in self.layout.hosts:
            self._undo.callback(_remove, self._prefix + host.name)
            output_of(["ip", "netns", "add", self._prefix + host.name])

    def _start_wire(self) -> None:
        lines = [f"host {NAMESPACES / (self._prefix + host.name)}" for host in self.layout.hosts]
        lines += [f"queue {queue.bytes_per_second}" for queue in self.layout.queues]
        for (a, b), route in self.layout.routes.items():
            queues = " ".join(map(str, route.queues))
            lines += [f"route {a} {b} {route.delay_ns} {int(route.between_sites)} {queues}"]
        self._wire = subprocess.Popen(
            [built("bench/testbed/wire"), self.folder / "counters"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._undo.enter_context(self._wire)  # leaving it closes the input, which ends the process
        if not self._tell_wire(*lines, "go"):
            raise TestbedError("the emulator did not start")

    def _tell_wire(self, *lines: str) -> bool:
        assert self._wire.stdin and self._wire.stdout
        print(*lines, sep="\n", file=self._wire.stdin, flush=True)
        return self._wire.stdout.readline() == "ready\n"

    def scale(self, queue: int, factor: float) -> None:
        """Sets one of the layout's queues to `factor` times the file's rate."""
        speed = self.layout.queues[queue].bytes_per_second * factor
        if not self._tell_wire(f"rate {queue} {speed}"):
            raise TestbedError("the emulator stopped")

    def _set_up(self, index: int) -> None:
        hosts = self.layout.hosts
        script = SET_UP_HOST.format(
            device=DEVICE,
            subnet=SUBNET,
            address=hosts[index].address,
            congestion=self._congestion,
            unreachable="\n".join(
                f"route add unreachable {host.address}"
                for other, host in enumerate(hosts)
                if other != index and (index, other) not in self.layout.routes
            ),
        )
        try:
            output_of(self.on(hosts[index], ["sh", "-ec", script]))
        except TestbedError as error:
            message = f"cannot set up a host with congestion control {self._congestion}: {error}"
            raise TestbedError(message) from error

    def on(self, host: Host, command: Sequence[str]) -> list[str]:
        """The command line that runs `command` on an emulated host."""
        return [self.enter, host.name, *command]

    def on_every_rank(self, command: Sequence[str]) -> list[list[str]]:
        hosts = self.layout.rank_hosts
        job = [
            f"WORLD_SIZE={len(hosts)}",
            f"MASTER_ADDR={hosts[0].address}",
            "MASTER_PORT=29500",
            f"COPPICE_NETWORK={self.layout.path}",
        ]
        return [self.on(host, ["env", f"RANK={r}", *job, *command]) for r, host in enumerate(hosts)]

    def counters(self) -> Counters:
        """Reads the struct of counters.hpp."""
        raw = (self.folder / "counters").read_bytes()
        between_sites, packets, late = struct.unpack_from("3Q", raw)
        rows = zip(self.layout.queues, struct.iter_unpack("2Q", raw[24:]), strict=False)
        queues = [(queue.name, carried, dropped) for queue, (carried, dropped) in rows]
        return Counters(between_sites, late / max(packets, 1), queues)

    def run(
        self,
        commands: Sequence[Sequence[str]],
        timeout: float = math.inf,
        stdout: IO[str] | None = None,
        changes: Sequence[Change] = (),
    ) -> int:
        """Runs all at once. Returns 0, the first failure's status, or 124 after the timeout."""
        env = {name: value for name, value in os.environ.items() if name not in STALE}
        jobs: list[subprocess.Popen[bytes]] = []
        try:
            for command in commands:
                jobs.append(
                    subprocess.Popen(
                        command,
                        stdin=subprocess.DEVNULL,
                        stdout=stdout,
                        env=env,
                        start_new_session=True,
                    )
                )
            return self._wait(jobs, timeout, sorted(changes))
        finally:
            for job in jobs:
                job.kill()
                job.wait()
            for host in self.layout.hosts:
                _kill_all_in(self._prefix + host.name, spare=self._wire.pid)

    def _wait(
        self, jobs: Sequence[subprocess.Popen[bytes]], timeout: float, changes: list[Change]
    ) -> int:
        status, start = 0, time.monotonic()
        deadline = start + timeout
        while time.monotonic() < deadline:
            if self._wire.poll() is not None:
                raise TestbedError("the emulator stopped")
            while changes and time.monotonic() >= start + changes[0].seconds:
                change = changes.pop(0)
                self.scale(change.queue, change.factor)
                name = self.layout.queues[change.queue].name
                print(f"testbed: {name} now has {change.factor:g} of its rate", file=sys.stderr)
            codes = [job.poll() for job in jobs]
            if not status and (failed := [code for code in codes if code]):
                status = failed[0] if failed[0] > 0 else 128 - failed[0]
                deadline = time.monotonic() + GRACE_SECONDS
            if None not in codes:
                return status
            time.sleep(0.05)
        return status or TIMED_OUT


def run_script(main: Callable[[], int]) -> None:
    """Exits with `main`'s status. A signal unwinds, so that the testbed is taken down."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(main())
    except TestbedError as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")


def _report(counters: Counters, every_queue: bool) -> None:
    lines = [
        f"{name}: {carried} bytes, {dropped} drops"
        for name, carried, dropped in counters.queues
        if dropped or (every_queue and carried)
    ]
    late = f"{counters.late_share:.1%} of packets over 2 ms late"
    for line in (*lines, f"{counters.bytes_between_sites} bytes between sites; {late}"):
        print("testbed:", line, file=sys.stderr)


def _change(layout: Layout, seconds: str, resource: str, factor: str) -> Change:
    names = [queue.name for queue in layout.queues]
    if resource not in names:
        known = ", ".join(f'"{name}"' for name in names[:20]) or "none"
        more = ", ..." if names[20:] else ""
        raise TestbedError(f'--scale: "{resource}" has no emulated rate. These do: {known}{more}')
    with contextlib.suppress(ValueError):
        if float(seconds) >= 0 and 1e-4 <= float(factor) <= 1e4:
            return Change(float(seconds), names.index(resource), float(factor))
    raise TestbedError(
        f"--scale: {seconds} and {factor} are not seconds, and a factor from 0.0001 to 10000"
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        usage="%(prog)s NETWORK [OPTION...] -- PROGRAM...", description=__doc__
    )
    add = parser.add_argument
    add("network", metavar="NETWORK", type=Path, nargs="?", help="a network file")
    add("--congestion", default="cubic", metavar="NAME", help="TCP's congestion control (cubic)")
    add("--ranks-per-host", type=int, default=1, metavar="N", help="where the file leaves it open")
    add("--timeout", type=float, default=math.inf, metavar="SECONDS", help="then exit with 124")
    add("--traffic", action="store_true", help="report the bytes that each resource carried")
    add(
        "--scale",
        nargs=3,
        action="append",
        default=[],
        metavar=("SECONDS", "RESOURCE", "FACTOR"),
        help='change a rate in mid-run, as in: --scale 5 "link a -> b" 0.1',
    )
    add("--clean", action="store_true", help="only remove what a killed testbed left behind")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    args, program = parser.parse_args(words[:split]), words[split + 1 :]
    if args.clean:
        clean()
        return 0
    if not args.network or not program:
        parser.error("give a network file, and a program after --")
    layout = load(args.network, args.ranks_per_host)
    changes = [_change(layout, *words) for words in args.scale]
    with Testbed(layout, args.congestion) as bed:
        status = bed.run(bed.on_every_rank(program), args.timeout, changes=changes)
        _report(bed.counters(), args.traffic)
    return status


if __name__ == "__main__":
    run_script(main)

#!/usr/bin/env python3
"""Runs a program on every rank of an emulated network. Needs root."""

import argparse
import contextlib
import heapq
import itertools
import math
import os
import re
import secrets
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import gateways
from changes import Change, cut, rotation, scale
from conditions import Conditions, add_options, chosen
from layout import Host, Layout, load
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
  'cat "$0/$1.name" >/proc/sys/kernel/hostname; mount --bind "$0/$1.hosts" /etc/hosts
   shift; exec "$@"' {folder} "$@"
"""

# With one MAC address everywhere and ARP off, frames need no rewriting.
SET_UP_HOST = """
echo {slow_start} >/proc/sys/net/ipv4/tcp_slow_start_after_idle
echo 1 >/proc/sys/net/ipv4/tcp_no_metrics_save
ip -batch - <<END
link set lo up
link set {device} addrgenmode none
link set {device} address 02:00:00:00:00:01 arp off txqueuelen 10000 up
address add {address}/24 dev {device} noprefixroute
route add {subnet}.0/24 dev {device} congctl {congestion}
{routes}
END
"""


@dataclass(frozen=True)
class Counters:
    bytes_between_sites: int
    late_share: float  # of packets over 2 ms late: the sign of an overloaded machine
    lost_packets: int
    flow_drops: int  # at the caps on single flows
    queues: list[tuple[str, int, int]]  # name, bytes carried and packets dropped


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

    def __init__(
        self,
        layout: Layout,
        congestion: str = "cubic",
        *,
        capture: Path | None = None,
        **conditions: Any,  # noqa: ANN401 (the fields of Conditions)
    ) -> None:
        self.conditions = Conditions(**conditions)
        if capture and "\n" in str(capture.absolute()):
            raise TestbedError("the capture's path must not hold a line end")
        if not re.fullmatch(r"\w+", congestion):
            raise TestbedError(f"{congestion!r} is not the name of a congestion control")
        self.layout = layout
        self.gateway_seconds: dict[str, float] = {}  # of processor time in the last run, by site
        locked = self.conditions.lock_congestion or self.conditions.stock
        self._congestion = f"lock {congestion}" if locked else congestion
        self._wire_options = self.conditions.wire_lines()
        self._wire_options += [f"capture {capture.absolute()}"] if capture else []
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
        folder = shlex.quote(str(self.folder))
        self.enter = self.write("enter", ENTER.format(prefix=self._prefix, folder=folder))
        for host in self.layout.hosts:
            self.write(f"{host.name}.name", host.hostname)
            self.write(f"{host.name}.hosts", self.layout.names_for(host))
            self._undo.callback(_remove, self._prefix + host.name)
            output_of(["ip", "netns", "add", self._prefix + host.name])

    def _start_wire(self) -> None:
        lines = [f"host {NAMESPACES / (self._prefix + host.name)}" for host in self.layout.hosts]
        lines += [f"queue {self.conditions.queue(q.bytes_per_second)}" for q in self.layout.queues]
        for (a, b), route in self.layout.routes.items():
            queues = " ".join(map(str, route.queues))
            way = f"{route.address} {route.delay_ns} {int(route.between_sites)} {queues}"
            lines += [f"route {a} {b} {way}"]
        self._wire = subprocess.Popen(
            [built("bench/testbed/wire"), self.folder / "counters"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._undo.enter_context(self._wire)  # leaving it closes the input, which ends the process
        if not self._tell_wire(*lines, *self._wire_options, "go"):
            raise TestbedError("the emulator did not start")

    def _tell_wire(self, *lines: str) -> bool:
        assert self._wire.stdin and self._wire.stdout
        print(*lines, sep="\n", file=self._wire.stdin, flush=True)
        return self._wire.stdout.readline() == "ready\n"

    def apply(self, change: Change) -> None:
        if not self._tell_wire(change.order):
            raise TestbedError("the emulator stopped")
        if change.note:
            print(f"testbed: {change.note}", file=sys.stderr)

    def _set_up(self, index: int) -> None:
        host = self.layout.hosts[index]
        subnet = host.address.rpartition(".")[0]
        routes = []
        for number, other in enumerate(self.layout.hosts):
            route = self.layout.routes.get((index, number))
            if route and not route.address.startswith(subnet + "."):
                routes += [f"route add {route.address} dev {DEVICE} congctl {self._congestion}"]
            elif not route and number != index and (address := other.address_from(host)):
                routes += [f"route add unreachable {address}"]
        script = SET_UP_HOST.format(
            device=DEVICE,
            slow_start=int(self.conditions.stock),
            subnet=subnet,
            address=host.address,
            congestion=self._congestion,
            routes="\n".join(routes),
        )
        try:
            output_of(self.on(host, ["sh", "-ec", script]))
        except TestbedError as error:
            message = f"cannot set up a host with congestion control {self._congestion}: {error}"
            raise TestbedError(message) from error
        if host.gateway:
            rules = gateways.firewall(self.layout, host, host.gateway)
            output_of(self.on(host, ["nft", "-f", self.write(f"{host.name}.rules", rules)]))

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
        between_sites, packets, late, lost, capped = struct.unpack_from("5Q", raw)
        rows = zip(self.layout.queues, struct.iter_unpack("2Q", raw[40:]), strict=False)
        queues = [(queue.name, carried, dropped) for queue, (carried, dropped) in rows]
        return Counters(between_sites, late / max(packets, 1), lost, capped, queues)

    def run(
        self,
        commands: Sequence[Sequence[str]],
        timeout: float = math.inf,
        stdout: IO[str] | None = None,
        changes: Sequence[Change] = (),
    ) -> int:
        """Runs all at once, and the gateways meanwhile.

        Returns 0, the first failure's status, or 124 after the timeout.
        """
        turn = self.conditions.rotate_seconds
        coming = heapq.merge(sorted(changes), rotation(self.layout, turn) if turn else ())
        env = {name: value for name, value in os.environ.items() if name not in STALE}
        doors = [host for host in self.layout.hosts if host.gateway]
        if not (env.get("COPPICE_KEY") or env.get("COPPICE_KEY_FILE")):
            env["COPPICE_KEY"] = secrets.token_hex(32)
        program = (
            [str(built(gateways.PROGRAM)), "--network", str(self.layout.path)] if doors else []
        )
        started: list[subprocess.Popen[bytes]] = []

        def start(command: Sequence[str], out: IO[str] | int | None) -> subprocess.Popen[bytes]:
            options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "start_new_session": True}
            started.append(subprocess.Popen(command, stdout=out, env=env, **options))
            return started[-1]

        try:
            # What a gateway prints goes to the standard error, apart from the program's results.
            running = {
                host.site: start(self.on(host, [*program, "--place", host.site]), 2)
                for host in doors
            }
            status = self._wait([start(one, stdout) for one in commands], timeout, iter(coming))
            self.gateway_seconds = {site: gateways.cpu_seconds(p) for site, p in running.items()}
            return status
        finally:
            for job in started:
                job.kill()
                job.wait()
            for host in self.layout.hosts:
                _kill_all_in(self._prefix + host.name, spare=self._wire.pid)

    def _wait(
        self, jobs: Sequence[subprocess.Popen[bytes]], timeout: float, changes: Iterator[Change]
    ) -> int:
        status, start = 0, time.monotonic()
        deadline = start + timeout
        change = next(changes, None)
        while time.monotonic() < deadline:
            if self._wire.poll() is not None:
                raise TestbedError("the emulator stopped")
            elapsed = time.monotonic() - start
            while change and change.seconds <= elapsed:
                self.apply(change)
                change = next(changes, None)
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


def _report(bed: Testbed, every_queue: bool) -> None:
    counters = bed.counters()
    lines = [
        f"{name}: {carried} bytes, {dropped} drops"
        for name, carried, dropped in counters.queues
        if dropped or (every_queue and carried)
    ]
    lines += [f"caps on flows: {counters.flow_drops} drops"] if counters.flow_drops else []
    lines += [f"gateway of {site}: {s:.2f} CPU-seconds" for site, s in bed.gateway_seconds.items()]
    lines += [f"{counters.lost_packets} packets lost"] if counters.lost_packets else []
    late = f"{counters.late_share:.1%} of packets over 2 ms late"
    for line in (*lines, f"{counters.bytes_between_sites} bytes between sites; {late}"):
        print("testbed:", line, file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(
        usage="%(prog)s NETWORK [OPTION...] -- PROGRAM...", description=__doc__
    )
    add = parser.add_argument
    add("network", metavar="NETWORK", type=Path, nargs="?", help="a network file")
    add("--congestion", default="cubic", metavar="NAME", help="TCP's congestion control (cubic)")
    add("--stock", action="store_true", help="hosts have CUBIC alone, and slow start after idle")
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
    add(
        "--cut",
        nargs=3,
        action="append",
        default=[],
        metavar=("SECONDS", "NAME", "LENGTH"),
        help="cut a site or a host off from the rest, for LENGTH seconds or inf",
    )
    add("--capture", type=Path, metavar="FILE", help="write the packets between sites, as pcap")
    add("--alike", action="store_true", help="give the sites behind gateways the same hostnames")
    add("--clean", action="store_true", help="only remove what a killed testbed left behind")
    add_options(parser)
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    args, program = parser.parse_args(words[:split]), words[split + 1 :]
    if args.clean:
        clean()
        return 0
    if not args.network or not program:
        parser.error("give a network file, and a program after --")
    if args.stock and args.congestion != "cubic":
        parser.error("stock hosts have no congestion control but cubic")
    layout = load(args.network, args.ranks_per_host, args.alike)
    changes = [scale(layout, *words) for words in args.scale]
    changes += [change for words in args.cut for change in cut(layout, *words)]
    with Testbed(
        layout, args.congestion, capture=args.capture, stock=args.stock, **chosen(args)
    ) as bed:
        status = bed.run(bed.on_every_rank(program), args.timeout, changes=changes)
        _report(bed, args.traffic)
    return status


if __name__ == "__main__":
    run_script(main)

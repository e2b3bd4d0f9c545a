"""Jobs on the testbed: firewalls, wiretaps, limits, loss and partitions."""

import collections
import concurrent.futures
import re
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[1] / "bench"
sys.path.insert(0, str(BENCH / "testbed"))

import changes  # noqa: E402
import layout  # noqa: E402
import testbed  # noqa: E402

OBSTACLE = testbed.obstacle() or (None if shutil.which("nft") else "it needs nftables")
pytestmark = pytest.mark.skipif(OBSTACLE is not None, reason=f"no testbed here: {OBSTACLE}")
either = pytest.mark.parametrize("gateways", [False, True], ids=["direct", "gateways"])

MARKER = b"TOP-SECRET-PAYLOAD"
KEYED = ["env", "COPPICE_KEY=hush-hush-hush"]
FIREWALLED = BENCH / "networks/firewalled5.toml"


@pytest.fixture(autouse=True)
def no_key_yet(monkeypatch):
    for name in ("COPPICE_KEY", "COPPICE_KEY_FILE", "COPPICE_ENCRYPT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def steady(build_dir):
    return str(build_dir / "tests/secure/steady")


def two_sites(folder, gateways=False, link='latency = "2 ms"'):
    """Of two ranks each. With gateways, the second only dials out."""
    a, b = (', gateway = "a.example"', ', gateway = { inside = "head" }') if gateways else ("", "")
    path = folder / f"two-sites-{gateways}.toml"
    path.write_text(f"""
        place = [{{ name = "a", ranks = "0-1"{a} }}, {{ name = "b", ranks = "2-3"{b} }}]
        link = [{{ from = "a", to = "b", {link} }}]
    """)
    return layout.load(path)


class Run:
    """A job in the background, so that a test can act when it has got somewhere."""

    def __init__(self, bed, commands):
        self._log = bed.folder / "log"
        self._output = self._log.open("a")
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._status = self._thread.submit(bed.run, commands, 120, self._output)

    def await_lines(self, start, count):
        while len(re.findall(f"^{start}", self._log.read_text(), re.MULTILINE)) < count:
            self.pause()

    def pause(self):
        assert not self._status.done(), self._log.read_text()
        time.sleep(0.02)

    def text(self):
        status = self._status.result()
        self._thread.shutdown()
        self._output.close()
        assert status == 0, self._log.read_text()
        return self._log.read_text()


def bed_for(network, **options):
    return testbed.Testbed(network, **options)


def captured(network, folder, command):
    with bed_for(network, capture=folder / "capture") as bed:
        Run(bed, bed.on_every_rank(command)).text()
    return (folder / "capture").read_bytes()


def segments(capture):
    """Each TCP segment's sender, the sender's clock in milliseconds, and its payload's size."""
    at = 24
    while at < len(capture):
        size = struct.unpack_from("I", capture, at + 8)[0]
        ip, at = at + 16 + 14, at + 16 + size
        tcp = ip + 20
        payload = tcp + capture[tcp + 12] // 16 * 4
        if capture[ip + 9] == 6 and payload < at:
            assert capture[tcp + 20 : tcp + 24] == b"\x01\x01\x08\x0a"  # a timestamp follows
            sender = ".".join(map(str, capture[ip + 12 : ip + 16]))
            yield sender, struct.unpack_from(">I", capture, tcp + 24)[0], at - payload


def test_a_firewall_leaves_one_port_open_or_none():
    serve = """
import socket, time
servers = [socket.create_server(("", port)) for port in (22, 7400)]
print(flush=True), time.sleep(60)"""
    probe = """
import contextlib, select, socket, sys, time
callers = {where: socket.socket() for where in sys.argv[2:]}
for where, caller in callers.items():
    host, port = where.split(":")
    caller.setblocking(False), caller.connect_ex((host, int(port)))
for where in sys.argv[1].split():
    select.select([], [callers[where]], [], 30)
time.sleep(0.7)
for where, caller in callers.items():
    with contextlib.suppress(OSError):
        caller.getpeername(), print(where)"""
    network = layout.load(FIREWALLED, alike=True)
    doors = {host.site: host for host in network.hosts if host.gateway}
    ranks = network.rank_hosts
    assert [(h.hostname, h.address) for h in ranks[:2]] == [
        (h.hostname, h.address) for h in ranks[2:4]
    ]
    places = [f"{door.outside}:{port}" for door in doors.values() for port in (22, 443, 7400)]
    with bed_for(network) as bed:
        servers = [
            subprocess.Popen(bed.on(door, [sys.executable, "-c", serve]), stdout=subprocess.PIPE)
            for door in doors.values()
        ]
        for server in servers:
            server.stdout.readline()

        def assert_reaches(host, expected):
            words = [sys.executable, "-c", probe, " ".join(expected), *{*places, *expected}]
            assert set(subprocess.check_output(bed.on(host, words), text=True).split()) == expected

        opened = {
            f"{doors[s].outside}:{port}" for s, port in (("c", 7400), ("d", 443), ("e", 7400))
        }
        assert_reaches(doors["a"], opened)
        assert_reaches(doors["c"], opened - {f"{doors['c'].outside}:7400"})
        assert_reaches(ranks[0], {"head:7400"})
    for server in servers:
        server.communicate()


def test_every_call_is_right_among_five_firewalled_sites(build_dir):
    with bed_for(layout.load(FIREWALLED, alike=True)) as bed:
        command = [str(build_dir / "tests/programs/collectives"), "5003"]
        assert Run(bed, bed.on_every_rank(command)).text().count("is right") == 8


def test_a_wiretap_reads_a_job_that_has_no_key(steady, tmp_path):
    command = ["env", "COPPICE_KEY=none", steady, "exchange", "1000", "1"]
    assert MARKER in captured(two_sites(tmp_path), tmp_path, command)


@pytest.mark.parametrize("sites", ["from-a-file", "discovered", "behind-gateways"])
def test_a_wiretap_reads_nothing_of_a_job_with_a_key(steady, tmp_path, sites):
    network = layout.load(FIREWALLED) if sites == "behind-gateways" else two_sites(tmp_path)
    before = {"from-a-file": KEYED, "discovered": [*KEYED, "COPPICE_NETWORK="]}.get(sites, [])
    capture = captured(network, tmp_path, [*before, steady, "exchange", "100000", "2"])
    assert len(capture) > 1_600_000
    assert MARKER not in capture and b"coppice\n" not in capture


def test_a_site_is_in_the_clear_unless_all_is_encrypted_and_then_it_may_be_divided(
    steady, tmp_path
):
    (tmp_path / "one.toml").write_text('place = [{ name = "all", ranks = "0-3" }]')
    for encrypt, clear in (("between-sites", True), ("all", False)):
        told = [*KEYED, f"COPPICE_NETWORK={tmp_path}/one.toml", f"COPPICE_ENCRYPT={encrypt}"]
        with bed_for(two_sites(tmp_path), capture=tmp_path / "capture") as bed:
            text = Run(bed, bed.on_every_rank([*told, steady, "divide", "1000", "2"])).text()
        assert (MARKER in (tmp_path / "capture").read_bytes()) == clear
        assert len(re.findall("refused: .*COPPICE_ENCRYPT=all", text)) == (4 if clear else 0)


@either
def test_a_wrong_key_is_refused_and_the_job_goes_on(steady, tmp_path, monkeypatch, gateways):
    monkeypatch.setenv("COPPICE_KEY", "the right key for this job")
    with bed_for(two_sites(tmp_path, gateways)) as bed:
        commands = bed.on_every_rank([steady, "exchange", "1000", "2"])
        twice = ["sh", "-c", 'COPPICE_KEY=wrong "$@"; exec "$@"', "sh"]
        commands[3] = twice + commands[3]
        text = Run(bed, commands).text()
    assert re.search("error 2 .*another key", text) and text.count("rounds 2") == 4


@either
def test_a_limit_holds_over_any_second(steady, tmp_path, gateways):
    """Ranks keep each call within it. A gateway also sees calls that know nothing of each other."""
    network = two_sites(tmp_path, gateways, 'latency = "2 ms", limit = "40 Mbit/s"')
    mode, size = ("across", "4000000") if gateways else ("exchange", "2000000")
    with bed_for(network, capture=tmp_path / "capture") as bed:
        for host in network.hosts:  # so that all of TCP's timestamps come from one clock
            command = ["sh", "-c", "echo 2 >/proc/sys/net/ipv4/tcp_timestamps"]
            subprocess.check_call(bed.on(host, command))
        Run(bed, bed.on_every_rank([steady, mode, size, "1"])).text()
    site_a = {host.outside for host in network.hosts if host.site == "a"}
    sent = collections.Counter()
    for sender, millisecond, count in segments((tmp_path / "capture").read_bytes()):
        sent[millisecond] += count if sender in site_a else 0
    assert sent.total() > 8_000_000
    busiest = max(sum(sent[start + i] for i in range(1000)) for start in sent)
    assert busiest <= 1.05 * 5_000_000


def test_loss_and_a_partition_of_ten_seconds_change_no_result(steady, tmp_path):
    def suffer(network):
        with bed_for(network, loss=0.01) as bed:
            stop = bed.folder / "stop"
            command = ["env", "COPPICE_TIMEOUT=60s", steady, "exchange", "200000", str(stop)]
            run = Run(bed, bed.on_every_rank(command))
            run.await_lines("ready", 4)
            while bed.counters().lost_packets < 20:
                run.pause()
            parting, healing = changes.cut(network, "0", "b", "10")
            bed.apply(parting)
            time.sleep(healing.seconds)
            bed.apply(healing)
            stop.touch()
            return run.text().count("rounds")

    networks = [two_sites(tmp_path, gateways) for gateways in (False, True)]
    with concurrent.futures.ThreadPoolExecutor() as both:
        assert list(both.map(suffer, networks)) == [4, 4]


@either
def test_every_survivor_names_a_rank_that_is_cut_off(steady, tmp_path, gateways):
    network = two_sites(tmp_path, gateways)
    with bed_for(network) as bed:
        script = 'COPPICE_TIMEOUT=3s "$@" | sed -u "s/^error/$RANK says error/"'
        command = ["sh", "-c", script, "sh", steady, "exchange", "10000", "1000000"]
        run = Run(bed, bed.on_every_rank(command))
        run.await_lines("ready", 4)
        bed.apply(changes.cut(network, "0", "b-1", "inf")[0])
        text = run.text()
    for rank in range(3):
        assert re.search(rf"{rank} says error [78] about 3: .*rank 3 \(host b-1\)", text), text

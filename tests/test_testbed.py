"""The testbed: what it makes of a network file, and real traffic where namespaces are allowed."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[1] / "bench"
sys.path.insert(0, str(BENCH / "testbed"))

import changes  # noqa: E402
import layout  # noqa: E402
import testbed  # noqa: E402

OBSTACLE = testbed.obstacle()
emulated = pytest.mark.skipif(OBSTACLE is not None, reason=f"no testbed here: {OBSTACLE}")

CHAIN = """
routing = "direct"
place = [
  { name = "a", ranks = 0, uplink = "40 Mbit/s" },
  { name = "b/rack", hosts = "node_7" },
  { name = "c", ranks = 2 },
]
link = [
  { from = "a", to = "b", latency = "20 ms" },
  { from = "b", to = "c", bandwidth = "1 Gbit/s" },
]
"""

# Rank 0 sends 500 kB to rank 1, and finds that it cannot reach rank 2.
TRANSFER = """
import errno, os, socket, time
rank, data = os.environ["RANK"], bytes(range(250)) * 2000
if rank == "0":
    assert socket.socket().connect_ex(("c-0", 1)) == errno.EHOSTUNREACH
    with socket.create_server((os.environ["MASTER_ADDR"], 1)) as server:
        server.accept()[0].sendall(data)
if rank == "1":
    for attempt in range(500):
        peer, start = socket.socket(), time.monotonic()
        if peer.connect_ex((os.environ["MASTER_ADDR"], 1)) == 0:
            break
        time.sleep(0.02)
    connected = time.monotonic()
    assert peer.makefile("rb").read() == data
    # The emulator never delivers early, however busy the machine is.
    assert connected - start >= 0.04 and time.monotonic() - start >= 0.06 + 0.1
os.write(1, f"{rank} {os.environ['WORLD_SIZE']} {socket.gethostname()}\\n".encode())
"""

# Rank 0 sends 290 kB at once, in datagrams, and stays until the emulator has counted them.
FLOOD = """
import os, pathlib, socket, struct, tempfile, time
if os.environ["RANK"] == "0":
    with socket.socket(type=socket.SOCK_DGRAM) as out:
        for _ in range(200):
            out.sendto(bytes(1408), ("node_7", 9))
    pattern = f"coppice-testbed-{os.getppid()}-*/counters"
    [counters] = pathlib.Path(tempfile.gettempdir()).glob(pattern)
    while all(
        carried + 1450 * dropped < 290_000
        for carried, dropped in struct.iter_unpack("2Q", counters.read_bytes()[40:])
    ):
        time.sleep(0.01)
"""

# Rank 0 asks for another congestion control, and says what it has then.
CHOOSE = """
import contextlib, os, socket
if os.environ["RANK"] == "1":
    socket.create_server(("", 1)).accept()[0].recv(1)
if os.environ["RANK"] == "0":
    for attempt in range(500):  # each takes a round trip
        if (peer := socket.socket()).connect_ex(("node_7", 1)) == 0:
            break
    with contextlib.suppress(PermissionError):
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    control = peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).strip(bytes(1))
    print(control.decode(), open("/proc/sys/net/ipv4/tcp_slow_start_after_idle").read())
"""


@pytest.fixture
def chain(tmp_path):
    path = tmp_path / "a chain.toml"
    path.write_text(CHAIN)
    return path


def run(script, *arguments):
    command = [sys.executable, BENCH / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def way(network, a, b):
    route = network.routes[a, b]
    return [network.queues[index].name for index in route.queues], route.delay_ns


def test_routes_follow_nested_places():
    network = layout.load(BENCH / "networks/three-levels.toml")
    assert [host.name for host in network.rank_hosts[:2]] == ["east-1-0", "west-1-0"]
    assert way(network, 0, 4) == ([], 0)
    assert way(network, 0, 2) == (["uplink of east/1", "downlink of east/2"], 500_000)
    far = ["uplink of east/1", "link east -> west", "downlink of west/2"]
    assert way(network, 0, 3) == (far, 10_000_000)


def test_slow_ports_are_shaped_at_their_frame_rate():
    network = layout.load(BENCH / "networks/twoswitch.toml")
    assert way(network, 0, 2) == (["port out of a-0", "port into a-1"], 0)
    assert {round(queue.bytes_per_second) for queue in network.queues} == {12_500_000}


@pytest.mark.parametrize("path", sorted(BENCH.glob("networks/*.toml")), ids=lambda path: path.stem)
def test_every_sample_network_is_connected(path):
    network = layout.load(path)
    pairs = itertools.permutations(network.hosts, 2)
    assert len(network.routes) == sum(b.address_from(a) is not None for a, b in pairs) > 0


def test_direct_routing_leaves_pairs_apart(chain):
    assert set(layout.load(chain).routes) == {(0, 1), (1, 0), (1, 2), (2, 1)}


def test_a_mistake_in_the_file_is_reported(chain):
    chain.write_text(CHAIN.replace("40 Mbit/s", "40"))
    result = run("testbed/testbed.py", chain, "--", "true")
    assert result.returncode == 1
    assert 'line 4: uplink = "40" has no unit' in result.stderr


@emulated
def test_traffic_crosses_the_emulated_network(chain):
    result = run("testbed/testbed.py", chain, "--traffic", "--", sys.executable, "-c", TRANSFER)
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == ["0 3 a-0", "1 3 node_7", "2 3 c-0"]
    assert 500_000 < int(re.search(r"uplink of a: (\d+) bytes", result.stderr)[1]) < 1_000_000


@emulated
def test_a_failure_ends_the_job_and_leaves_nothing(chain):
    script = '[ "$RANK" = 1 ] && echo $PPID && exit 9; sleep 120'
    result = run("testbed/testbed.py", chain, "--", "sh", "-c", script)
    assert result.returncode == 9
    assert not list(testbed.NAMESPACES.glob(f"coppice-testbed-{int(result.stdout)}-*"))


@emulated
def test_a_rate_is_scaled_while_the_program_runs(chain, tmp_path):
    said = tmp_path / "said"
    wait = f"import time\nwhile 'now has' not in open({str(said)!r}).read(): time.sleep(0.01)"
    script = wait + TRANSFER.replace("0.06 + 0.1", "0.06 + 1")
    options = ("--scale", "0", "uplink of a", "0.1", "--timeout", "60")
    command = [sys.executable, BENCH / "testbed/testbed.py", chain, *options]
    with said.open("w") as errors:
        code = subprocess.call([*command, "--", sys.executable, "-c", script], stderr=errors)
    assert code == 0, said.read_text()
    assert "uplink of a now has 0.1 of its rate" in said.read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("1", "link a -> b", "0.1"), 'has no emulated rate. These do: "uplink of a"'),
        (("soon", "uplink of a", "0.1"), "are not seconds"),
        (("1", "uplink of a", "0"), "a factor from 0.0001"),
    ],
)
def test_a_wrong_change_of_rate_is_refused(chain, words, cause):
    result = run("testbed/testbed.py", chain, "--scale", *words, "--", "true")
    assert result.returncode == 1
    assert cause in result.stderr


def report(network, script, *options):
    command = ["--", sys.executable, "-c", script]
    result = run("testbed/testbed.py", network, "--traffic", "--timeout", "60", *options, *command)
    assert result.returncode == 0, result.stderr
    return result


@emulated
def test_single_frames_are_lost_from_bursts(chain):
    chain.write_text(CHAIN.replace("20 ms", "1 ms").replace("40 Mbit/s", "400 Mbit/s"))
    script = TRANSFER.replace("* 2000", "* 20000").replace("assert connected", "# ")
    said = report(chain, script, "--loss", "2").stderr
    # Of 3,450 frames of data, and at most as many acknowledgements.
    assert 30 < int(re.search(r"(\d+) packets lost", said)[1]) < 220
    assert int(re.search(r"uplink of a: (\d+) bytes", said)[1]) > 5_000_000


@emulated
def test_a_queue_holds_so_many_milliseconds(chain):
    chain.write_text(CHAIN.replace("40 Mbit/s", "0.478 Mbit/s"))

    def carried_and_dropped(*options):
        found = re.search(r"of a: (\d+) bytes, (\d+) drops", report(chain, FLOOD, *options).stderr)
        return int(found[1]), int(found[2])

    assert carried_and_dropped() == (290_000, 0)
    carried, dropped = carried_and_dropped("--queue-ms", "1000")
    assert 62_500 <= carried == 290_000 - 1450 * dropped < 290_000


@emulated
def test_a_flow_is_capped(chain):
    script = TRANSFER.replace("0.06 + 0.1", "0.06 + 1")
    said = report(chain, script, "--flow-mbit", "4", "--queue-ms", "20").stderr
    assert re.search(r"caps on flows: \d+ drops", said)


@emulated
@pytest.mark.parametrize(
    ("options", "seen"),
    [((), "reno 0"), (["--lock-congestion"], "cubic 0"), (["--stock"], "cubic 1")],
)
def test_what_hosts_let_a_program_choose(chain, options, seen):
    assert report(chain, CHOOSE, *options).stdout.strip() == seen


@emulated
def test_rates_rotate_among_the_links(monkeypatch, tmp_path):
    network = layout.load(BENCH / "networks/shifting4.toml")
    rates = {}

    def note(bed, change, apply=testbed.Testbed.apply):
        apply(bed, change)
        _, queue, rate = change.order.split()
        rates.setdefault(network.queues[int(queue)].name, []).append(round(float(rate) / 125e3))
        if min(map(len, rates.values())) >= 4:
            (tmp_path / "enough").touch()

    monkeypatch.setattr(testbed.Testbed, "apply", note)
    with testbed.Testbed(network, rotate_seconds=0.1) as bed:
        wait = 'until [ -e "$0" ]; do sleep 0.01; done'
        assert bed.run([["sh", "-c", wait, str(tmp_path / "enough")]], timeout=60) == 0
    assert rates["link a -> b"][:4] == [120, 40, 15, 120]
    assert rates["link b -> c"][:4] == [90, 60, 40, 90]


def test_rotation_needs_a_rate_between_every_two_sites(chain):
    with pytest.raises(testbed.TestbedError, match="a bandwidth between every two"):
        changes.rotation(layout.load(chain), 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--queue-ms -1", "--queue-ms: -1 is not from"),
        ("--flow-mbit nan", "--flow-mbit: nan is not from"),
        ("--rotate 0.01", "--rotate: 0.01 is not from 0.1"),
        ("--stock --congestion bbr", "no congestion control but cubic"),
    ],
)
def test_an_impossible_condition_is_refused(chain, options, cause):
    result = run("testbed/testbed.py", chain, *options.split(), "--", "true")
    assert result.returncode != 0
    assert cause in result.stderr

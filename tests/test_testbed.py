"""The testbed: what it makes of a network file, and real traffic where namespaces are allowed."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[1] / "bench"
sys.path.insert(0, str(BENCH / "testbed"))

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


@pytest.fixture
def chain(tmp_path):
    path = tmp_path / "a chain.toml"
    path.write_text(CHAIN)
    return path


def run(script, *arguments):
    untimed = ["--no-realtime"] if script == "testbed/testbed.py" else []
    command = [sys.executable, BENCH / script, *untimed, *arguments]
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
def test_a_rate_is_scaled_while_the_program_runs(chain):
    script = TRANSFER.replace("0.06 + 0.1", "0.06 + 1").replace(
        "    with socket", "    time.sleep(0.5)\n    with socket"
    )
    cut = ("--scale", "0", "uplink of a", "0.1")
    result = run("testbed/testbed.py", chain, *cut, "--", sys.executable, "-c", script)
    assert result.returncode == 0, result.stderr
    assert "uplink of a now has 0.1 of its rate" in result.stderr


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

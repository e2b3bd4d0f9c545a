"""The programs in examples/."""

import subprocess
from xml.etree import ElementTree

import pytest


@pytest.fixture
def lines_of(coppice, build_dir):
    def run(name, *arguments):
        command = [coppice, "run", "-n", "4", build_dir / "examples" / name, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return sorted(done.stdout.splitlines())

    return run


def test_hello(lines_of):
    assert lines_of("hello") == [f"rank {rank} of 4: total 5, last square 9" for rank in range(4)]


def test_custom_builder(lines_of, tmp_path):
    prediction, *sums = lines_of("custom_builder", tmp_path / "plan.svg")
    assert 1.02 <= float(prediction.split()[-2]) < 1.1  # one crossing: 1 s, and 20 ms of latency
    assert sums == [f"rank {rank} has the sum 5000050000" for rank in range(4)]
    texts = [node.text for node in ElementTree.parse(tmp_path / "plan.svg").findall(".//{*}text")]
    assert {"east", "west", "link east -> west", "bound"} <= set(texts)


def test_multicast(lines_of):
    assert lines_of("multicast") == [
        "rank 0: 42, then 100 and 200",
        "rank 1: 0, then 100 and 0",
        "rank 2: 42, then 0 and 200",
        "rank 3: 0, then 100 and 200",
    ]


def test_active_messages(lines_of):
    words = ["be 8", "is 4", "not 4", "or 4", "question 4", "that 4", "the 4", "to 8"]
    assert lines_of("active_messages") == words


def test_epoll_loop(lines_of):
    assert lines_of("epoll_loop") == [f"rank {r} has the sums 6 12 18 24 30" for r in range(4)]


def test_coroutines(lines_of):
    endings = ("has the weight 64", "knows the highest load, 30")
    assert lines_of("coroutines") == [f"rank {r} {ending}" for r in range(4) for ending in endings]


def test_conjugate_gradients(lines_of, source_dir, monkeypatch):
    monkeypatch.setenv("COPPICE_NETWORK", str(source_dir / "examples/networks/two-sites.toml"))
    [report] = lines_of("conjugate_gradients")
    assert 50 < int(report.split()[0]) < 300
    assert float(report.split()[-1]) < 1e-7


def test_own_transport(lines_of):
    assert lines_of("own_transport") == [
        *(
            f"rank {r} has the sum 6000000, and reaches rank {(r + 1) % 4} by unix sockets"
            for r in range(4)
        ),
        "the transport keeps the laws",
    ]

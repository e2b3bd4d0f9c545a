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

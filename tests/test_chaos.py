"""A short chaos run. tests/chaos.py makes a long one."""

import subprocess
import sys

import pytest
from chaos import TRANSPORTS
from conftest import is_built_in
from hosts import obstacle


def test_no_job_hangs_crashes_disagrees_or_evicts_a_healthy_rank(source_dir, build_dir, carriers):
    if obstacle():
        pytest.skip(obstacle())
    built = [name for name in TRANSPORTS if name == "gateway" or is_built_in(carriers, name)]
    command = [sys.executable, source_dir / "tests/chaos.py", "--build", build_dir, "--jobs", "10"]
    command += ["--at-once", "3", "--transports", *built]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout == "10 jobs: 0 hangs, 0 crashes, 0 disagreements, 0 healthy ranks evicted\n"

"""What the tests with real processes share."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def source_dir():
    return Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def build_dir(source_dir):
    return Path(os.environ.get("COPPICE_BUILD_DIR", source_dir / "build")).resolve()


@pytest.fixture(scope="session")
def coppice(build_dir):
    """The path of the `coppice` command."""
    path = build_dir / "bench/command/coppice"
    if not path.exists():
        pytest.fail(f"{path} is not built: run tests/run, or set COPPICE_BUILD_DIR")
    return str(path)

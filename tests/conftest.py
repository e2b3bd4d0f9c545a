"""What the tests with real processes share."""

import functools
import os
import shutil
import site
import subprocess
from pathlib import Path

import pytest
from copies import BLOCK, Copy, make, noise
from jobs import run_job

ON_LOOPBACK = {"FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo"}


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    """Keeps the key file that jobs make out of the real home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONUSERBASE", site.getuserbase())
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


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


@pytest.fixture
def copying(build_dir, tmp_path, monkeypatch):
    Copy.program = build_dir / "examples/cp/coppice-cp"
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def long_copy(copying):
    """More than a receiver asks for ahead, so rank 0 is still sending when `one/b` is reached."""
    make("src", {"a": noise(4 * BLOCK), "b/big": noise(1 << 20) * 56})
    os.makedirs("one/b")


@pytest.fixture
def carriers(build_dir):
    return build_dir / "tests/shm/carriers"


@pytest.fixture
def programs(build_dir):
    return build_dir / "tests/programs"


@pytest.fixture
def scenario(programs):
    return programs / "scenario"


@functools.cache
def is_built_in(carriers, name):
    [outcome] = run_job(1, carriers, COPPICE_TRANSPORT=name, **ON_LOOPBACK)
    return "built without" not in outcome.text


def forcing(carriers, name):
    if not is_built_in(carriers, name):
        pytest.skip(f"built without {name}")
    return {"COPPICE_TRANSPORT": name, **ON_LOOPBACK}


@pytest.fixture(params=["shm", "tcp", "ofi", "ucx"])
def forced(request, carriers):
    return forcing(carriers, request.param)


@pytest.fixture(scope="session")
def python_with():
    """Gives the interpreter that has the Python package, if it also has these modules."""
    python = os.environ.get("COPPICE_PYTHON")
    if not python:
        pytest.skip("COPPICE_PYTHON names no interpreter that has the Python package and PyTorch")

    def having(*modules):
        for module in modules:
            finding = f"import importlib.util as u; exit(not u.find_spec({module!r}))"
            if subprocess.run([python, "-c", finding], check=False).returncode:
                pytest.skip(f"{python} has no {module}")
        return python

    return having


@pytest.fixture(scope="session")
def torchrun(request):
    if not os.environ.get("COPPICE_PYTHON") and (path := shutil.which("torchrun")):
        return [path]
    python_with = request.getfixturevalue("python_with")
    return [python_with("torch"), "-m", "torch.distributed.run"]

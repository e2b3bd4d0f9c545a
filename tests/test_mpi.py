"""Unchanged MPI programs under libcoppice-mpi.so, on Open MPI and on MPICH."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from jobs import Outcome, clean_environment
from native import SOURCES, build, exported_by, installed, output_of, sanitizing_linker

LAUNCHERS = {
    "openmpi": "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo",
    "mpich": "-launcher fork -hosts localhost",
}
ON_THIS_HOST = {
    "COPPICE_INTERFACE": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_btl": "self,tcp",  # whose long messages move only while their sender is in MPI
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "UCX_TLS": "self,posix",
    "ASAN_OPTIONS": "detect_leaks=0",  # both MPIs leak
}


class Mpi:
    def __init__(self, name, build_dir, folders):
        self.name, self.build_dir, self.folders = name, build_dir, folders
        self.launcher = [installed(f"mpiexec.{name}"), *LAUNCHERS[name].split()]
        needed = "[libmpi.so" if name == "openmpi" else "[libmpich.so"
        built = (build_dir / "examples/bindings/mpi").glob("*.so")
        self.layer = next((x for x in built if needed in output_of("readelf", "-d", x)), None)
        if not self.layer:
            pytest.skip(f"the layer was not built for {name}")

    def build(self, source, *more):
        wrapper = installed(("mpicc." if source.endswith(".c") else "mpif90.") + self.name)
        shown = shlex.split(output_of(wrapper, "-show"))
        flags = [flag for flag in shown if flag.startswith(("-I", "-L", "-lmpi", "-fallow"))]
        return build(self.build_dir, self.folders.mktemp("mpi"), SOURCES / source, [*more, *flags])

    def run(self, size, *command, preload=True, cwd=None, **env):
        own = [f"LD_PRELOAD={self.layer}"] if preload else []
        done = subprocess.run(
            ["timeout", "240", *self.launcher, "-n", str(size), "env", *own, *command],
            env=clean_environment() | ON_THIS_HOST | env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode != 124, done.stdout
        return Outcome(done.returncode, done.stdout)

    def traced(self, size, *command, **more):
        """Also returns how many of rank 0's calls went through coppice."""
        trace = self.folders.mktemp("trace") / "trace.json"
        outcome = self.run(size, *command, COPPICE_TRACE=str(trace), **more)
        assert outcome.code == 0, outcome.text
        events = json.loads(trace.read_text())["traceEvents"]
        return outcome, sum(x["pid"] == 0 and "number" in x.get("args", {}) for x in events)


@pytest.fixture(scope="module", params=list(LAUNCHERS))
def mpi(request, build_dir, tmp_path_factory):
    return Mpi(request.param, build_dir, tmp_path_factory)


@pytest.fixture(scope="module")
def scenarios(mpi):
    return mpi.build("mpi_scenarios.c")


def assert_finished(outcome):
    assert outcome.code == 0 and "finished" in outcome.text, outcome.text


def test_every_collective_gives_what_mpi_gives(mpi):
    outcome, taken = mpi.traced(3, mpi.build("mpi_results.c"))
    assert taken == outcome.number("calls") > 100


@pytest.mark.parametrize("module", ["MPI", "F08"])
def test_fortran(mpi, module):
    outcome, taken = mpi.traced(2, mpi.build("mpi_program.F90", f"-D{module}"))
    assert taken == outcome.number("calls")


def test_linking_serves_as_well_as_preloading(mpi):
    program = mpi.build("mpi_scenarios.c", str(mpi.layer), f"-Wl,-rpath,{mpi.layer.parent}")
    assert mpi.traced(2, program, "finalizing", preload=False)[1] == 1


def test_threads_and_pending_messages(mpi, scenarios):
    assert_finished(mpi.run(2, scenarios, "threads", "pending", "finalizing"))


def test_windows_and_ranks_that_leave_first(mpi, scenarios):
    assert_finished(mpi.run(3, scenarios, "one_sided", "leaving", OMPI_MCA_osc="pt2pt"))


def test_sends_move_in_an_exit_handler(mpi, scenarios):
    assert_finished(mpi.run(2, scenarios, "atexit", COPPICE_TRANSPORT="tcp", COPPICE_ENCRYPT="all"))


def test_a_launcher_and_a_shell_may_have_the_layer_too(mpi, scenarios):
    if sanitizing_linker(mpi.build_dir):
        pytest.skip("those programs have no runtime for the sanitizers")
    command = ["sh", "-c", f"{scenarios} finalizing && /bin/true"]
    assert mpi.traced(2, *command, preload=False, LD_PRELOAD=str(mpi.layer))[1] == 1


@pytest.mark.parametrize("mpi", ["openmpi"], indirect=True)
def test_a_rank_may_stay_away_for_longer_than_the_timeout(mpi, scenarios):
    assert_finished(mpi.run(3, scenarios, "late", COPPICE_TIMEOUT="5s", COPPICE_TRANSPORT="tcp"))


def test_errors_reach_the_handler_of_their_communicator(mpi, scenarios):
    outcome = mpi.run(2, scenarios, "errors")
    assert_finished(outcome)
    assert "coppice-mpi: MPI_Allreduce: " in outcome.text


def test_one_rank_needs_no_job(mpi, scenarios):
    assert_finished(mpi.run(1, scenarios, "finalizing", COPPICE_NETWORK="unread.toml"))


@pytest.mark.parametrize(
    ("ranks", "name", "value", "cause"),
    [
        ("*", "COPPICE_TIMEOUT", "soon", "COPPICE_TIMEOUT"),
        ("1", "COPPICE_TIMEOUT", "soon", "COPPICE_TIMEOUT"),  # before the ranks meet
        ("0", "COPPICE_NETWORK", "absent.toml", "absent.toml"),  # after that
    ],
)
def test_mpi_runs_alone_if_the_job_cannot_start(mpi, scenarios, ranks, name, value, cause):
    setting = f"case $OMPI_COMM_WORLD_RANK$PMI_RANK in {ranks}) export {name}={value};; esac"
    script = f"{setting}; LD_PRELOAD={mpi.layer} exec {scenarios} finalizing"
    outcome = mpi.run(2, "sh", "-c", script, preload=False)
    assert_finished(outcome)
    assert cause in outcome.text and outcome.text.count("MPI runs alone") == 1


@pytest.mark.parametrize("how", ["abort", "exit"])
def test_a_rank_that_ends_early_ends_the_job(mpi, scenarios, how):
    assert mpi.run(2, scenarios, how).code != 0


def test_only_the_names_of_mpi_are_exported(mpi):
    names = exported_by(mpi.layer)
    assert "MPI_Bcast" in names
    assert all(name.startswith(("MPI_", "mpi_")) for name in names)


@pytest.mark.parametrize("mpi", ["openmpi"], indirect=True)
def test_hpc_challenge_has_the_same_results(mpi, build_dir, tmp_path_factory):
    program = installed("hpcc")
    if sanitizing_linker(build_dir):
        pytest.skip("Debian's program has no runtime for the sanitizers")
    lines = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text().splitlines()
    lines[5], lines[10] = "200 Ns", "1 Ps"
    plain, layered = (tmp_path_factory.mktemp("hpcc") for _ in range(2))
    for folder in (plain, layered):
        (folder / "hpccinf.txt").write_text("\n".join(lines) + "\n")
    assert mpi.run(2, program, preload=False, cwd=plain).code == 0
    assert mpi.traced(2, program, cwd=layered)[1] > 100

    def results(folder):
        names = r"Success|HPL_\w*norm\w*|PTRANS_residual|MPIRandomAccess\w*Errors|MPIFFT_maxErr"
        return dict(re.findall(rf"^({names})=(.*)", (folder / "hpccoutf.txt").read_text(), re.M))

    assert results(plain)["Success"] == "1"
    assert results(layered) == results(plain)

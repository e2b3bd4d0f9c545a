"""An unchanged program under the real launchers, on one host and on several."""

import ctypes.util
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest
from hosts import Hosts, assert_whole_job, obstacle, outcome_of

pytestmark = pytest.mark.skipif(obstacle() is not None, reason=str(obstacle()))

# libpmix leaks, and LeakSanitizer would fail the rank for it.
ENV = {"COPPICE_TIMEOUT": "60s", "ASAN_OPTIONS": "detect_leaks=0"}
# PyTorch's OpenMP registers in /dev/shm by process id, which repeats from one host to the next.
ENV["KMP_DUPLICATE_LIB_OK"] = "TRUE"

SLURM_CONF = """
ClusterName=test
SlurmctldHost=node0(10.0.0.1)
AuthInfo=socket={folder}/munge
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
TmpFS={folder}/%n
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
NodeName=node[0-1] NodeAddr=10.0.0.[1-2] CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(
        f"{name} is not installed"
    )


@pytest.fixture(scope="module")
def attend(build_dir):
    return build_dir / "tests/start/attend"


@pytest.fixture(scope="module")
def hosts():
    # Not pytest's folder, whose name is too long for a Unix socket's.
    with tempfile.TemporaryDirectory() as folder, Hosts(2, Path(folder)) as made:
        made.wire_plainly()
        yield made


def launch(hosts, *command, **env):
    done = outcome_of(hosts.start(0, *command, TMPDIR=str(hosts.folder), **ENV, **env))
    assert done.code == 0, done.text
    return done.text


def need_pmix(attend):
    if b"PMIx_Fence_nb" not in attend.read_bytes():
        pytest.skip("the library was built without the headers of PMIx")


@pytest.fixture(scope="module")
def slurm(hosts):
    munged, slurmctld, slurmd = map(program, ["munged", "slurmctld", "slurmd"])
    folder = hosts.folder
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
    env = {"SLURM_CONF": str(folder / "slurm.conf")}
    files = {"socket": "munge", "key-file": "key", "pid-file": "munged.pid", "seed-file": "seed"}
    hosts.start(0, munged, "-Ff", *(f"--{what}={folder / name}" for what, name in files.items()))

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, [log.read_text() for log in folder.glob("*.log")]
            time.sleep(0.05)

    def idle_nodes():
        return outcome_of(hosts.start(0, "sinfo", "-h", "-t", "idle", "-o", "%D %t", **env)).text

    wait_until((folder / "munge").exists)
    hosts.start_family(0, slurmctld, "-D", **env)
    wait_until((folder / "slurmctld.pid").exists)
    for host in range(2):
        hosts.start_family(host, slurmd, "-D", **env)
    wait_until(lambda: idle_nodes() == "2 idle\n")
    return lambda *command, **more: launch(hosts, *command, **env, **more)


def mpirun(hosts, where):
    return [
        *(program("mpirun.openmpi"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
        *("--mca", "plm_rsh_agent", hosts.remote_shell(), "--mca", "rtc", "^hwloc"),
        *("--host", where),
    ]


@pytest.mark.parametrize("where", ["node0:4", "node0:2,node1:2", "node1:3,node0:1"])
def test_open_mpi(hosts, attend, where):
    need_pmix(attend)
    assert_whole_job(launch(hosts, *mpirun(hosts, where), "-n", 4, attend, 3), 4, times=3)


def test_pmix_alone_gives_the_rank_and_size(hosts, attend):
    need_pmix(attend)
    bare = ["env", "-u", "OMPI_COMM_WORLD_RANK", "-u", "OMPI_COMM_WORLD_SIZE", attend, 2]
    for size in (1, 3):
        text = launch(hosts, *mpirun(hosts, "node0:3"), "-n", size, *bare)
        assert_whole_job(text, size, times=2)


@pytest.mark.parametrize("where", ["node0", "node0:2,node1:2", "node1,node0"])
def test_mpich(hosts, attend, where):
    shell = ["-launcher", "rsh", "-launcher-exec", hosts.remote_shell()]
    text = launch(hosts, program("mpiexec.mpich"), *shell, "-hosts", where, "-n", 4, attend, 3)
    assert_whole_job(text, 4, times=3)


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("mpi", ["none", "pmi2", "pmix"])
def test_srun(slurm, attend, mpi, nodes):
    if mpi not in slurm("srun", "--mpi=list"):
        pytest.skip(f"this Slurm has no {mpi}")
    text = slurm("srun", f"--mpi={mpi}", "-N", nodes, "-n", 4, "-m", "cyclic", attend, 3)
    assert_whole_job(text, 4, times=3)


def test_srun_may_put_the_first_task_on_any_node(slurm, attend):
    text = slurm("srun", "-m", "arbitrary", "-w", "node1,node0,node1", "-n", 3, attend)
    assert_whole_job(text, 3)


@pytest.fixture
def launchers(hosts, slurm, coppice):
    """Each command, up to the number of ranks. Most use both hosts."""
    shell = ["-launcher", "rsh", "-launcher-exec", hosts.remote_shell()]
    return {
        "inherited": ["env", "RANK=0", "WORLD_SIZE=1", "sh", "-c", 'shift; "$@"', "sh"],
        "run": [coppice, "run", "-n"],
        "mpich": [program("mpiexec.mpich"), *shell, "-hosts", "node0,node1", "-n"],
        "local_mpich": [program("mpiexec.mpich"), "-launcher", "fork", "-hosts", "localhost", "-n"],
        "open_mpi": [*mpirun(hosts, "node0:2,node1:2"), "-n"],
        "srun": ["srun", "--overlap", "--mpi=none", "-n"],
        "srun_pmi2": ["srun", "--overlap", "--mpi=pmi2", "-n"],
    }


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        *(("inherited", inner) for inner in ["mpich", "open_mpi", "srun"]),
        *(("run", inner) for inner in ["mpich", "open_mpi", "srun"]),
        *(("mpich", inner) for inner in ["run", "open_mpi", "srun"]),
        *(("open_mpi", inner) for inner in ["run", "mpich", "srun"]),
        *(("srun_pmi2", inner) for inner in ["run", "local_mpich", "open_mpi"]),
    ],
)
def test_the_innermost_launcher_counts(slurm, launchers, attend, outer, inner):
    need_pmix(attend)
    allocate = ["salloc", "-N", 2, "-n", 4] if outer.startswith("srun") else []
    assert_whole_job(slurm(*allocate, *launchers[outer], 1, *launchers[inner], 3, attend), 3)


def test_a_script_may_join_two_launches_into_one_job(slurm, launchers, attend):
    rank = f"RANK=$(($0 + SLURM_PROCID)) WORLD_SIZE=4 exec {attend}"
    script = f"for first in 0 2; do srun -w node0 -n 2 sh -c '{rank}' $first & done; wait"
    assert_whole_job(slurm("sh", "-c", script, MASTER_ADDR="node0", MASTER_PORT="29500"), 4)


@pytest.mark.parametrize(
    ("name", "own"),
    [("srun", "SLURM_PROCID"), ("mpich", "PMI_RANK"), ("open_mpi", "OMPI_COMM_WORLD_RANK")],
)
def test_a_script_may_permute_the_ranks(slurm, launchers, attend, name, own):
    place = "COPPICE_MEETING_FILE=permuted WORLD_SIZE=2"
    script = f"RANK=$((1 - {own})) {place} exec {attend} > {name}.${own}"
    slurm(*launchers[name], 2, "sh", "-c", script)
    assert slurm("cat", f"{name}.0", f"{name}.1") == "rank 1 of 2 sum 1\nrank 0 of 2 sum 1\n"


def test_a_script_that_names_no_place_does_not_get_a_smaller_job(slurm, attend):
    rank = f"RANK=$((4 + SLURM_PROCID)) exec {attend}"
    text = slurm("sh", "-c", f"! srun -n 2 sh -c '{rank}'", WORLD_SIZE="10", COPPICE_JOB="sites")
    assert "MASTER_ADDR must be set too" in text


@pytest.mark.parametrize("name", ["local_mpich", "open_mpi"])
def test_a_size_of_one_counts_if_the_launcher_did_not_have_it(slurm, launchers, attend, name):
    assert_whole_job(slurm(*launchers[name], 2, "env", "WORLD_SIZE=1", attend), 1, times=2)


@pytest.mark.parametrize("name", ["mpich", "open_mpi", "srun_pmi2"])
def test_a_launcher_passes_on_a_key_so_that_no_home_is_needed(slurm, launchers, attend, name):
    need_pmix(attend)
    assert_whole_job(slurm(*launchers[name], 3, "env", "HOME=/proc", attend, 2), 3, times=2)


@pytest.mark.parametrize("launcher", ["local_mpich", "srun_pmi2"])
def test_an_mpi_that_was_loaded_privately_keeps_its_pmi(slurm, launchers, attend, launcher):
    if not (library := ctypes.util.find_library("mpich")):
        pytest.skip("MPICH's library is not installed")
    env = {
        "MPI_LIBRARY": library,
        "UCX_NET_DEVICES": "lo",
        "UCX_TLS": "self,sm",
        "UCX_MEM_EVENTS": "n",
    }
    one_host = ["-N", 1] if launcher == "srun_pmi2" else []
    assert_whole_job(slurm(*launchers[launcher], 2, *one_host, attend, **env), 2)


def test_a_program_that_has_started_pmi2_keeps_it(slurm, launchers, attend):
    if not (library := ctypes.util.find_library("pmi2")):
        pytest.skip("Slurm's libpmi2 is not installed")
    assert_whole_job(slurm(*launchers["srun_pmi2"], 2, attend, MPI_LIBRARY=library), 2)


def test_steps_that_hit_on_the_same_ports_do_not_meet(slurm, attend):
    step = f"srun --overlap -N 2 -n 3 sh -c 'sleep 0.$((SLURM_PROCID * 2)); exec {attend}'"
    script = f"{step} & {step} & wait"
    text = slurm("salloc", "-N", 2, "-n", 6, "sh", "-c", script, COPPICE_PORTS="21000-21007")
    assert_whole_job(text, 3, times=2)


def test_what_runs_in_a_batch_script_is_not_taken_for_its_tasks(slurm, hosts, attend, coppice):
    mpiexec = program("mpiexec.mpich")
    script = f"""
        {attend} > alone
        {coppice} run -n 3 {attend} > run
        srun -N 1 -n 1 {coppice} run -n 2 {attend} > step
        {mpiexec} -n 5 {attend} > mpiexec
        touch finished
    """
    slurm("sbatch", "-N", 2, "-n", 6, "--wrap", script)
    deadline = time.monotonic() + 120
    while not (hosts.folder / "finished").exists():  # sbatch --wait looks only every few seconds
        assert time.monotonic() < deadline
        time.sleep(0.05)
    for name, size in {"alone": 1, "run": 3, "step": 2, "mpiexec": 5}.items():
        assert_whole_job((hosts.folder / name).read_text(), size)


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_torchrun_on_two_hosts(hosts, attend, torchrun, backend):
    torchrun = [*torchrun, "--nnodes=2", "--nproc-per-node=2", "--no-python"]
    torchrun += [f"--rdzv-backend={backend}", "--rdzv-endpoint=node0:29500", "--rdzv-id=test"]
    agents = [
        hosts.start_family(host, *torchrun, f"--node-rank={host}", attend, 2, **ENV)
        for host in range(2)
    ]
    assert_whole_job("".join(outcome_of(agent).text for agent in agents), 4, times=2)


def test_torchrun_restarts_a_job(hosts, attend, torchrun):
    # The first time, rank 2 fails while the others wait for it. torchrun then ends them one by one,
    # so what they say depends on who goes first, and only the second try counts.
    first = f'[ "$RANK" = 2 ] && sleep 1 && exit 1; exec {attend} >/dev/null 2>&1'
    script = f'[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] && exec {attend}; {first}'
    torchrun = [*torchrun, "--standalone", "--nproc-per-node=3", "--max-restarts=1"]
    assert_whole_job(launch(hosts, *torchrun, "--no-python", "sh", "-c", script), 3)

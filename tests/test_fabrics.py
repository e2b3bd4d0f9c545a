"""libfabric and UCX on loopback: the conformance suite, the choice of device, and real jobs."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import forcing
from jobs import Job, clean_environment, run_job, short_timeout

PEER_FAILED = 7

# A transport, a provider, and what the description then holds.
FABRICS = [
    ("ofi", "tcp;ofi_rxm", "ofi: tcp;ofi_rxm on lo"),
    ("ofi", "net", "ofi: net on lo"),
    ("ofi", "udp;ofi_rxd", "ofi: udp;ofi_rxd on lo"),
    ("ofi", "shm", "ofi: shm on shm"),
    ("ucx", "tcp", "ucx: tcp/lo"),
    ("ucx", "sm", "posix/memory"),
]
FOR_JOBS = [("ofi", "tcp"), ("ofi", "shm"), ("ucx", "tcp"), ("ucx", "sm")]


@pytest.fixture(scope="module")
def fabric(build_dir):
    """Runs the program of that name. It skips the test if the library is not in the build."""

    def run(*words, **env):
        done = subprocess.run(
            [build_dir / "tests/transports/fabric", *words],
            env=clean_environment() | env,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
        if "was built without" in done.stderr:
            pytest.skip(done.stderr.strip())
        return done

    return run


@pytest.fixture(params=FOR_JOBS, ids="-".join)
def forced(request, fabric):
    transport, provider = request.param
    assert fabric("describe", transport, f"provider={provider}").returncode == 0
    return {"COPPICE_TRANSPORT": transport, "COPPICE_PROVIDER": provider}


@pytest.mark.parametrize(("transport", "provider", "description"), FABRICS)
def test_it_conforms_and_leaves_signals_alone(fabric, transport, provider, description):
    # Within one process, libfabric's shm follows pointers into a peer that has closed.
    deaths = int(provider != "shm")
    # The net provider leaks its own copy of each endpoint's fi_info.
    env = {"LSAN_OPTIONS": "detect_leaks=0"} if provider == "net" else {}
    done = fabric("conform", transport, f"provider={provider}", f"deaths={deaths}", **env)
    if provider == "net" and "no usable provider" in done.stderr:
        pytest.skip("this libfabric has no net provider, which only 1.16 and 1.17 have")
    assert done.returncode == 0, done.stdout + done.stderr
    assert description in done.stdout
    assert done.stdout.endswith(" conforms\n")


@pytest.mark.parametrize("device", ["", "lo", "127.0.0.0/8"])
def test_a_job_on_loopback_uses_no_other_interface(fabric, device):
    assert fabric("describe", "ofi", f"device={device}").stdout.endswith(" on lo\n")
    resources = fabric("describe", "ucx", f"device={device}").stdout.split()
    assert [each for each in resources[1:] if "/memory" not in each] == ["tcp/lo"]


@pytest.mark.parametrize("transport", ["ofi", "ucx"])
@pytest.mark.parametrize(
    ("wish", "cause"),
    [
        ("provider=pigeon", "pigeon"),
        ("device=pigeon0", "on pigeon0"),
        ("device=127.0.0.2/32", "no interface of this host is in the subnet 127.0.0.2/32"),
        ("device=127.0.0.0/40", "is not a subnet"),
        ("rdma_only=1", "loopback, which has no RDMA"),
    ],
)
def test_a_wish_that_cannot_be_met_names_its_cause(fabric, transport, wish, cause):
    done = fabric("describe", transport, wish)
    assert done.returncode == 1
    assert cause in done.stderr


def test_nothing_links_to_either_library(build_dir):
    for program in ("transports/fabric", "programs/collectives"):
        linked = subprocess.check_output(["ldd", build_dir / "tests" / program], text=True)
        assert "libc.so" in linked
        assert "libfabric" not in linked
        assert "libuc" not in linked


def test_a_large_message_fills_a_simulated_wire(build_dir):
    bench = build_dir / "bench/wire/coppice-wire-bench"
    if not bench.exists():
        pytest.skip("benchmarks are not in this build")
    lines = subprocess.check_output([bench], text=True, timeout=240).splitlines()
    rows = [line.replace("%", "").split() for line in lines[4:]]
    assert {row[0] for row in rows} == {"verbs", "efa", "sealed"}
    for nic, _, _, _, send, _, registrations, allgather, allreduce in rows:
        assert min(float(send), float(allgather)) >= (95 if nic == "verbs" else 90)
        assert float(allreduce) >= (85 if nic == "verbs" else 70)
        assert registrations == "1"


def test_memory_may_be_read_only_or_mapped_afresh(carriers, forced):
    for each in run_job(2, carriers, "remap", **forced):
        assert each.code == 0, each.text
        assert each.text.startswith(forced["COPPICE_TRANSPORT"] + ":")


def test_every_call_is_right(build_dir, forced):
    outcomes = run_job(3, build_dir / "tests/programs/collectives", **forced)
    assert [each.text for each in outcomes] == [f"rank {r} is right\n" for r in range(3)]


def test_a_root_that_leaves_does_not_destroy_its_broadcast(build_dir, forced):
    outcomes = run_job(3, build_dir / "tests/programs/scenario", "root-leaves", 3000, **forced)
    assert [(each.code, each.number("right")) for each in outcomes] == [(0, 1)] * 3


def test_a_killed_rank_is_an_error_and_no_crash(build_dir, forced):
    for each in survivors_of(1, 3, build_dir / "tests/programs/scenario", "kill", 1, **forced):
        assert each.code == 3, each.text
        assert f"error {PEER_FAILED} " in each.text
        assert "rank 1" in each.text


def survivors_of(victim, size, *command, victims_env=(), **env):
    with Job(size, *command, **env) as job:
        for rank in range(size):
            job.start(rank, **dict(victims_env if rank == victim else ()))
        pid = job.ranks[victim].pid
        outcomes = [job.outcome(rank) for rank in range(size) if rank != victim]
    for left_by_libfabric in Path("/dev/shm").glob(f"{pid}:{os.getuid()}:*"):
        left_by_libfabric.unlink()
    return outcomes


def test_a_sender_outlasts_a_failure_while_its_receiver_computes(carriers, forced):
    outcomes = survivors_of(2, 3, carriers, "busy-receiver", 3, **forced)
    assert [each.text for each in outcomes] == ["failed about 2\nsurvivors 2\n"] * 2


@pytest.mark.parametrize("steps", [1, 5])
def test_a_sender_outlasts_a_receiver_that_stays_silent_after_a_failure(carriers, forced, steps):
    if forced["COPPICE_PROVIDER"] == "shm":
        pytest.skip("libfabric's shm provider cannot call back a send")
    with Job(3, carriers, "busy-receiver", steps, **short_timeout("2s"), **forced) as job:
        job.start_all()
        job.ranks[2].wait(240)
        job.ranks[1].send_signal(signal.SIGSTOP)  # or its sleep might end within the timeout
        assert job.outcome(0).text == "failed about 2\nsurvivors 1\n"


def test_a_progress_thread_survives_a_killed_peer(programs, forced):
    env = {**forced, "COPPICE_PROGRESS_THREAD": "on"}
    if forced["COPPICE_PROVIDER"] == "shm":
        # A thread that dies inside that provider leaves a lock held, as the manual says.
        env["victims_env"] = {"COPPICE_PROGRESS_THREAD": "off"}
    for each in survivors_of(2, 4, programs / "failures", "mid-transfer", 2, **env):
        assert (each.code, each.number("members")) == (0, 0b1011), each.text


@pytest.mark.parametrize(
    ("name", "victim", "steps"),
    [
        ("frozen-sender", 0, 1),
        ("frozen-sender", 0, 3),
        ("frozen-receiver", 1, 1),
        ("frozen-receiver", 1, 2),
    ],
)
def test_a_peer_that_freezes_in_a_long_message_takes_no_other_along(
    carriers, forced, name, victim, steps
):
    if (victim, forced["COPPICE_PROVIDER"]) == (1, "shm"):
        pytest.skip("libfabric's shm provider cannot call back a send")
    with Job(3, carriers, name, steps, **short_timeout("2s"), **forced) as job:
        job.start_all()
        others = [rank for rank in range(3) if rank != victim]
        for rank in others:
            lines = [job.ranks[rank].stdout.readline() for _ in range(2)]
            assert lines == [f"failed about {victim}\n", "survivors 2\n"]
        job.ranks[victim].send_signal(signal.SIGCONT)
        assert [job.outcome(rank).code for rank in others] == [0, 0]
        assert job.outcome(victim).text.startswith("failed about")


def test_ucx_takes_a_buffer_back_where_it_would_choose_eager_messages(carriers):
    # It does so on a device that is quicker than loopback claims to be.
    env = {"UCX_RNDV_PERF_DIFF": "-50", "UCX_TCP_SNDBUF": "64K", "UCX_TLS": "tcp"}
    env |= forcing(carriers, "ucx")
    for each in survivors_of(0, 3, carriers, "frozen-sender", 3, **short_timeout("2s"), **env):
        assert each.text == "failed about 0\nsurvivors 2\n"

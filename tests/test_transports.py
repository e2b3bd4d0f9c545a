"""Real jobs on each transport, the choice between them, and the short path."""

import os
import re
from pathlib import Path

import pytest
from conftest import forcing
from jobs import Job, run_job
from test_jobs import (
    INVALID_ENVIRONMENT,
    MISMATCH,
    PEER_FAILED,
    UNSUPPORTED,
    assert_error,
    assert_right,
)

TWO_SITES = '[[place]]\nname = "a"\nranks = "0-1"\n[[place]]\nname = "b"\nranks = "2-3"\n'


def choices(outcome):
    """The name, the description and the reason, for each peer."""
    assert outcome.code == 0, outcome.text
    return [line.split("|") for line in outcome.text.splitlines()]


def test_every_call_is_right(programs, forced):
    assert_right(run_job(3, programs / "collectives", **forced))


@pytest.mark.parametrize(("name", "size"), [("repeat", 2), ("repeat", 3), ("sums", 2), ("sums", 3)])
def test_repeated_calls_are_right(carriers, forced, name, size):
    assert_right(run_job(size, carriers, name, **forced))


def test_a_root_that_leaves_at_once_loses_nothing(programs, forced):
    outcomes = run_job(3, programs / "scenario", "root-leaves", 200_000, **forced)
    assert [each.text for each in outcomes] == ["right 1\n"] * 3


def test_a_killed_rank_is_noticed_without_a_timeout_and_leaves_no_file(carriers, forced):
    before = set(Path("/dev/shm").iterdir())
    with Job(3, carriers, "die", COPPICE_TIMEOUT="none", **forced) as job:
        job.start_all()
        pids = "|".join(str(process.pid) for process in job.ranks.values())
        outcomes = [job.outcome(rank) for rank in range(3)]
    for rank in (0, 2):
        assert_error(outcomes[rank], PEER_FAILED, "about 1: barrier: rank 1")
    if forced["COPPICE_TRANSPORT"] == "shm":
        # The whole machine shares the folder.
        ours = re.compile(rf"coppice|(?<!\d)({pids})(?!\d)")
        assert not [
            new for new in set(Path("/dev/shm").iterdir()) - before if ours.search(new.name)
        ]


def test_a_waiting_rank_sleeps(carriers, forced):
    outcome = run_job(2, carriers, "idle", **forced)[1]
    assert 0 < outcome.number("sleeps") < 500
    assert outcome.number("ran_us") < 100_000


@pytest.mark.parametrize("name", ["shm", "tcp"])
def test_the_short_path_keeps_its_checks(carriers, programs, name):
    for outcome in run_job(2, carriers, "swap", COPPICE_TRANSPORT=name):
        assert_error(outcome, MISMATCH, "called allreduce of")
    texts = [each.text for each in run_job(2, carriers, "throw", COPPICE_TRANSPORT=name)]
    assert any("from the operator" in text for text in texts)
    assert all("from the operator" in text or "threw an exception" in text for text in texts)
    for outcome in run_job(2, programs / "scenario", "allocations", 1, COPPICE_TRANSPORT=name):
        assert outcome.number("allocations") == 0


def test_a_host_shares_memory_except_between_sites(carriers, tmp_path):
    path = tmp_path / "two.toml"
    path.write_text(TWO_SITES)
    far = ["tcp", "tcp", "the ranks are in different sites"]
    near = ["shm", "shm", "the ranks share a host"]
    outcomes = run_job(4, carriers, COPPICE_NETWORK=str(path))
    assert choices(outcomes[0]) == [["", "", ""], near, far, far]
    assert choices(outcomes[3]) == [far, far, near, ["", "", ""]]


@pytest.mark.parametrize("name", ["ofi", "ucx"])
def test_a_fabric_is_mixed_with_the_others(carriers, programs, name):
    def run(program, *arguments):
        with Job(4, program, *arguments) as job:
            for rank in range(4):
                env = forcing(carriers, name) if rank < 2 else {}
                job.start(rank, COPPICE_PLACE="ab"[rank // 2], **env)
            return [job.outcome(rank) for rank in range(4)]

    outcomes = run(carriers)
    assert [each[0] for each in choices(outcomes[0])] == ["", name, "tcp", "tcp"]
    assert [each[0] for each in choices(outcomes[2])] == ["tcp", "tcp", "", "shm"]
    assert choices(outcomes[0])[1][1].startswith(name + ":")
    assert_right(run(programs / "collectives", 1001))


@pytest.mark.parametrize("name", ["ofi", "ucx"])
def test_a_forced_transport_that_fails_at_one_rank_is_an_error_at_all(carriers, name):
    with Job(3, carriers, **forcing(carriers, name)) as job:
        for rank in range(3):
            job.start(rank, COPPICE_DEVICE="missing0" if rank == 1 else "")
        for rank in range(3):
            words = (f"COPPICE_TRANSPORT={name}: rank 1", "missing0")
            assert_error(job.outcome(rank), UNSUPPORTED, *words)


def test_two_users_who_are_each_root_in_a_container_use_tcp(carriers):
    script = (
        'exec 3<"$0"; exec setpriv --reuid $((2000 + RANK)) --regid 2000 --clear-groups'
        " unshare --user --map-root-user /proc/self/fd/3"
    )
    if run_job(1, "sh", "-c", script, "/bin/true")[0].code != 0:
        pytest.skip("other users' namespaces cannot be made here")
    outcomes = run_job(2, "sh", "-c", script, carriers, COPPICE_KEY="a key for two users")
    assert choices(outcomes[0])[1][0] == choices(outcomes[1])[0][0] == "tcp"


@pytest.mark.parametrize(
    "confined",
    [
        pytest.param("", id="lends"),
        pytest.param("unshare --pid --fork", id="another-pid-namespace"),
        pytest.param("setpriv --bounding-set=-all", id="may-not-read-its-peers"),
    ],
)
def test_ranks_that_share_a_processor_get_long_messages_right(carriers, programs, confined):
    core = min(os.sched_getaffinity(0))
    script = f'[ $RANK != 1 ] || set -- {confined} "$@"; exec taskset -c {core} "$@"'
    if run_job(1, "sh", "-c", f"{confined} true")[0].code != 0:
        pytest.skip("a rank cannot be confined like that here")
    for outcome in run_job(2, "sh", "-c", script, "sh", carriers, "remap"):
        assert outcome.text == "shm|the ranks share a host\n"
    assert_right(run_job(3, "sh", "-c", script, "sh", programs / "collectives"))


def test_a_repeated_send_within_its_credit_does_not_wait_on_a_shared_processor(carriers):
    core = min(os.sched_getaffinity(0))
    for outcome in run_job(2, "taskset", "-c", core, carriers, "send-ahead"):
        assert (outcome.code, outcome.text) == (0, "")


def test_a_site_must_agree_on_its_transport(carriers):
    with Job(2, carriers) as job:
        job.start(0)
        job.start(1, COPPICE_TRANSPORT="tcp")
        for rank in range(2):
            assert_error(job.outcome(rank), INVALID_ENVIRONMENT, "COPPICE_TRANSPORT=tcp: rank 1")


@pytest.mark.parametrize("interface", ["lo", "127.0.0.0/8"])
def test_an_interface_is_chosen_by_name_or_subnet(programs, interface):
    env = {"COPPICE_INTERFACE": interface, "COPPICE_TRANSPORT": "tcp"}
    assert_right(run_job(3, programs / "collectives", 1, **env))


@pytest.mark.parametrize("interface", ["missing0", "127.0.0.0/33", "0.0.0.0/32"])
def test_an_interface_that_is_not_there_is_named(carriers, interface):
    [outcome] = run_job(1, carriers, COPPICE_INTERFACE=interface)
    assert_error(outcome, INVALID_ENVIRONMENT, "COPPICE_INTERFACE", interface)

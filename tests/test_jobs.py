"""Real processes on loopback: results, start-up, endings, failures and resources."""

import contextlib
import ipaddress
import os
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest
from jobs import Job, MissedWindowError, clean_environment, run_job, short_timeout, until_in_time

INVALID_ENVIRONMENT, INVALID_NETWORK, UNSUPPORTED, SYSTEM = 2, 3, 5, 6
PEER_FAILED, TIMED_OUT, MISMATCH, PROTOCOL = 7, 8, 9, 10

UNEVEN = """
routing = "direct"
[[place]]
name = "a/left"
ranks = "0,5"
[[place]]
name = "a"
ranks = "3"
uplink = "80 Mbit/s"
[[place]]
name = "b"
ranks = "1,4"
[[place]]
name = "c"
ranks = "2,6"
[[link]]
from = "a"
to = "b"
latency = "30 ms"
bandwidth = "1 Gbit/s"
[[link]]
from = "b"
to = "c"
latency = "2 ms"
bandwidth = "20 Mbit/s"
"""


@pytest.fixture
def collectives(build_dir):
    return build_dir / "tests/programs/collectives"


@pytest.fixture
def uneven(tmp_path):
    path = tmp_path / "uneven.toml"
    path.write_text(UNEVEN)
    return str(path)


def assert_right(outcomes):
    assert [each.text for each in outcomes] == [
        f"rank {r} is right\n" for r in range(len(outcomes))
    ]
    assert {each.code for each in outcomes} == {0}


def assert_error(outcome, code, *words):
    assert outcome.code == 3, outcome.text
    assert f"error {code} " in outcome.text
    for word in words:
        assert word in outcome.text


def listeners_of(pid):
    """The addresses and ports on which a process listens."""
    inodes = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it has just been closed
            inodes.add(os.readlink(descriptor))
    found = set()
    for table in Path("/proc/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in inodes:
                address, port = fields[1].split(":")
                words = [int(address[at : at + 8], 16) for at in range(0, len(address), 8)]
                packed = struct.pack(f"={len(words)}I", *words)
                found.add((str(ipaddress.ip_address(packed)), int(port, 16)))
    return found


def connect_when_open(port):
    for _ in range(600):
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            time.sleep(0.05)
    raise TimeoutError


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_every_call_is_right(collectives, size):
    assert_right(run_job(size, collectives))


def test_every_call_is_right_on_described_networks(collectives, source_dir, uneven):
    assert_right(run_job(7, collectives, COPPICE_NETWORK=uneven))
    das4 = str(source_dir / "examples/networks/das4.toml")
    assert_right(run_job(16, collectives, 1001, COPPICE_NETWORK=das4))


@pytest.mark.parametrize(
    "name", ["binomial", "lp-grow", "plogp", "packed", "ring", "link-scheduling"]
)
def test_a_variable_forces_an_algorithm(collectives, uneven, name):
    env = {"COPPICE_NETWORK": uneven, "COPPICE_ALGORITHM": name, "COPPICE_SEGMENT": "1000"}
    assert_right(run_job(7, collectives, 1001, **env))


def test_places_come_from_a_variable(collectives):
    with Job(5, collectives) as job:
        for rank, place in enumerate(["x/1", "y", "x/2", "y", "x/1"]):
            job.start(rank, COPPICE_PLACE=place)
        assert_right([job.outcome(rank) for rank in range(5)])


def test_a_program_alone_is_a_job_of_one(collectives):
    done = subprocess.run([collectives], env=clean_environment(), capture_output=True, check=True)
    assert done.stdout == b"rank 0 is right\n"


def test_ranks_start_in_any_order(scenario):
    with Job(3, scenario, "stay", MASTER_ADDR="localhost") as job:
        for rank in (2, 0, 1):
            job.start(rank)
            time.sleep(0.3)
        assert [job.outcome(rank).number("sum") for rank in range(3)] == [3, 3, 3]


def test_ipv6(collectives):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    assert_right(run_job(3, collectives, 1001, MASTER_ADDR="::1"))


def test_our_own_variables_win(scenario):
    with Job(2, scenario, "stay", WORLD_SIZE="9", COPPICE_WORLD_SIZE="2") as job:
        for rank in range(2):
            job.start(rank, RANK="7", COPPICE_RANK=str(rank))
        assert [job.outcome(rank).number("sum") for rank in range(2)] == [2, 2]


def test_a_process_joins_one_job_after_another(scenario):
    assert [each.number("sum") for each in run_job(3, scenario, "again", 20)] == [3, 3, 3]


def test_each_rank_has_one_listener_on_loopback_which_ignores_strangers(build_dir, tmp_path):
    strangers = [b"GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n", b"", b"coppice\n"]
    # A rank of an earlier job, which opens a pipe or tells of a failure.
    strangers += [
        struct.pack("=8sHH4BQiI", b"coppice\n", 0x0102, version, purpose, 0, 1, 0, 12345, 1, 0)
        for version in (2, 3)
        for purpose in (4, 7)
    ]
    stop = tmp_path / "stop"
    with Job(3, build_dir / "tests/secure/steady", "exchange", 8, stop) as job:
        job.start(0)
        visitors = [connect_when_open(job.port) for _ in strangers]
        for visitor, words in zip(visitors, strangers, strict=True):
            visitor.sendall(words)
        job.start(1)
        job.start(2)
        for rank in range(3):
            assert f"ready {rank}\n" in job.ranks[rank].stdout
        for rank in range(3):
            # The root also keeps the port of the rendezvous for a few seconds.
            [(address, port)] = [
                at for at in listeners_of(job.ranks[rank].pid) if at[1] != job.port
            ]
            assert address == "127.0.0.1"
            for words in strangers:
                visitors.append(connect_when_open(port))
                visitors[-1].sendall(words)
            # Once it has hung up on the last, it has seen the others.
            with connect_when_open(port) as last, contextlib.suppress(ConnectionResetError):
                last.settimeout(60)
                last.sendall(strangers[0])
                while last.recv(4096):
                    pass
        stop.touch()
        outcomes = [job.outcome(rank) for rank in range(3)]
        assert [each.code for each in outcomes] == [0, 0, 0], outcomes
        for visitor in visitors:
            visitor.close()


def test_another_protocol_version_is_refused_by_name(scenario):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        with Job(2, scenario, MASTER_PORT=str(server.getsockname()[1])) as job:
            job.start(1)
            with server.accept()[0] as connection:
                connection.sendall(struct.pack("=8sHH20x", b"coppice\n", 0x0102, 99))
                assert_error(job.outcome(1), PROTOCOL, "rank 0", "version 99")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RANK", "one"),
        ("RANK", "2"),
        ("RANK", "-1"),
        ("WORLD_SIZE", "0"),
        ("WORLD_SIZE", "2x"),
        ("MASTER_PORT", "65536"),
        ("MASTER_PORT", ""),
        ("MASTER_ADDR", ""),
        ("COPPICE_TIMEOUT", "30"),
        ("COPPICE_TRANSPORT", "pigeon"),
        ("COPPICE_ALGORITHM", "fastest"),
        ("COPPICE_SEGMENT", "0"),
        ("COPPICE_PACING", "maybe"),
    ],
)
def test_a_malformed_variable_is_named(scenario, name, value):
    with Job(2, scenario) as job:
        job.start(0, **{name: value})
        assert_error(job.outcome(0), INVALID_ENVIRONMENT, name, value)


def test_a_port_in_use_is_named(scenario):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        with Job(2, scenario, MASTER_PORT=port) as job:
            job.start(0)
            assert_error(job.outcome(0), SYSTEM, port, "in use")


def test_a_mistake_in_the_file_reaches_every_rank_with_its_line(scenario, tmp_path):
    path = tmp_path / "typo.toml"
    path.write_text('[[place]]\nname = "a"\nranks = "0-2"\nuplnk = "1 Mbit/s"\n')
    for outcome in run_job(3, scenario, COPPICE_NETWORK=str(path)):
        assert_error(outcome, INVALID_NETWORK, "typo.toml", "line 4", "uplnk")


def test_ranks_that_disagree_on_the_size_are_told(scenario):
    with Job(2, scenario) as job:
        job.start(0)
        job.start(1, WORLD_SIZE="3")
        for rank in range(2):
            assert_error(job.outcome(rank), INVALID_ENVIRONMENT, "rank 1", "WORLD_SIZE 3")


@until_in_time
def test_ranks_that_never_come_are_listed(scenario):
    with Job(4, scenario) as job:
        job.start(2)
        job.start(0, COPPICE_TIMEOUT="2s")
        first = job.outcome(0)
        if "rank 2" in first.text:
            raise MissedWindowError(first.text)
        for outcome in (first, job.outcome(2)):
            assert_error(outcome, TIMED_OUT, "rank 1, rank 3")
    with Job(2, scenario, COPPICE_TIMEOUT="300ms") as job:
        job.start(1)
        assert_error(job.outcome(1), TIMED_OUT, "rank 0", "refused")


def test_wrong_arguments_are_named_and_do_no_harm(scenario):
    outcome = run_job(2, scenario, "misuse")[1]
    assert outcome.text.splitlines() == [
        "1 broadcast at rank 1: root 2 is out of range for a job of 2 ranks",
        "1 allreduce at rank 1: the output has the wrong size, 5 elements, and needs 3",
        "1 allgather at rank 1: the output has the wrong size, 5 elements, and needs 6"
        " (3 for each of 2 ranks)",
        "1 alltoall at rank 1: the input has 3 elements, which is no multiple of the 2 ranks",
        "1 allreduce at rank 1: the input and the output overlap",
        "1 send at rank 1: peer -1 is out of range for a job of 2 ranks",
        "1 multicast at rank 1: member -4 is out of range for a job of 2 ranks",
        "ready 1",
        "sum 2",
        "11 barrier: the communicator is closed",
    ]


@pytest.mark.parametrize("size", [8, 200_000, 20_000_000])
def test_a_root_that_leaves_at_once_loses_nothing(scenario, size):
    assert [each.text for each in run_job(4, scenario, "root-leaves", size)] == ["right 1\n"] * 4


@pytest.mark.parametrize("victim", [0, 3])
@pytest.mark.parametrize(
    ("how", "code", "timeout"), [("kill", PEER_FAILED, "none"), ("freeze", TIMED_OUT, "3s")]
)
def test_every_survivor_names_a_lost_rank(scenario, victim, how, code, timeout):
    with Job(6, scenario, how, victim, **short_timeout(timeout)) as job:
        job.start_all()
        for rank in set(range(6)) - {victim}:
            words = f"about {victim}: allreduce: rank {victim} (host {socket.gethostname()})"
            assert_error(job.outcome(rank), code, words)


def test_calls_that_differ_are_shown(scenario):
    for outcome in run_job(4, scenario, "disagree", 2):
        assert_error(outcome, MISMATCH, "allreduce of 1")


def test_a_deadline_ends_the_job(scenario):
    for outcome in run_job(3, scenario, "deadline", 2):
        assert_error(outcome, TIMED_OUT, "deadline")


def test_an_operator_may_throw(scenario):
    texts = [each.text for each in run_job(3, scenario, "throw")]
    assert any("from the operator" in text for text in texts)
    assert all("from the operator" in text or "threw an exception" in text for text in texts)


@pytest.mark.parametrize("count", [1, 60_000])
def test_a_repeated_call_allocates_nothing(scenario, uneven, count):
    for size, env in [(4, {}), (7, {"COPPICE_NETWORK": uneven})]:
        for outcome in run_job(size, scenario, "allocations", count, **env):
            assert outcome.number("before") > 0
            assert outcome.number("allocations") == 0


def test_a_gibibyte_needs_little_memory_beyond_its_buffer(scenario, uneven):
    if b"__asan_init" in scenario.read_bytes():
        pytest.skip("a sanitizer's own memory would be counted")
    for size, env in [(2, {}), (4, {"COPPICE_NETWORK": uneven})]:
        for outcome in run_job(size, scenario, "memory", 1024, **env):
            assert outcome.number("right") == 1
            assert outcome.number("beyond_mib") < 64

"""Start-up when ranks fail or linger, and on hosts whose networks are untidy."""

import os
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest
from gateway_sites import wait_for
from hosts import Hosts, assert_whole_job, obstacle, outcome_of
from jobs import Job, clean_environment, run_job, until_in_time
from test_jobs import INVALID_ENVIRONMENT, PEER_FAILED, SYSTEM, TIMED_OUT, assert_error

each_way = pytest.mark.parametrize("way", ["address", "file"])


@pytest.fixture
def attend(build_dir):
    return build_dir / "tests/start/attend"


@pytest.fixture
def meeting(way, tmp_path):
    """The variables that make a job on loopback meet in that way."""
    if way == "address":
        return {}
    return {"COPPICE_MEETING_FILE": str(tmp_path / "meeting"), "COPPICE_INTERFACE": "lo"}


def wait_until_joined(job, *ranks):
    """Until rank 0 has welcomed them, which is the first to come after the TLS handshake."""
    deadline = time.monotonic() + 60
    while True:
        command = ["ss", "-tinpOH", "state", "established", "dst", "127.0.0.1"]
        table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        heard = [line for line in table.splitlines() if re.search("data_segs_in:[2-9]", line)]
        if all(any(f"pid={job.ranks[rank].pid}," in line for line in heard) for rank in ranks):
            return
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_and_wait(job, *ranks):
    if not shutil.which("ss"):
        pytest.skip("iproute2 is not installed")
    for rank in (0, *ranks):
        job.start(rank)
    wait_until_joined(job, *ranks)


def texts(job, ranks):
    return "".join(job.outcome(rank).text for rank in ranks)


@each_way
@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_that_is_killed_in_start_up_is_named_at_once(attend, meeting, victim):
    with Job(4, attend, COPPICE_TIMEOUT="none", **meeting) as job:
        start_and_wait(job, 1, 2)
        job.ranks[victim].kill()
        for rank in {0, 1, 2} - {victim}:
            words = [f"about {victim}: connect: rank {victim} (", "went away"]
            assert_error(job.outcome(rank), PEER_FAILED, *words)


class Relay:
    """Passes a rank's next connection on to rank 0, up to rank 0's welcome."""

    def __init__(self, door, job):
        self.near, _ = door.accept()
        self.far = socket.create_connection(("127.0.0.1", job.port))
        self.far.sendall(self.near.recv(65536))
        self.near.sendall(self.far.recv(65536))

    def pass_reply(self):
        """The welcome may have brought it along."""
        if select.select([self.far], [], [], 60)[0]:
            self.near.sendall(self.far.recv(65536))


def is_all_read(end):
    """Whether both ends of a connection on this host have nothing queued."""
    ports = {f"{address[1]:04X}" for address in (end.getsockname(), end.getpeername())}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queues = [row[4] for row in rows if {row[1][-4:], row[2][-4:]} == ports and row[3] == "01"]
    return queues == ["00000000:00000000"] * 2


def reset(end):
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()


@pytest.fixture
def relayed(attend):
    """A job of three in which rank 1 has joined through a relay, and rank 2 has not started."""
    with (
        Job(3, attend, COPPICE_KEY="none", COPPICE_TIMEOUT="20s") as job,
        socket.create_server(("127.0.0.1", 0)) as door,
    ):
        door.settimeout(20)
        start_and_wait_for_port(job)
        job.start(1, MASTER_PORT=str(door.getsockname()[1]))
        first = Relay(door, job)
        # A rank that waits 250 ms for its welcome calls again, and then abandons that call.
        wait_for(lambda: is_all_read(first.near), "rank 1 to read its welcome")
        while select.select([door], [], [], 0)[0]:
            door.accept()[0].close()
        yield job, door, first


def start_and_wait_for_port(job):
    job.start(0)
    wait_for(lambda: is_listening(job.port), "rank 0 to listen")


def is_listening(port):
    with socket.socket() as caller:
        return caller.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("how", ["at both ends", "at one end", "with the reply"])
def test_a_rank_joins_again_after_a_reset(relayed, how):
    job, door, first = relayed
    if how == "with the reply":
        job.start(2)
        assert first.far.recv(65536)
    if how == "at both ends":
        reset(first.far)
    reset(first.near)
    second = Relay(door, job)
    if how != "with the reply":
        job.start(2)
    second.pass_reply()
    assert_whole_job(texts(job, range(3)), 3)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_death_that_shows_as_a_reset_is_named_at_once(relayed, victim):
    job, door, first = relayed
    door.close()
    job.ranks[victim].kill()
    job.ranks[victim].wait()
    reset(first.far if victim else first.near)
    assert_error(job.outcome(1 - victim), PEER_FAILED, f"rank {victim} (", "went away")


@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_that_freezes_in_start_up_is_named(attend, victim):
    with Job(4, attend, COPPICE_TIMEOUT="3s") as job:
        start_and_wait(job, 1, 2)
        job.ranks[victim].send_signal(signal.SIGSTOP)
        job.start(3)
        for rank in {0, 1, 2, 3} - {victim}:
            assert_error(job.outcome(rank), TIMED_OUT, f"about {victim}: ", f"rank {victim} (")


@each_way
def test_a_rank_0_that_never_comes_is_named_even_with_a_deadline(attend, meeting):
    with Job(3, attend, COPPICE_TIMEOUT="200ms", COPPICE_START_AFTER="100ms", **meeting) as job:
        for rank in (1, 2):
            job.start(rank)
        for rank in (1, 2):
            assert_error(job.outcome(rank), TIMED_OUT, "about 0: connect: rank 0 (")


@each_way
def test_a_job_starts_with_those_who_came_and_tells_a_latecomer(attend, meeting, tmp_path):
    with Job(5, attend, 1, "hold", COPPICE_START_AFTER="4s", **meeting) as job:
        start_and_wait(job, 2, 3, 4)
        job.ranks[3].kill()
        for now, launched in enumerate([0, 2, 4]):
            assert job.ranks[launched].stdout.readline() == f"rank {now} of 3 sum 3\n"
        job.start(1)
        assert_error(job.outcome(1), TIMED_OUT, "has started without rank 1")
        for rank in (0, 2, 4):
            job.release(rank)
        assert [job.outcome(rank).code for rank in (0, 2, 4)] == [0, 0, 0]
    assert list(tmp_path.iterdir()) == []


def test_a_deadline_does_not_delay_a_whole_job(attend):
    outcomes = run_job(3, attend, 2, COPPICE_START_AFTER="1h")
    assert_whole_job("".join(each.text for each in outcomes), 3, times=2)


@each_way
def test_a_rank_left_from_an_earlier_job_is_turned_away(attend, meeting):
    with Job(3, attend, COPPICE_JOB="today", **meeting) as job:
        start_and_wait(job, 1)
        job.start(2, COPPICE_JOB="yesterday", COPPICE_TIMEOUT="2s")
        assert_error(job.outcome(2), TIMED_OUT, "another job is meeting there")
        job.start(2)
        assert_whole_job(texts(job, range(3)), 3)


def assert_both_named(outcome, rank, *processes):
    assert outcome.code != 0
    assert f"rank {rank} arrived twice" in outcome.text
    for process in processes:
        assert f"process {process.pid} on host " in outcome.text


@each_way
@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("started", [False, True], ids=["starting", "started"])
@until_in_time
def test_a_second_claimant_ends_the_job(attend, meeting, rank, started):
    with (
        Job(2 if started else 3, attend, 1, "hold", **meeting) as job,
        Job(job.size, attend, **job.env) as other,
    ):
        if started:
            job.start_all()
            assert all(" sum 1" in each.stdout.readline() for each in job.ranks.values())
        else:
            start_and_wait(job, 1)
        other.start(rank)
        other.await_refusal(rank)
        both = job.ranks[rank], other.ranks[rank]
        assert_both_named(other.outcome(rank), rank, *both)
        for each in (0, 1):
            job.ranks[each].wait(60)
            assert_both_named(job.outcome(each), rank, *both)


def test_a_rank_of_the_next_job_may_come_while_rank_0_is_still_in_this_one(attend):
    with Job(2, attend, 1, "hold") as job, Job(2, attend, **job.env) as following:
        job.start_all()
        job.release(1)
        assert job.outcome(1).code == 0
        following.start(1, COPPICE_TIMEOUT="2s")
        assert_error(following.outcome(1), TIMED_OUT, "another job is meeting there")
        job.release(0)
        assert job.outcome(0).code == 0


def test_a_running_job_soon_gives_its_port_to_the_next(attend):
    with Job(2, attend, 1, "hold") as job:
        job.start_all()
        assert " sum 1" in job.ranks[0].stdout.readline()
        outcomes = run_job(2, attend, **job.env, COPPICE_JOB="next")
        assert_whole_job("".join(each.text for each in outcomes), 2)
        for rank in (0, 1):
            job.release(rank)
        assert [job.outcome(rank).code for rank in (0, 1)] == [0, 0]


@pytest.mark.parametrize("claimed", [False, True])
@until_in_time
def test_one_poll_after_the_window_frees_the_port_and_hears_earlier_claims(attend, claimed):
    with Job(2, attend, 1, "compute") as job, Job(2, attend, **job.env) as other:
        job.start_all()
        root = job.ranks[0]
        assert " sum 1" in root.stdout.readline()
        if claimed:
            other.start(1)
        time.sleep(3.1)
        job.release(0)
        assert root.stdout.readline()
        assert not is_listening(job.port)
        if claimed:
            other.await_refusal(1, lambda: job.release(0))
            wait_for(lambda: job.release(0) or " sum " not in root.stdout.readline(), "the end")
            assert "rank 1 arrived twice" in other.outcome(1).text


@each_way
def test_processes_stay_in_one_job_while_they_join_the_next(attend, meeting):
    outcomes = run_job(3, attend, 4, "overlap", **meeting)
    assert_whole_job("".join(each.text for each in outcomes), 3, times=4)


@each_way
def test_a_hundred_restarts_in_one_place(attend, meeting):
    with Job(2, attend, **meeting) as job:
        for restart in range(100):
            job.start_all()
            if restart % 10 == 5:
                time.sleep(restart / 5000)
                job.kill_all()
            else:
                assert_whole_job(texts(job, range(2)), 2)


def test_a_first_call_that_needs_more_than_the_first_credit_ends(attend):
    """Whether a heartbeat is written before that credit is a matter of timing."""
    for _ in range(30):
        with Job(2, attend, 1, "compute") as job:
            job.start_all()
            for each in job.ranks.values():
                assert select.select([each.stdout], [], [], 20)[0]
                assert " sum 1" in each.stdout.readline()


def test_a_port_range_that_is_used_up_is_named(attend):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        with Job(2, attend) as job:
            job.start(0, COPPICE_PORTS=port)
            job.start(1)
            for rank in range(2):
                assert_error(job.outcome(rank), SYSTEM, "COPPICE_PORTS", port)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"OMPI_COMM_WORLD_RANK": "1", "PMI_SIZE": "2"}, "OMPI_COMM_WORLD_SIZE must be set"),
        ({"RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, "WORLD_SIZE must be set"),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, "neither PMIx nor PMI_FD, so MASTER_ADDR"),
        ({"PMI_RANK": "1", "PMI_SIZE": "2", "PMI_FD": "1"}, "no open socket"),
        ({"PMI_PORT": "localhost:1", "PMI_ID": "0"}, "-pmi-port"),
        ({"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}, "SLURM_PROCID must be set"),
    ],
)
def test_half_a_launcher_is_named(attend, env, words):
    done = subprocess.run([attend], env=clean_environment() | env, capture_output=True, text=True)
    assert done.stdout.startswith(f"error {INVALID_ENVIRONMENT} ")
    assert words in done.stdout


@pytest.mark.parametrize(("answer", "code"), [(None, TIMED_OUT), (b"", SYSTEM), (b"what\n", 10)])
def test_a_launcher_that_fails_is_named(attend, answer, code):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if answer is not None:
            ours.sendall(answer)
            ours.shutdown(socket.SHUT_WR)
        env = {"PMI_RANK": "1", "PMI_SIZE": "2", "PMI_FD": str(theirs.fileno())}
        env |= clean_environment() | {"COPPICE_TIMEOUT": "200ms" if answer is None else "60s"}
        done = subprocess.run(
            [attend], env=env, pass_fds=[theirs.fileno()], capture_output=True, text=True
        )
    assert done.stdout.startswith(f"error {code} ")
    assert "launcher" in done.stdout


@pytest.fixture
def hosts(tmp_path):
    if obstacle():
        pytest.skip(obstacle())
    with Hosts(3, tmp_path) as made:
        yield made


def test_a_second_rank_0_on_another_host_ends_the_job(hosts, attend):
    hosts.wire_plainly()
    env = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "node0", "MASTER_PORT": "29500"}
    both = [hosts.start(host, attend, **env) for host in (1, 0)]
    for outcome in map(outcome_of, both):
        assert_both_named(outcome, 0, *both)
        assert "host node0" in outcome.text and "host node1" in outcome.text


def run_on(hosts, attend, way, address, **env):
    """Two ranks on each host, of which every pair talks."""
    env |= {"WORLD_SIZE": "6", "COPPICE_TIMEOUT": "30s", "COPPICE_TRANSPORT": "tcp"}
    if way == "file":
        env["COPPICE_MEETING_FILE"] = "meeting"
    else:
        env |= {"MASTER_ADDR": address, "MASTER_PORT": "29500"}
    ranks = [hosts.start(rank % 3, attend, 2, RANK=str(rank), **env) for rank in range(6)]
    assert_whole_job("".join(outcome_of(rank).text for rank in ranks), 6, times=2)


def lone_device(name, address):
    return (
        f"ip link add name {name} up type veth peer name {name}-end; ip link set {name}-end up;"
        f"ip address add {address} dev {name}"
    )


@each_way
def test_a_hostname_that_is_loopback_on_its_own_host(hosts, attend, way):
    hosts.wire_plainly()
    run_on(hosts, attend, way, "node0")


@each_way
def test_a_container_bridge_with_one_address_on_every_host(hosts, attend, way):
    for host in range(3):
        hosts.shell(host, lone_device("docker0", "172.17.0.1/16"))
        hosts.name(host, "172.17.0.1 node0\n10.0.0.1 node0")
    hosts.wire("eth0", {host: f"10.0.0.{host + 1}/24" for host in range(3)})
    run_on(hosts, attend, way, "node0")


@each_way
def test_several_interfaces_of_which_the_first_lead_nowhere(hosts, attend, way):
    for host in range(3):
        hosts.shell(host, lone_device("private", f"192.168.0.{host + 1}/24"))
    hosts.wire("eth0", {host: f"10.0.0.{host + 1}/24" for host in range(3)})
    run_on(hosts, attend, way, "10.0.0.1")


@each_way
@pytest.mark.parametrize("choice", ["fast", "10.1.0.0/16"])
def test_a_chosen_interface_carries_the_job(hosts, attend, way, choice):
    hosts.wire("slow", {0: "10.0.0.1/24", 1: "10.0.0.2/24"})
    hosts.wire("other", {0: "10.2.0.1/24", 2: "10.2.0.3/24"})
    hosts.wire("fast", {host: f"10.1.0.{host + 1}/24" for host in range(3)})
    for host, address in enumerate(["10.0.0.1", "10.0.0.1", "10.2.0.1"]):
        hosts.name(host, f"{address} node0")
    run_on(hosts, attend, way, "node0", COPPICE_INTERFACE=choice)


@each_way
@pytest.mark.parametrize("with_ipv4", [(), (0, 1, 2), (0, 1)], ids=["none", "all", "some"])
def test_ipv6_beside_ipv4_or_alone(hosts, attend, way, with_ipv4):
    if not Path("/proc/sys/net/ipv6").exists():
        pytest.skip("the kernel has no IPv6")
    own = {host: f"fd00::{host + 1}/64" for host in range(3)}
    for host in with_ipv4:
        own[host] += f" 10.0.0.{host + 1}/24"
    hosts.wire("eth0", own)
    for host in range(3):
        hosts.name(host, "fd00::1 node0" + ("\n10.0.0.1 node0" if with_ipv4 else ""))
    run_on(hosts, attend, way, "node0")


@each_way
def test_a_firewall_that_allows_only_some_ports(hosts, attend, way):
    nft = shutil.which("nft", path=f"{os.environ['PATH']}:/usr/sbin")
    if not nft:
        pytest.skip("nftables is not installed")
    hosts.wire_plainly()
    rules = (
        "add table inet wall; add chain inet wall door { type filter hook input priority 0; };"
        "add rule inet wall door iifname eth0 tcp flags == syn tcp dport != 29500-29503 drop"
    )
    for host in range(3):
        hosts.shell(host, f"{nft} '{rules}'")
    run_on(hosts, attend, way, "node0", COPPICE_PORTS="29500-29503")

"""Processes that join a running job, with examples/replace_worker as the program."""

import contextlib
import signal
import socket
from pathlib import Path

import pytest
from gateway_sites import KEY, Sites, wait_for
from hosts import Hosts, obstacle
from jobs import Job

JOINS = {"COPPICE_JOIN": "on", "RANK": "", "WORLD_SIZE": ""}


@pytest.fixture
def worker(build_dir):
    return build_dir / "examples/replace_worker"


def await_team(job, process, *team):
    """Returns the step at which that process has come to work with those job ranks."""
    seen = []
    for line in job.ranks[process].stdout:
        seen.append(line)
        if line.startswith("step") and line.split()[4:] == [str(rank) for rank in team]:
            return int(line.split()[1])
    pytest.fail(f"process {process} has ended: {seen}")


def kill(job, process):
    job.ranks[process].kill()
    job.outcome(process)


def finish(job):
    """All must end with one state. Returns what each has said last."""
    job.ranks[min(job.ranks)].terminate()
    outcomes = [job.outcome(process) for process in list(job.ranks)]
    assert [outcome.code for outcome in outcomes] == [0] * len(outcomes), outcomes
    [last] = {outcome.text.splitlines()[-1] for outcome in outcomes}
    assert last.startswith("total")
    return [outcome.text for outcome in outcomes]


def refusal_of(job, **env):
    job.start(99, **JOINS, **env)
    outcome = job.outcome(99)
    assert outcome.code == 1, outcome
    return outcome.text


def replace_all(job, **env):
    """Kills each worker in turn, rank 0 first. Its replacement must be handed the state."""
    job.start_all()
    team = list(range(job.size))
    step = max(await_team(job, rank, *team) for rank in team)
    for fresh in range(job.size, 2 * job.size):
        kill(job, team.pop(0))
        await_team(job, team[-1], *team)
        job.start(fresh, **JOINS, **env)
        team.append(fresh)
        before, step = step, await_team(job, fresh, *team)
        assert step > before
    finish(job)


@pytest.mark.parametrize("meeting", ["address", "file"])
def test_every_worker_is_replaced(worker, tmp_path, meeting):
    file = tmp_path / "meeting"
    by_file = {"COPPICE_MEETING_FILE": str(file), "COPPICE_INTERFACE": "lo"}
    with Job(3, worker, **(by_file if meeting == "file" else {})) as job:
        replace_all(job)
    assert not file.exists()


def test_a_job_grows_on_each_transport(worker, forced):
    with Job(2, worker, **forced) as job:
        job.start_all()
        job.start(2, **JOINS)
        await_team(job, 2, 0, 1, 2)
        finish(job)


def test_joiners_may_wait_before_a_job_of_one_rank_exists(worker):
    with Job(1, worker) as job:
        job.start(1, **JOINS, MASTER_ADDR="127.0.0.2,127.0.0.1")
        job.start(0)
        await_team(job, 1, 0, 1)
        finish(job)


def test_a_list_of_hosts_finds_the_job_once_its_first_host_is_gone(worker, tmp_path):
    if obstacle():
        pytest.skip(obstacle())
    env = {"MASTER_ADDR": "node0", "COPPICE_TRANSPORT": "tcp"}
    with Hosts(3, tmp_path) as hosts, Job(3, worker, **env) as job:
        hosts.wire_plainly()

        def start(process, host, **more):
            job.command = [*hosts.prefix(host), worker]
            job.start(process, **more)

        for rank, host in enumerate([0, 1, 0]):
            start(rank, host)
        start(3, 2, **JOINS)
        await_team(job, 3, 0, 1, 2, 3)
        start(4, 0, **JOINS)
        await_team(job, 4, 0, 1, 2, 3, 4)
        for process in (0, 2, 4):
            kill(job, process)
        await_team(job, 3, 1, 3)
        start(5, 1, **JOINS, MASTER_ADDR="node0,node1,node2")
        await_team(job, 5, 1, 3, 5)
        start(6, 2, **JOINS, MASTER_ADDR="node0,node1,node2")
        await_team(job, 6, 1, 3, 5, 6)
        finish(job)


def test_joiners_that_do_not_fit_are_refused_and_the_job_goes_on(worker, tmp_path):
    network = tmp_path / "sites.toml"
    network.write_text('version = 1\n[[place]]\nname = "a"\nranks = "0-7"\n')
    with Job(2, worker, COPPICE_NETWORK=str(network), COPPICE_KEY=KEY) as job:
        job.start_all()
        assert "has another key" in refusal_of(job, COPPICE_KEY="another key")
        assert "no place lists the host" in refusal_of(job)
        assert 'unknown place "b"' in refusal_of(job, COPPICE_PLACE="b")
        assert "differs from rank 0" in refusal_of(job, COPPICE_PLACE="a", COPPICE_TRANSPORT="tcp")
        assert "did not let this process in" in refusal_of(
            job, COPPICE_JOB="another", COPPICE_TIMEOUT="200ms"
        )
        with network.open("a") as file:
            file.write('[[place]]\nname = "b"\n')
        job.start(2, **JOINS, COPPICE_PLACE="b")
        await_team(job, 2, 0, 1, 2)
        assert not any("grow:" in text for text in finish(job))


def unread_at(port):
    """Whether a caller's bytes are waiting at that port."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return any(
        row[1].endswith(f":{port:04X}") and row[3] == "01" and not row[4].endswith(":00000000")
        for row in rows
    )


def is_stopped(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: is_stopped(process), "a process to stop")
    yield
    process.send_signal(signal.SIGCONT)


def start_with_open_door(job):
    job.start_all()
    job.start(2, **JOINS)
    await_team(job, 2, 0, 1, 2)


def test_a_joiner_that_dies_while_it_waits_does_no_harm(worker):
    with Job(2, worker, COPPICE_KEY="none") as job:
        start_with_open_door(job)
        with stopped(job.ranks[0]):
            job.start(9, **JOINS)
            wait_for(lambda: unread_at(job.port), "the joiner's request")
            kill(job, 9)
        with socket.create_connection(("127.0.0.1", job.port)):  # and nor does a silent caller
            job.start(3, **JOINS)
            await_team(job, 3, 0, 1, 2, 3)
        assert not any("grow:" in text for text in finish(job))


def listeners_of(process):
    own = set()
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            own.add(str(link.readlink()))
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {row[9] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}


@pytest.mark.parametrize("victim", [9, 1, 0], ids=["joiner", "member", "holder"])
def test_a_death_during_grow(worker, victim):
    """A joiner that has asked and then frozen holds the members in the middle of grow()."""
    with Job(2, worker, COPPICE_KEY="none") as job:
        start_with_open_door(job)
        with stopped(job.ranks[0]):
            job.start(9, **JOINS)
            wait_for(lambda: unread_at(job.port), "the joiner's request")
            job.ranks[9].send_signal(signal.SIGSTOP)
            wait_for(lambda: is_stopped(job.ranks[9]), "the joiner to stop")
        wait_for(lambda: len(listeners_of(job.ranks[2])) > 1, "the members to start a new job")
        team = [rank for rank in range(3) if rank != victim]
        for process in dict.fromkeys([victim, 9]):
            kill(job, process)
        job.start(3, **JOINS)
        await_team(job, 3, *team, 3)
        members = finish(job)[:-1]
        assert [f"grow: rank {victim} " in text for text in members] == [victim != 9] * len(team)


def through(net, worker):
    env = {"COPPICE_KEY": KEY, "COPPICE_NETWORK": str(net.network), "COPPICE_JOB": "workers"}
    return Job(net.size, worker, **env, MASTER_ADDR="", MASTER_PORT="")


def test_every_worker_is_replaced_through_gateways(worker, build_dir, tmp_path):
    with Sites(build_dir, tmp_path, a="outbound", b="open", c="bare") as net:
        net.start()
        with through(net, worker) as job:
            replace_all(job, COPPICE_PLACE="a")


def test_a_joiner_with_another_key_of_the_team_is_refused(worker, build_dir, tmp_path):
    next_key = "the key that the next jobs use"
    with Sites(build_dir, tmp_path, a="open", b="bare") as net:
        net.give_keys("a", team=[KEY, next_key])
        net.start()
        with through(net, worker) as job:
            job.start_all()
            await_team(job, 1, 0, 1)
            assert "has another key" in refusal_of(job, COPPICE_PLACE="a", COPPICE_KEY=next_key)
            job.start(2, **JOINS, COPPICE_PLACE="a")
            await_team(job, 2, 0, 1, 2)
            finish(job)


def test_a_new_site_joins_through_gateways(worker, build_dir, tmp_path):
    with Sites(build_dir, tmp_path, a="open", b="outbound", c="outbound") as net:
        net.start()
        whole = net.network.read_text()
        net.network.write_text(whole[: whole.index('[[place]]\nname = "c"')])
        net.size = 2
        with through(net, worker) as job:
            job.start_all()
            await_team(job, 1, 0, 1)
            assert "key" in refusal_of(job, COPPICE_PLACE="b", COPPICE_KEY="another key")
            net.network.write_text(whole)
            job.start(2, **JOINS, COPPICE_PLACE="c")
            await_team(job, 2, 0, 1, 2)
            finish(job)
        assert net.status("c")["bytes_forwarded"] > 0

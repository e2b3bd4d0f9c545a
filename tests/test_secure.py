"""Real processes on loopback: keys, strangers at a listener, signals, children and limits."""

import contextlib
import os
import select
import shutil
import socket
import ssl
import struct
import subprocess
import time
from pathlib import Path

import pytest
from jobs import Job, clean_environment, run_job

INVALID_ENVIRONMENT, UNSUPPORTED, SYSTEM, TIMED_OUT, PROTOCOL = 2, 5, 6, 8, 10
KEY = "hush-hush-hush"
TCP = {"COPPICE_TRANSPORT": "tcp"}
KEYLESS = {**TCP, "COPPICE_KEY": "none"}
ENCRYPTED = {**TCP, "COPPICE_KEY": KEY, "COPPICE_ENCRYPT": "all"}
either = pytest.mark.parametrize("env", [KEYLESS, ENCRYPTED], ids=["plain", "encrypted"])

SITES = """
place = [{ name = "a", ranks = "0-1" }, { name = "b", ranks = 2 }, { name = "c", ranks = 3 }]
link = [{ from = "a", to = "b", latency = "30 ms", bandwidth = "1 Gbit/s" }]
"""


@pytest.fixture
def steady(build_dir):
    return build_dir / "tests/secure/steady"


def assert_fine(outcomes):
    assert [outcome.text for outcome in outcomes if outcome.code != 0] == []


def assert_error(outcome, code, *words):
    assert f"error {code} " in outcome.text
    assert KEY not in outcome.text
    for word in words:
        assert word in outcome.text


def greeting(purpose, *, order="=", version=5, length=0):
    fields = (b"coppice\n", 0x0102, version, purpose, 0, 0, 0, 12345, 1, length)
    return struct.pack(order + "8sHHBBBBQiI", *fields)


def client_hello():
    written = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with contextlib.suppress(ssl.SSLWantReadError):
        client.wrap_bio(ssl.MemoryBIO(), written, server_hostname="localhost").do_handshake()
    return written.read()


JOIN, PIPE, NOTICE = 1, 4, 7
STRANGERS = [
    b"",
    b"GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n",
    greeting(PIPE)[:20],
    greeting(PIPE),  # from an earlier job, as are the next
    greeting(NOTICE, length=12) + struct.pack("=ii4s", 7, 1, b"gone"),
    greeting(JOIN, length=100) + bytes(50),
    greeting(JOIN, length=2**32 - 1),
    greeting(JOIN, version=1),
    client_hello(),
    client_hello()[:60],
]


def sockets_of(pid):
    links = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.add(os.readlink(path))
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [row for row in rows if f"socket:[{row[9]}]" in links]


def await_ready(job):
    """Returns the port on which each rank listens. Not the meeting's, which soon closes."""
    for rank, process in job.ranks.items():
        assert process.stdout.readline() == f"ready {rank}\n"
    listeners = ([row for row in sockets_of(p.pid) if row[3] == "0A"] for p in job.ranks.values())
    ports = ([int(row[1].split(":")[1], 16) for row in rows] for rows in listeners)
    return [next(port for port in own if port != job.port) for own in ports]


def call(stack, port, text=b""):
    for _ in range(3000):
        with contextlib.suppress(ConnectionRefusedError):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
            connection.sendall(text)
            return connection
        time.sleep(0.01)
    raise AssertionError("nobody listens")


def finish(job, stop=None):
    if stop:
        stop.touch()
    assert_fine([job.outcome(rank) for rank in range(job.size)])


@pytest.mark.parametrize("encrypt", ["between-sites", "all"])
def test_every_call_is_right_with_a_key(build_dir, steady, tmp_path, encrypt):
    (tmp_path / "sites.toml").write_text(SITES)
    env = {**ENCRYPTED, "COPPICE_ENCRYPT": encrypt, "COPPICE_NETWORK": str(tmp_path / "sites.toml")}
    assert_fine(run_job(4, build_dir / "tests/programs/collectives", 20_011, **env))
    assert_fine(run_job(4, steady, "exchange", 3_000_000, 2, **env))


def test_a_key_may_come_from_a_file_and_only_one_rank_may_want_encryption(steady, tmp_path):
    (tmp_path / "key").write_text(KEY + " \r\n\n")
    (tmp_path / "key").chmod(0o440)
    with Job(3, steady, "exchange", 300_000, 2, **TCP) as job:
        job.start(0, COPPICE_KEY=KEY)
        job.start(1, COPPICE_KEY_FILE=str(tmp_path / "key"), COPPICE_ENCRYPT="all")
        job.start(2, COPPICE_KEY=KEY)
        finish(job)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"COPPICE_KEY_FILE": "/nowhere"}, "No such file"),
        ({"COPPICE_KEY_FILE": "/dev/null"}, "holds no key"),
        ({"COPPICE_KEY_FILE": "/dev/zero"}, "at most 4096 bytes"),
        ({"COPPICE_KEY_FILE": "/"}, "Is a directory"),
        ({"COPPICE_KEY_FILE": "/proc/version"}, "any user can read"),
        ({"COPPICE_KEY_FILE": "/proc/self/auxv", "COPPICE_KEY": KEY}, "different keys"),
        ({"COPPICE_ENCRYPT": "all", "COPPICE_KEY": "none"}, "needs a key"),
        ({"COPPICE_ENCRYPT": KEY, "COPPICE_KEY": KEY}, "between-sites or all"),
    ],
)
def test_a_mistake_about_the_key_is_named_but_the_key_is_not(scenario, env, cause):
    assert_error(run_job(1, scenario, **env)[0], INVALID_ENVIRONMENT, next(iter(env)), cause)


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        (KEY, KEY + "!", "has another key"),
        (KEY, "", "has another key"),
        ("", "none", "needs a key"),
        ("none", "", "has no key"),
    ],
)
def test_a_rank_with_another_key_is_told_and_the_job_goes_on(scenario, ours, theirs, cause):
    with Job(2, scenario, COPPICE_KEY=ours, COPPICE_TIMEOUT="none") as job:
        job.start(0)
        job.start(1, COPPICE_KEY=theirs)
        assert_error(job.outcome(1), INVALID_ENVIRONMENT, "rank 0", cause, "COPPICE_KEY")
        job.start(1)
        finish(job)


def test_ranks_that_start_at_once_make_one_private_key_file(scenario, tmp_path):
    assert_fine(run_job(1, scenario, HOME=str(tmp_path), COPPICE_ENCRYPT="all"))
    assert_fine(run_job(2, scenario, HOME=str(tmp_path), COPPICE_KEY="none"))
    assert list(tmp_path.iterdir()) == []
    assert_fine(run_job(8, scenario, HOME=str(tmp_path), COPPICE_ENCRYPT="all"))
    [key] = tmp_path.iterdir()
    assert (key.name, key.stat().st_mode & 0o777, key.stat().st_size) == (".coppice.key", 0o600, 65)
    key.chmod(0o644)
    for outcome in run_job(2, scenario, HOME=str(tmp_path)):
        assert_error(outcome, INVALID_ENVIRONMENT, str(key), "any user can read")


def test_a_rank_with_another_home_is_told_which_file_to_copy(scenario, tmp_path):
    with Job(2, scenario) as job:
        job.start(0)
        job.start(1, HOME=str(tmp_path))
        assert_error(job.outcome(1), INVALID_ENVIRONMENT, f"{tmp_path}/.coppice.key", "copy")
        shutil.copy(Path.home() / ".coppice.key", tmp_path)
        job.start(1, HOME=str(tmp_path))
        finish(job)


def test_a_home_that_cannot_be_written_is_named(scenario):
    for outcome in run_job(2, scenario, HOME="/proc"):
        assert_error(outcome, INVALID_ENVIRONMENT, "/proc/.coppice.key", "COPPICE_KEY_FILE")


def test_a_key_may_come_through_a_pipe(scenario):
    script = f'COPPICE_KEY_FILE=<(echo {KEY}) "$0"'
    assert_fine(run_job(2, "bash", "-c", script, scenario, HOME="/proc"))


def test_a_meeting_file_carries_a_key_only_while_it_is_private(scenario, tmp_path):
    path = tmp_path / "meeting"
    env = {"COPPICE_MEETING_FILE": str(path), "COPPICE_INTERFACE": "lo", "HOME": "/proc"}
    with Job(2, scenario, **env) as job:
        job.start(0)
        while not path.exists():
            assert job.ranks[0].poll() is None
            time.sleep(0.01)
        assert path.stat().st_mode & 0o777 == 0o600
        path.chmod(0o666)
        job.start(1)
        assert_error(job.outcome(1), INVALID_ENVIRONMENT, "/proc/.coppice.key")
        path.chmod(0o600)
        job.start(1)
        finish(job)


def test_a_global_communicator_outlasts_the_programs_own_use_of_openssl(build_dir):
    outcomes = run_job(3, build_dir / "tests/start/attend", 1, "global", **ENCRYPTED)
    assert_fine(outcomes)
    assert all(" sum 3" in outcome.text for outcome in outcomes)


@pytest.mark.parametrize("fabric", ["ofi", "ucx"])
def test_encrypting_all_refuses_a_fabric(scenario, fabric):
    for outcome in run_job(2, scenario, **{**ENCRYPTED, "COPPICE_TRANSPORT": fabric}):
        assert_error(outcome, UNSUPPORTED, fabric, "COPPICE_ENCRYPT")


def test_a_busy_rank_learns_the_cause_from_ranks_that_have_gone(scenario):
    outcomes = run_job(3, scenario, "deadline", 2, **ENCRYPTED)
    assert_error(outcomes[2], TIMED_OUT, "deadline")


def test_run_needs_no_gateway_for_a_file_that_names_some(coppice, scenario, tmp_path):
    path = tmp_path / "sites.toml"
    env = clean_environment() | {"COPPICE_NETWORK": str(path), "COPPICE_TIMEOUT": "20s"}
    with socket.socket() as closed:  # bound, but not listening
        closed.bind(("127.0.0.1", 0))
        gateway = f'gateway = "127.0.0.1:{closed.getsockname()[1]}"'
        path.write_text(SITES.replace("ranks = 2", f"ranks = 2, {gateway}"))
        subprocess.run([coppice, "run", "-n", "4", scenario], env=env, check=True, timeout=60)


def test_run_makes_a_fresh_key_unless_there_is_one(coppice):
    def keys(**env):
        command = [coppice, "run", "-n", "2", "sh", "-c", 'echo "$COPPICE_KEY"']
        text = subprocess.check_output(command, env=clean_environment() | env, text=True)
        return set(text.splitlines())

    [first], [second] = keys(), keys()
    assert first != second and len(first) == 64
    assert keys(COPPICE_KEY=KEY) == {KEY}
    assert keys(COPPICE_KEY_FILE="mine") == {""}


@either
def test_strangers_do_no_harm_in_start_up_or_in_transfer(steady, tmp_path, env):
    stop = tmp_path / "stop"
    with Job(3, steady, "exchange", 200_000, stop, **env) as job, contextlib.ExitStack() as stack:
        job.start(0)
        job.start(1)
        for text in STRANGERS:
            call(stack, job.port, text)
        job.start(2)
        for port in await_ready(job):
            callers = [call(stack, port, text) for text in STRANGERS]
            with contextlib.suppress(ConnectionResetError):
                assert callers[1].recv(1) == b""
        finish(job, stop)


@either
def test_a_crowd_of_strangers_is_kept_small(steady, tmp_path, env):
    stop = tmp_path / "stop"
    command = ["prlimit", "--nofile=100", steady, "exchange", 1000, stop]
    with Job(2, *command, **env) as job, contextlib.ExitStack() as stack:
        job.start(0)
        for _ in range(200):
            call(stack, job.port)
        job.start(1)
        port = await_ready(job)[0]
        crowd = [call(stack, port) for _ in range(200)]
        assert crowd[160].recv(1) == b""
        finish(job, stop)


def test_a_silent_stranger_is_sent_away(scenario):
    with Job(2, scenario, COPPICE_KEY=KEY) as job, contextlib.ExitStack() as stack:
        job.start(0)
        assert call(stack, job.port).recv(1) == b""
        job.start(1)
        finish(job)


@either
@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        (greeting(JOIN, version=1), "version 1, and this rank version 5"),
        (greeting(JOIN, order=">"), "another byte order"),
    ],
    ids=["version", "order"],
)
def test_another_version_or_byte_order_is_refused_by_name(scenario, env, theirs, cause):
    with Job(2, scenario, **env) as job, contextlib.ExitStack() as stack:
        job.start(0)
        assert call(stack, job.port, theirs).recv(12) == greeting(JOIN)[:12]
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        job.start(1, MASTER_PORT=str(server.getsockname()[1]))
        assert select.select([server], [], [], 60)[0]
        stack.enter_context(server.accept()[0]).sendall(theirs)
        assert_error(job.outcome(1), PROTOCOL, "rank 0", cause)


def test_idle_connections_are_kept_alive(scenario):
    with Job(2, scenario, "stay", 60_000, **TCP) as job:
        job.start_all()
        await_ready(job)
        for _ in range(500):  # another timer shows while data is unacknowledged
            timers = {row[5][:2] for row in sockets_of(job.ranks[0].pid) if row[3] == "01"}
            if timers == {"02"}:
                break
            time.sleep(0.01)
        assert timers == {"02"}


@either
def test_pipes_go_on_after_a_transfer_is_cancelled(steady, env):
    assert_fine(run_job(3, steady, "cancel", 100_000, 5, **env))


@either
def test_signals_interrupt_nothing(steady, env):
    outcomes = run_job(3, steady, "signals", 1_000_000, 5, **env)
    assert_fine(outcomes)
    assert all(outcome.number("interruptions") > 10 for outcome in outcomes)


@pytest.mark.parametrize("env", [{}, ENCRYPTED], ids=["shm", "encrypted"])
def test_a_child_inherits_nothing(steady, env):
    assert_fine(run_job(3, steady, "spawn", 300_000, 3, **env))


@pytest.mark.parametrize("env", [{}, ENCRYPTED], ids=["shm", "encrypted"])
@pytest.mark.parametrize("starved", [0, 3])
def test_a_low_descriptor_limit_is_met_or_named(steady, env, starved):
    if b"__ubsan_handle_dynamic_type" in steady.read_bytes():
        pytest.skip("UBSan opens a pipe to check an object's type, and aborts if it cannot")
    script = f'[ "$RANK" != {starved} ] || ulimit -n "$LIMIT"; exec "$0" "$@"'
    for limit in range(5, 40, 1 if starved else 4):  # rank 0 lingers, to tell the others
        with Job(4, "sh", "-c", script, steady, "exchange", 10, 1, LIMIT=str(limit), **env) as job:
            job.start_all()
            outcome = job.outcome(starved)
            if outcome.code == 0:
                break
            assert_error(outcome, SYSTEM, f"RLIMIT_NOFILE is {limit}")
    assert outcome.code == 0 and limit > 5

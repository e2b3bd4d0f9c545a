"""`coppice run` through OpenSSH, among hosts that are namespaces."""

import os
import signal

import pytest
from hosts import Hosts, assert_whole_job, obstacle, outcome_of, sshd
from test_run import PATIENCE
from test_run_hosts import FAMILY, wait_for

pytestmark = [
    pytest.mark.skipif(obstacle() is not None, reason=str(obstacle())),
    pytest.mark.skipif(sshd() is None, reason="openssh-server is not installed"),
]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The launcher is on node0. Only its ssh knows node1 as `first`."""
    with Hosts(3, tmp_path_factory.mktemp("ssh")) as made:
        made.wire_plainly()
        with made.serve_ssh(1, 2).open("a") as config:
            config.write("Host first\nHostName 10.0.0.2\nHost refusing\nHostName 10.0.0.1\n")
        (made.folder / "bin").mkdir()
        ssh = made.folder / "bin/ssh"
        ssh.write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {config.name} "$@"\n')
        ssh.chmod(0o755)
        yield made


@pytest.fixture
def start(hosts, coppice):
    path = f"{hosts.folder}/bin:{os.environ['PATH']}"
    sanitizers = [word for name in os.environ if "SAN_OPTIONS" in name for word in ("-x", name)]
    command = [coppice, "run", *sanitizers]
    return lambda *words, **env: hosts.start(0, *command, *words, PATH=path, **env)


def finished(job):
    done = outcome_of(job)
    assert done.code == 0, done.text
    return done.text


def of_the_job(hosts):
    """What runs on node1 and node2 besides their servers."""
    commands = [*hosts.processes(1).values(), *hosts.processes(2).values()]
    return [words for words in commands if "sshd.conf" not in " ".join(words)]


@pytest.mark.parametrize("names", ["node1:2,root@node2", "first,node2,node0", "localhost,node1:2"])
def test_a_job_meets(start, build_dir, names):
    text = finished(start("--hosts", names, "--no-label", build_dir / "tests/start/attend"))
    assert_whole_job(text, 3)


def test_a_host_takes_more_ranks_than_sshd_lets_log_in_at_once(start, hosts):
    (hosts.folder / "file").write_text("node1 slots=16 port=2222\n")
    script = 'echo "$1" $(hostname) ${SSH_CONNECTION##* }'
    text = finished(start("--hostfile", "file", "sh", "-c", script, "sh", "it's  $HOME"))
    assert set(text.splitlines()) == {f"[{n}@node1] it's  $HOME node1 2222" for n in range(16)}


def test_bench_runs(start, coppice):
    words = ["bench", "allreduce", "--sizes", "8", "--iterations", "3", "--format", "csv"]
    lines = finished(start("--hosts", "node[1-2]", coppice, *words)).splitlines()
    assert any(line.startswith("[0@node1] tcp,2,allreduce,8,") for line in lines), lines


def test_a_copy_runs(start, hosts, build_dir):
    (hosts.folder / "source").write_text("weights")
    command = [build_dir / "examples/cp/coppice-cp", "source", "copy"]
    finished(start("--hosts", "node0,node2", *command))
    assert (hosts.folder / "copy").read_text() == "weights"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--hosts", "node1,refusing"], "Connection refused"),
        (["--hosts", "node1", "--rsh", "ssh -o PubkeyAuthentication=no"], "Permission denied"),
        (["--hosts", "node1", "--rsh", "ssh -o UserKnownHostsFile=/dev/null"], "Host key"),
    ],
)
def test_a_host_that_cannot_be_reached_is_named(start, hosts, words, cause):
    askpass = {"SSH_ASKPASS": "/usr/bin/yes", "SSH_ASKPASS_REQUIRE": "force"}
    done = outcome_of(start(*words, "touch", "started", **askpass))
    host = words[1].split(",")[-1]
    assert done.code == 1
    assert cause in done.text
    assert f"coppice: cannot reach host {host}: ssh exited with code 255\n" in done.text
    assert not (hosts.folder / "started").exists()


@pytest.mark.parametrize(
    ("ending", "code"),
    [("input", 0), ("SIGTERM", 143), ("SIGKILL", -9), ("connection", 1)],
)
def test_nothing_is_left(start, hosts, ending, code):
    wait_for(lambda: not of_the_job(hosts))
    script = f"trap '' TERM; {FAMILY} cat; until [ -e {ending} ]; do sleep 0.01; done"
    job = start("--hosts", "node1,node2", "--grace", "50ms", "sh", "-c", script)
    assert all(job.stdout.readline().startswith("[") for _ in range(2))
    assert len(of_the_job(hosts)) >= 6
    if ending == "input":
        job.stdin.close()
        (hosts.folder / ending).touch()
    elif ending == "connection":
        [ssh] = [pid for pid, words in hosts.processes(0).items() if "node2" in words]
        os.kill(ssh, signal.SIGKILL)
    else:
        job.send_signal(signal.Signals[ending])
    assert job.wait(PATIENCE) == code
    wait_for(lambda: not of_the_job(hosts))

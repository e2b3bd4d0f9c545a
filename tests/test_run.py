"""The `coppice` command's frame, and `coppice run`."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

PATIENCE = 30

# Each rank prints its own id and that of a grandchild which has left its session.
FAMILY = "setsid sleep 120 >/dev/null 2>&1 & echo $$ $!; "


def run(coppice, *arguments, **options):
    return subprocess.run(
        [coppice, *arguments], capture_output=True, text=True, timeout=PATIENCE, **options
    )


@pytest.fixture
def start(coppice):
    """Starts two ranks of a script, and returns the job and the words of their first lines."""
    jobs = []

    def start_job(script, *options, before=()):
        command = [*before, coppice, "run", "-n", "2", *options, "sh", "-c", script]
        job = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
        jobs.append(job)
        return job, job.stdout.readline().split() + job.stdout.readline().split()

    yield start_job
    for job in jobs:
        job.kill()
        job.wait()
        job.stdout.close()


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def all_end(pids):
    deadline = time.monotonic() + PATIENCE
    while any(map(alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not any(map(alive, pids))


def test_version_and_help(coppice):
    assert run(coppice, "--version").stdout.startswith("coppice 0.")
    result = run(coppice, "run", "--help")
    assert result.returncode == 0
    assert "PROGRAM" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "command is required"),
        (["walk"], "walk"),
        (["run", "true"], "--ranks is required"),
        (["run", "-n", "2"], "PROGRAM is required"),
        (["run", "-n", "0", "true"], "--ranks"),
        (["run", "-n", "many", "true"], "many"),
        (["run", "-n", "2", "--grace", "5", "true"], "has no unit"),
        (["run", "-n", "2", "--fast", "true"], "--fast"),
        (["run", "-n", "2", "--rsh", "false", "true"], "--rsh requires --hosts"),
        (["run", "-n", "2", "-x", "A B=1", "true"], "not a variable's name"),
        (["run", "-n", "2", "-x", "NOT_SET_HERE", "true"], "NOT_SET_HERE is not set"),
    ],
)
def test_usage_errors_name_the_cause(coppice, arguments, cause):
    result = run(coppice, *arguments)
    assert result.returncode == 2
    assert result.stderr.startswith("coppice: ")
    assert cause in result.stderr


def test_ranks_get_the_job_in_their_environment(coppice):
    names = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    stale = {prefix + name: "77" for name in names for prefix in ("", "COPPICE_")}
    script = 'echo $RANK $WORLD_SIZE $MASTER_ADDR "$(env | grep -c =77$)" $MASTER_PORT'
    result = run(coppice, "run", "-n3", "sh", "-c", script, env={"PATH": os.defpath, **stale})
    lines = sorted(line.split() for line in result.stdout.splitlines())
    assert result.returncode == 0
    assert lines == [[str(rank), "3", "127.0.0.1", "0", lines[0][4]] for rank in range(3)]


def test_the_port_is_held_for_rank_0(coppice):
    script = """
import errno, os, socket
address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
assert socket.socket().connect_ex(address) == errno.ECONNREFUSED
try:
    socket.socket().bind(address)
except OSError:
    print("held")
with socket.create_server(address):
    socket.create_connection(address)
"""
    result = run(coppice, "run", "-n", "1", sys.executable, "-c", script)
    assert (result.returncode, result.stdout) == (0, "held\n")


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_all_after_the_program_is_the_programs(coppice, separator):
    words = ["-n", "9", "--help", "--", "run", "", "a b", "[x,y]", "++", "$HOME"]
    script = "import json, sys; print(json.dumps(sys.argv[1:]))"
    result = run(coppice, "run", "--ranks=1", *separator, sys.executable, "-c", script, *words)
    assert json.loads(result.stdout) == words


def test_only_rank_0_reads_the_input(coppice):
    result = run(coppice, "run", "-n", "3", "sh", "-c", 'echo "$RANK:$(cat)"', input="text")
    assert sorted(result.stdout.split()) == ["0:text", "1:", "2:"]


def test_a_missing_program_is_reported_once(coppice):
    result = run(coppice, "run", "-n", "4", "./no-such-program")
    assert result.returncode == 1
    assert result.stderr == 'coppice: cannot run "./no-such-program": No such file or directory\n'


@pytest.mark.parametrize(
    ("ending", "code", "message"),
    [("exit 7", 7, "rank 1 exited with code 7"), ("kill -9 $$", 137, "rank 1 was ended by signal")],
)
def test_the_first_failure_ends_the_job(coppice, ending, code, message):
    script = f"[ $RANK = 1 ] && {ending}; exec sleep 120"
    result = run(coppice, "run", "-n", "3", "--grace", "50ms", "sh", "-c", script)
    assert result.returncode == code
    assert message in result.stderr


def test_other_ranks_get_time_to_report(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = """echo $$; [ $RANK = 1 ] && echo $$ >first && exit 7
      until [ -s first ] && [ ! -e /proc/$(cat first) ]; do sleep 0.01; done
      sleep 0.3; echo reported; exit 1"""
    job, _ = start(script, "--grace", "20s")
    assert (job.wait(PATIENCE), job.stdout.read()) == (7, "reported\n")


@pytest.mark.parametrize("name", ["HUP", "INT", "TERM", "USR1"])
def test_signals_reach_every_rank(start, name):
    script = f"trap 'echo got; exit 5' {name}; echo ready; sleep 120 & wait"
    job, _ = start(script, "--grace", "20s", before=["env", "--default-signal"])
    job.send_signal(signal.Signals[f"SIG{name}"])
    assert (job.wait(PATIENCE), job.stdout.read()) == (5, "got\ngot\n")


def test_nohup_is_respected(start):
    job, _ = start("echo ready; sleep 0.5", "--grace", "1ms", before=["env", "--ignore-signal=HUP"])
    job.send_signal(signal.SIGHUP)
    assert job.wait(PATIENCE) == 0


def test_a_rank_has_the_terminal_and_gets_ctrl_c_once(coppice):
    script = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print(input().upper(), flush=True)
signal.sigwait([signal.SIGINT])
raise SystemExit(4 if signal.sigtimedwait([signal.SIGINT], 0.3) else 3)
"""
    terminal, device = pty.openpty()
    command = [coppice, "run", "-n", "1", "--grace", "20s", sys.executable, "-c", script]
    with subprocess.Popen(["setsid", "--ctty", *command], stdin=device, stdout=device) as job:
        os.write(terminal, b"typed\n")
        shown = b""
        while b"TYPED" not in shown and select.select([terminal], [], [], PATIENCE)[0]:
            shown += os.read(terminal, 100)
        os.write(terminal, b"\x03")
        assert job.wait(PATIENCE) == 3
    os.close(terminal)
    os.close(device)


def test_ranks_that_ignore_a_signal_are_killed(start):
    job, pids = start("trap '' TERM; " + FAMILY + "wait", "--grace", "50ms")
    job.terminate()
    assert job.wait(PATIENCE) == 128 + signal.SIGTERM
    assert len(pids) == 4
    assert not any(map(alive, pids))


def test_success_leaves_no_process(start):
    job, pids = start(FAMILY)
    assert job.wait(PATIENCE) == 0
    assert len(pids) == 4
    assert not any(map(alive, pids))


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_sigkill_leaves_no_process(start, kill):
    job, pids = start(FAMILY + "wait")
    assert [alive(pid) for pid in pids] == [True] * 4
    kill(job.pid, signal.SIGKILL)
    assert all_end(pids)


def test_survivors_may_go_on(coppice):
    script = '[ "$RANK" = 0 ] && exit 7; sleep 0.5; echo survived'
    command = [coppice, "run", "-n", "3", "--keep-going", "--grace", "1ms", "sh", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout) == (7, "survived\n" * 2)


def test_labels_can_be_asked_for(coppice):
    script = "echo $LOCAL_RANK of $LOCAL_WORLD_SIZE $A; printf unended >&2"
    result = run(coppice, "run", "-n", "2", "--label", "-x", "A=b", "sh", "-c", script)
    assert sorted(result.stdout.splitlines()) == ["[0] 0 of 2 b", "[1] 1 of 2 b"]
    assert sorted(result.stderr.splitlines()) == ["[0] unended", "[1] unended"]

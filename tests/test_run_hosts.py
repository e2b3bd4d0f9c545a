"""`coppice run` with hosts, which a stand-in for ssh makes of this machine."""

import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hosts import assert_whole_job
from jobs import clean_environment
from test_run import PATIENCE, alive, all_end

# Only what the launcher says arrives, as with ssh. No name is looked up.
RSH = """#!/bin/sh
echo "$@" >>{folder}/calls
case $1 in
  down) echo "no route to $1" >&2; exit 255 ;;
  lossy) PATH={folder}/bin:$PATH sh | sed -n 1p; exit 255 ;;
  mute) exec sleep 120 ;;
esac
cd {folder}/home
exec env -i PATH={folder}/bin:/usr/bin:/bin HOST="$1" COPPICE_RANK=77 COPPICE_KEY_FILE=/stale "$2"
"""

# Besides its own id, a rank prints those of a child that has left its session and of one that has
# dropped its environment.
FAMILY = (
    "setsid sleep 120 & a=$!; until grep -q ^sleep /proc/$a/cmdline; do :; done; "
    "env -i sleep 120 & echo $$ $a $!; "
)


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Launcher:
    def __init__(self, coppice, folder, undo):
        self.folder = folder
        self.undo = undo
        self.command = [coppice, "run", "--rsh", f"sh '{folder}/the rsh'"]
        for name in ("home", "bin"):
            (folder / name).mkdir()
        write_script(folder / "the rsh", RSH.format(folder=folder))
        write_script(folder / "bin/getent", "#!/bin/sh\n")

    def start(self, *words, env=None, **options):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        job = subprocess.Popen(
            [*self.command, *map(str, words)],
            env={**clean_environment(), **(env or {})},
            stderr=subprocess.PIPE,
            start_new_session=True,
            **{"cwd": self.folder, **defaults, **options},
        )
        self.undo.enter_context(job)
        self.undo.callback(job.kill)
        return job

    def run(self, *words, **options):
        job = self.start(*words, **options)
        out, err = job.communicate(timeout=4 * PATIENCE)
        return subprocess.CompletedProcess(words, job.returncode, out, err)

    def lines(self, *words, **options):
        done = self.run(*words, **options)
        assert (done.returncode, done.stderr) == (0, "")
        return sorted(done.stdout.splitlines())

    def start_two(self, script, *options):
        """Returns the job, and the words of two ranks' first lines."""
        job = self.start("-H", "a,b", "--no-label", *options, "sh", "-c", script)
        return job, job.stdout.readline().split() + job.stdout.readline().split()


@pytest.fixture
def launcher(coppice, tmp_path):
    with contextlib.ExitStack() as undo:
        yield Launcher(coppice, tmp_path, undo)


@pytest.fixture(params=["sh", "bash"])
def any_shell(request, launcher):
    path = shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")
    (launcher.folder / "bin/sh").symlink_to(path)


@pytest.mark.parametrize(
    ("words", "hosts"),
    [
        (["--hosts", "a,b,c"], "a b c"),
        (["--hosts", "me@n[08-09]:2,b"], "me@n08 me@n08 me@n09 me@n09 b"),
        (["--hosts", "a:4,b:4", "-n", "5"], "a a a a b"),
        (["--hosts", "a,b", "-n", "5"], "a a a b b"),
        (["--hostfile", "file"], "me@a me@a you@b c c"),
    ],
)
def test_ranks_fill_the_slots(launcher, words, hosts):
    text = "# ours\r\nme@a slots=2\r\nx\r\n\r\nb user=you\r\nidle slots=0\r\n^x\r\nc:2"
    (launcher.folder / "file").write_bytes(text.encode("utf-8-sig"))
    hosts = hosts.split()
    script = "echo $HOST $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $COPPICE_RANK"
    assert launcher.lines(*words, "sh", "-c", script) == [
        f"[{rank}@{host.rpartition('@')[2]}] {host} {rank} {len(hosts)}"
        f" {hosts[:rank].count(host)} {hosts.count(host)}"
        for rank, host in enumerate(hosts)
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--hosts=a,-v"], '"-v" begins with -'),
        (["--hosts=me@-v"], '"-v" begins with -'),
        (["--hosts=-v@a"], '"-v" begins with -'),
        (["--hosts", "a$b"], "is not a host's name"),
        (["--hosts", "a$b@c"], "is not a user's name"),
        (["--hosts", "n[1-9999999999]"], "passes the limit"),
        (["--hosts", "a:5000"], "5000 slots"),
        (["--hosts", "a:0"], "no host that has a slot"),
        (["--hosts", "./file"], "use --hostfile"),
        (["--hostfile", "file"], 'file: line 2: port = "ssh"'),
        (["--hostfile", "missing"], "No such file"),
        (["--hosts", "a", "--timeout", "1ms"], "the least is 1s"),
    ],
)
def test_bad_hosts_are_refused_before_any_is_called(launcher, words, cause):
    (launcher.folder / "file").write_text("a\nb port=ssh\n")
    done = launcher.run(*words, "true")
    assert done.returncode in (1, 2)
    assert cause in done.stderr
    assert not (launcher.folder / "calls").exists()


@pytest.mark.usefixtures("any_shell")
def test_arguments_variables_folder_and_input_arrive_unchanged(launcher):
    words = ["", "a  b", "it's", '"', "$HOME", "`id`", "\\n", "*", "1\n}\n2", "-n", "é;&|"]
    odd = " ".join(words)
    folder = launcher.folder / "a 'b' $c"
    folder.mkdir()
    data = bytes(range(256)) * 80
    (folder / "input").write_bytes(data)
    script = """
import json, os, sys
given = [os.getenv(name) for name in ("COPPICE_A", "B", "C", "D", "COPPICE_PLACE")]
print(json.dumps([sys.stdin.buffer.read().hex(), sys.argv[1:], given, os.getcwd()]))
"""
    env = {"COPPICE_A": odd, "B": odd, "D": "stays", "COPPICE_PLACE": "here"}
    command = ["-H", "a,b", "--no-label", "-x", "B", "-x", f"C={odd}", sys.executable, "-c", script]
    with (folder / "input").open() as source:
        lines = launcher.lines(*command, *words, env=env, cwd=folder, stdin=source)
    rest = [words, [odd, odd, odd, None, None], str(folder)]
    assert [json.loads(line) for line in lines] == [["", *rest], [data.hex(), *rest]]


def test_what_is_exported_is_for_the_ranks_alone(launcher):
    words = ["-x", "PATH=/only/there", "-x", "COPPICE_KEY=given"]
    lines = launcher.lines("-H", "a", *words, "/bin/sh", "-c", "echo $PATH $COPPICE_KEY")
    assert lines == ["[0@a] /only/there given"]


def test_the_end_of_rank_1_is_not_that_of_rank_10(launcher):
    # The last thing that a rank's shell kills is its own process group.
    script = """case $RANK in
      1) until [ -e up ]; do sleep 0.01; done; cut -d' ' -f5 /proc/$$/stat >group ;;
      10) touch up; until [ -s group ] && [ ! -e /proc/$(cat group) ]; do sleep 0.01; done
          echo survived ;;
    esac"""
    assert launcher.lines("-H", "a:11", "sh", "-c", script) == ["[10@a] survived"]


def test_each_job_has_a_name_and_a_key_that_no_command_line_shows(launcher):
    script = "echo $COPPICE_JOB $COPPICE_KEY; exec sleep 120"
    (_, first), (_, second) = launcher.start_two(script), launcher.start_two(script)
    assert (first[:2], second[:2]) == (first[2:], second[2:])
    assert len({*first, *second}) == 4
    assert len(first[1]) == 64
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            assert first[1].encode() not in path.read_bytes()
    assert sorted((launcher.folder / "calls").read_text().splitlines()) == [
        *["a sh"] * 2,
        *["b sh"] * 2,
    ]


def test_a_key_file_is_needed_only_here(launcher):
    key = launcher.folder / "key"
    key.write_text("secret\n")
    key.chmod(0o600)
    script = "echo $COPPICE_KEY $COPPICE_JOB $COPPICE_KEY_FILE $COPPICE_GATEWAYS"
    env = {"COPPICE_KEY_FILE": str(key), "COPPICE_JOB": "mine"}
    assert launcher.lines("-H", "a", "sh", "-c", script, env=env) == ["[0@a] secret mine"]


def test_the_meeting_takes_no_port_that_is_in_use(launcher):
    with socket.create_server(("127.0.0.1", 0)) as server:
        env = {"COPPICE_PORTS": str(server.getsockname()[1])}
        done = launcher.run("-H", "a", "true", env=env)
    assert done.returncode == 1
    assert "none of these ports is free" in done.stderr


def test_this_host_needs_no_remote_shell(launcher, build_dir):
    del launcher.command[2:]
    env = {"COPPICE_RANK": "77"}
    attend = build_dir / "tests/start/attend"
    lines = launcher.lines("-H", "localhost:3", "--no-label", attend, env=env)
    assert_whole_job("\n".join(lines), 3)


def test_lines_stay_whole_and_in_their_stream(launcher):
    script = (
        "for i in 1 2 3; do head -c 70000 /dev/zero | tr '\\0' $RANK; echo; done; printf end >&2"
    )
    done = launcher.run("-H", "a,b", "sh", "-c", script)
    lines = ["[0@a] " + "0" * 70000] * 3 + ["[1@b] " + "1" * 70000] * 3
    assert sorted(done.stdout.splitlines()) == lines
    assert sorted(done.stderr.splitlines()) == ["[0@a] end", "[1@b] end"]


def test_unlabelled_output_is_unchanged(launcher):
    data = bytes(range(11, 256)) * 9000
    (launcher.folder / "data").write_bytes(data)
    done = launcher.run("-H", "a", "--no-label", "sh", "-c", "cat data; cat data >&2", text=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, data, data)


def test_the_job_ends_with_the_reader_of_its_output(launcher):
    job, _ = launcher.start_two("exec yes")
    job.stdout.close()
    assert job.wait(PATIENCE) == 128 + signal.SIGPIPE


def test_output_that_cannot_be_written_is_a_failure(launcher):
    with open("/dev/full", "w") as full:
        done = launcher.run("-H", "a", "echo", stdout=full)
    assert done.returncode == 1
    assert "cannot write the output: No space left" in done.stderr


def test_output_that_a_connection_loses_is_a_failure(launcher):
    done = launcher.run("-H", "lossy", "sh", "-c", "echo kept; echo lost")
    assert (done.returncode, done.stdout) == (1, "[0@lossy] kept\n")
    assert "lost output of rank 0 on host lossy" in done.stderr


def test_a_reader_that_waits_holds_up_no_signal(launcher):
    job, pids = launcher.start_two("echo $$; until [ -e go ]; do sleep 0.01; done; exec yes")
    (launcher.folder / "go").touch()
    wait_for(lambda: all(Path(f"/proc/{pid}/comm").read_text() == "yes\n" for pid in pids))
    job.terminate()
    assert all_end(pids)


@pytest.mark.parametrize(
    ("ending", "code", "message"),
    [
        ("exit 255", 255, "rank 1 on b exited with code 255\n"),
        ("kill -9 $$", 137, "rank 1 on b exited with code 137, as after signal 9 (Killed)\n"),
        ("kill -9 0", 1, "lost rank 1 on host b: sh was ended by signal 9 (Killed)\n"),
    ],
)
def test_the_first_failure_ends_the_job(launcher, ending, code, message):
    script = f"[ $RANK = 1 ] && {ending}; exec sleep 120"
    done = launcher.run("-H", "a,b,c", "--grace", "50ms", "sh", "-c", script)
    assert (done.returncode, done.stderr) == (code, "coppice: " + message)


def test_survivors_may_go_on(launcher):
    script = "[ $RANK = 0 ] && exit 7; until [ -e go ]; do sleep 0.01; done; echo survived"
    job = launcher.start("-H", "a,b", "--keep-going", "--grace", "1ms", "sh", "-c", script)
    assert job.stderr.readline() == "coppice: rank 0 on a exited with code 7\n"
    (launcher.folder / "go").touch()
    assert (job.wait(PATIENCE), job.stdout.read()) == (7, "[1@b] survived\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-H", "a,down:20", "touch"], "cannot reach host down: sh exited with code 255"),
        (["-H", "mute", "--timeout", "1s", "touch"], "host mute: it did not answer within 1"),
        (["-H", "a:2", "./missing"], 'cannot run "./missing" on host a: not found'),
        (["-H", "a", "--wdir", "/missing", "touch"], 'host a has no folder "/missing"'),
    ],
)
def test_nothing_starts_unless_every_host_can(launcher, words, cause):
    done = launcher.run(*words, launcher.folder / "started")
    assert (done.returncode, done.stderr.count(cause)) == (1, 1)
    assert not (launcher.folder / "started").exists()


def test_the_others_may_start_without_a_host(launcher):
    script = "echo $WORLD_SIZE $COPPICE_START_AFTER"
    done = launcher.run("-H", "a,down,c", "--keep-going", "sh", "-c", script)
    assert done.returncode == 1
    assert sorted(done.stdout.splitlines()) == ["[0@a] 3 30s", "[2@c] 3 30s"]
    assert done.stderr.startswith("[1@down] no route to down\ncoppice: cannot reach host down")


def test_a_signal_ends_the_wait_for_a_host(launcher):
    job = launcher.start("-H", "mute", "--timeout", "10min", "--grace", "10min", "true")
    wait_for((launcher.folder / "calls").exists)
    job.terminate()
    assert job.wait(PATIENCE) == 128 + signal.SIGTERM


@pytest.mark.usefixtures("any_shell")
@pytest.mark.parametrize("name", ["INT", "USR1"])
def test_signals_reach_every_rank(launcher, name):
    script = f"trap 'echo got; exit 5' {name}; echo ready; sleep 120 & wait"
    job, _ = launcher.start_two(script, "--grace", "20s")
    job.send_signal(signal.Signals[f"SIG{name}"])
    assert (job.wait(PATIENCE), job.stdout.read()) == (5, "got\ngot\n")


@pytest.mark.usefixtures("any_shell")
def test_a_host_ends_a_rank_when_the_launcher_falls_silent(launcher):
    # For the shell that counts the silence, time stands still and then flies.
    clock = f"#!/bin/sh\nuntil [ -e {launcher.folder}/late ]; do /bin/sleep 0.01; done\n"
    write_script(launcher.folder / "bin/sleep", clock)
    job, pids = launcher.start_two(FAMILY.replace("sleep", "/bin/sleep") + "wait", "--keep-going")
    assert [alive(pid) for pid in pids] == [True] * 6
    (launcher.folder / "late").touch()
    assert all_end(pids)
    assert job.wait(PATIENCE) != 0

"""coppice-cp, with real processes and files."""

import contextlib
import fcntl
import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from copies import (
    BLOCK,
    COMPLETE,
    FAILED,
    PARTIAL,
    PARTIAL_DATA,
    USAGE,
    Copy,
    causes,
    copy,
    make,
    noise,
    overwrite,
    picture,
)
from jobs import clean_environment

pytestmark = pytest.mark.usefixtures("copying")
ON_SMALL_DISK = ["unshare", "-Urm", "sh", "-ec", 'mount -t tmpfs -o size=1m none "$0"; exec "$@"']


def has_file_open_in(process, folder):
    files = Path(f"/proc/{process.pid}/fd").iterdir()
    return any(Path(os.path.realpath(file)).parent == Path(folder).resolve() for file in files)


def root_stopped_before_either_is_whole(job):
    """Nobody waits for the slowest, so `two` could be whole before `one/b` is reached."""
    os.makedirs("two/b")
    return job.signalled(0, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY, or_in=["two/b"])


def test_a_tree_arrives_as_it_is_and_is_not_sent_again():
    sizes = [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 9 << 20]
    make("src", {f"sizes/{size}": noise(size) for size in sizes})
    make("src", {f"many/{i % 7}/{i}": noise(i, i) for i in range(300)})
    make("src", dict.fromkeys(["a\nb", os.fsdecode(b"\xff\xfe"), "-x", "é" * 127, "ro/in"], b"odd"))
    os.mkdir("src/empty", 0o1750)
    for name, target in {"up": "../..", "absolute": "/nowhere", "near": "sizes"}.items():
        os.symlink(target, f"src/{name}")
        os.utime(f"src/{name}", ns=(0, 1_234_567_890_123), follow_symlinks=False)
    level = os.open("src", os.O_RDONLY)
    for _ in range(25):  # longer than any path that the system takes
        os.mkdir("d" * 200, dir_fd=level)
        above, level = level, os.open("d" * 200, os.O_RDONLY, dir_fd=level)
        os.close(above)
    os.close(os.open("deep", os.O_CREAT, dir_fd=level))
    os.close(level)
    os.utime("src/-x", ns=(0, -1_500_000_000))
    for name, mode in {"-x": 0o4751, "ro/in": 0o400, "ro": 0o555, ".": 0o555}.items():
        os.chmod(f"src/{name}", mode)

    first = copy("src", "one", "two/").assert_complete()
    assert picture("one") == picture("two") == picture("src")
    assert first.summary["bytes_sent"] == first.summary["bytes"] == sum(sizes) + 44850 + 15
    assert first.column("files_written") == [312, 312]
    assert "\r" not in first.texts[0]

    again = copy("src", "one", "two").assert_complete()
    assert (again.summary["bytes_sent"], again.column("files_written")) == (0, [0, 0])
    assert picture("one") == picture("two") == picture("src")


def test_a_second_run_sends_only_what_someone_lacks():
    big = noise(20 * BLOCK)
    make("src", {"big": big, "grown": big[:BLOCK], "cut": big, "ro/a": b"a", "b": b"b", "c": b"c"})
    os.chmod("src/ro", 0o555)
    copy("src", "one", "two").assert_complete()
    overwrite("one/big", 3 * BLOCK, b"damage")
    overwrite("two/big", 17 * BLOCK, b"damage")
    make("src", {"grown": big[: BLOCK + 10], "cut": big[: BLOCK + 5], "ro/a": b"A"})
    os.unlink("two/b")
    os.chmod("src/c", 0o700)
    make("one", {"mine": b"kept"})
    untouched = os.stat("one/b").st_ino

    second = copy("src", "one", "two", options=["--sync"]).assert_complete()
    assert 10 + 1 <= second.summary["bytes_sent"] <= 2 * BLOCK + 10 + 1 + 1  # or the other gives it
    assert second.column("files_written") == [4, 5]
    assert os.stat("one/b").st_ino == untouched
    assert picture("two") == picture("src")
    assert picture("one")[2] == {**picture("src")[2], "mine": picture("one/mine")}


def test_trusting_times_reads_only_files_whose_time_differs():
    make("src", {"same": b"right", "touched": b"right"})
    copy("src", "one").assert_complete()
    overwrite("one/same", 0, b"wrong")
    make("one", {"touched": b"wrong"})
    os.utime("one/touched", (0, 0))
    copy("src", "one", options=["--trust-times"]).assert_complete()
    assert [Path("one", name).read_bytes() for name in ("same", "touched")] == [b"wrong", b"right"]


def test_an_interrupted_file_is_hidden_and_then_resumed():
    make(".", {"big": noise(12 * BLOCK), "one/data": b"old"})
    cut = copy("big", "one/data", under={1: ["prlimit", f"--fsize={5 * BLOCK + 100}"]})
    assert cut.codes == [PARTIAL, PARTIAL], cut.texts
    assert Path("one/data").read_bytes() == b"old"
    assert Path("one", PARTIAL_DATA).read_bytes() == noise(12 * BLOCK)[: 5 * BLOCK + 100]
    assert copy("big", "one/data").assert_complete().summary["bytes_sent"] == 7 * BLOCK
    assert picture("one")[2] == {"data": picture("big")}


def test_a_partial_file_of_version_1_is_used_only_where_it_is_right():
    data = noise(4 * BLOCK)
    make("src", {"data": data})
    make("one", {PARTIAL_DATA: data[:BLOCK] + bytes(BLOCK) + data[2 * BLOCK :] + b"too long"})
    assert copy("src", "one").assert_complete().summary["bytes_sent"] == BLOCK
    assert picture("one") == picture("src")


@pytest.mark.parametrize("options", [[], ["--delete"], ["--atomic"]], ids=str)
def test_a_copy_that_the_first_release_left_unfinished_resumes(options):
    """It kept a file's first bytes, a link about to be renamed, and a claim of four bytes."""
    data = noise(6 * BLOCK)
    make("src", {"a": b"whole", "dir/data": data, "z": b"not begun"})
    os.symlink("a", "src/data")
    claim = ".coppice-cp-v1-cdb4ee2aea69cc6a83331bbe96dc2caa-9175.claim"
    make("one", {"a": b"whole", f"dir/{PARTIAL_DATA}": data[: 4 * BLOCK + 7], claim: b"\1\0\0\0"})
    os.symlink("a", f"one/{PARTIAL_DATA}")
    for name, bits in {".": 0o700, "dir": 0o700, f"dir/{PARTIAL_DATA}": 0o600}.items():
        os.chmod(f"one/{name}", bits)
    run = copy("src", "one", options=options).assert_complete()
    assert run.summary["bytes_sent"] == 2 * BLOCK + len(b"not begun")
    assert picture("one") == picture("src")


def test_what_earlier_runs_left_is_removed():
    make("src", {"dir/file": b"data"})
    claim = PARTIAL_DATA.replace(".part", "-123.claim")
    make("one", {f"dir/{PARTIAL_DATA}": b"of a file that is gone", claim: b""})
    copy("src", "one").assert_complete()
    assert picture("one") == picture("src")

    anothers = PARTIAL_DATA.replace("3a6e", "0000")
    make("two", {claim: b"", anothers: b""})
    copy("src/dir/file", "two/data").assert_complete()
    assert sorted(os.listdir("two")) == [anothers, "data"]


def test_links_in_a_destination_lead_nothing_outside():
    make("src", {"dir/file": b"new", "file": b"new", "data": b"new", "same": b"old"})
    make("outside", dict.fromkeys(["file", "data", "same"], b"old"))
    os.chmod("src/same", 0o600)
    for top in ("soft", "hard"):
        os.mkdir(top)
    os.symlink("../outside", "soft/dir")
    os.symlink("../outside/file", "soft/file")
    os.symlink("../outside/data", f"soft/{PARTIAL_DATA}")
    for name, target in {"file": "file", "same": "same", PARTIAL_DATA: "data"}.items():
        os.link(f"outside/{target}", f"hard/{name}")
    os.symlink("outside", "top")
    before = picture("outside")

    run = copy("src", "soft", "hard", "top")
    assert picture("outside") == before
    assert run.codes == [PARTIAL, PARTIAL, COMPLETE, PARTIAL], run.texts
    assert run.column("status") == ["partial", "complete", "failed"]
    assert causes(run.summary["destinations"][0]) == {
        "dir": "refused: a symbolic link is in the way of a directory"
    }
    assert picture("soft/file") == picture("src/file")
    assert picture("hard") == picture("src")


def test_what_is_in_the_way_is_reported_and_kept():
    make("src", {"was_dir": b"1", "was_file/inner": b"22", "was_pipe": b"333", "fine": b"4444"})
    make("one", {"was_dir/mine": b"mine", "was_file": b"mine"})
    os.mkfifo("one/was_pipe")
    run = copy("src", "one")
    assert run.codes == [PARTIAL, PARTIAL], run.texts
    assert set(causes(run.summary["destinations"][0])) == {"was_dir", "was_file", "was_pipe"}
    assert run.summary["bytes_sent"] == 4
    assert Path("one/was_dir/mine").read_bytes() == Path("one/was_file").read_bytes() == b"mine"
    assert picture("one/fine") == picture("src/fine")


def test_what_cannot_be_read_is_reported_as_text():
    make("src", {"secret": b"x", "closed/file": b"x", "fine": b"x"})
    os.mkfifo(b'src/\x1b[2J\n"\\\xff\xed\xa0\x80\xc2\x9b\xc3\xa9')
    os.chmod("src/secret", 0)
    os.chmod("src/closed", 0)
    run = copy("src", "one")
    for folder in ("src/closed", "one/closed"):
        os.chmod(folder, 0o700)
    assert run.codes == [PARTIAL, PARTIAL], run.texts
    assert causes(run.summary["source"]) == {
        r'\x1b[2J\x0a"\\\xff\xed\xa0\x80\xc2\x9bé': "is a named pipe, which is not copied",
        "closed": "cannot read it: Permission denied",
        "secret": "cannot read it: Permission denied",
    }
    assert "\x1b" not in run.texts[0]
    assert sorted(os.listdir("one")) == ["closed", "fine"]


def test_a_file_that_changes_while_it_is_read_does_not_appear():
    make(".", {"src/data": noise(3 * BLOCK), "one/data": b"old"})
    with Copy("src/data", "one/data") as job:
        with job.signalled(0, signal.SIGSTOP, "src", fcntl.DN_ACCESS) as root:
            overwrite("src/data", 0, b"changed")
            root.send_signal(signal.SIGCONT)
        assert job.finish().codes == [PARTIAL, PARTIAL], job.texts
    assert causes(job.summary["source"]) == {".": "changed during the copy"}
    assert (os.listdir("one"), Path("one/data").read_bytes()) == (["data"], b"old")


def test_ranks_that_share_a_destination_or_the_source_do_no_harm():
    make("src", {f"d/{i}": noise(1000, i) for i in range(50)})
    os.symlink(".", "here")
    before = picture("src"), os.stat("src").st_ctime_ns
    run = copy("src", "one", "here/one", "here/src", "src/d/inside")
    assert run.codes == [PARTIAL, COMPLETE, COMPLETE, COMPLETE, PARTIAL], run.texts
    assert run.column("written_by") in ([1, 1, 0, None], [2, 2, 0, None])
    assert sum(run.column("files_written")) == 50
    assert run.column("error")[3] == "lies inside the source"
    assert (picture("src"), os.stat("src").st_ctime_ns) == before
    assert picture("one") == picture("src")


def test_a_source_inside_the_destination_is_not_written_to():
    make("top/src", {"file": b"outer", "src/file": b"inner"})
    before = picture("top/src")
    run = copy("top/src", "top")
    assert causes(run.summary["destinations"][0]) == {"src": "refused: it is the source"}
    assert picture("top/src") == before


def test_a_file_that_another_job_is_writing_is_left_to_it():
    make(".", {"src/data": b"new", f"one/{PARTIAL_DATA}": b"its"})
    with open(f"one/{PARTIAL_DATA}", "rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        run = copy("src", "one")
    assert causes(run.summary["destinations"][0]) == {"data": "another coppice-cp is writing it"}
    assert Path("one", PARTIAL_DATA).read_bytes() == b"its"


def test_a_full_disk_fails_one_machine_which_goes_on_relaying():
    os.mkdir("small")
    if subprocess.run([*ON_SMALL_DISK, "small", "true"], capture_output=True).returncode != 0:
        pytest.skip("a small disk needs the right to mount a tmpfs in a namespace")
    make("src", {"a": b"fits", "big": noise(6 << 20), "z": b"last"})
    Path("chain.toml").write_text("""
        routing = "direct"
        place = [{name = "a", ranks = 0}, {name = "b", ranks = 1}, {name = "c", ranks = 2}]
        link = [{from = "a", to = "b"}, {from = "b", to = "c"}]
    """)
    with Copy("src", "small/copy", "two", COPPICE_NETWORK="chain.toml") as job:
        job.launch(0)
        job.launch(1, [*ON_SMALL_DISK, "small"])
        job.launch(2)
        assert job.finish().codes == [PARTIAL, PARTIAL, COMPLETE], job.texts
    assert job.column("status") == ["failed", "complete"]
    assert job.column("error") == ["cannot write: No space left on device", None]
    assert f"rank 1 ({os.uname().nodename}) failed" in job.texts[0]
    assert picture("two") == picture("src")


@pytest.mark.usefixtures("long_copy")
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_the_others_finish_without_a_lost_rank(ending):
    timeout = "4s" if ending == signal.SIGSTOP else "60s"
    with Copy("src", "one", "two", "three", COPPICE_TIMEOUT=timeout) as job:
        with job.signalled(1, ending, "one/b", fcntl.DN_MODIFY) as victim:
            assert job.finish(0, 2, 3).codes == [PARTIAL, COMPLETE, COMPLETE], job.texts
            victim.send_signal(signal.SIGCONT)
        assert job.outcome(1).code != COMPLETE
    assert job.column("status") == ["lost", "complete", "complete"]
    assert "rank 1" in job.column("error")[0]
    assert picture("two") == picture("three") == picture("src")
    assert not Path("one/b/big").exists()


@pytest.mark.usefixtures("long_copy")
def test_the_side_with_the_source_goes_on_though_it_is_the_smaller():
    with Copy("src", "one", "two", "two", "two", COPPICE_TIMEOUT="3s") as job:
        with root_stopped_before_either_is_whole(job) as root:
            for rank in (2, 3, 4):
                job.ranks[rank].send_signal(signal.SIGSTOP)
            root.send_signal(signal.SIGCONT)
        assert job.finish(0, 1).codes == [PARTIAL, COMPLETE], job.texts
    assert job.column("status") == ["complete", "lost", "lost", "lost"]
    assert picture("one") == picture("src")


@pytest.mark.usefixtures("long_copy")
def test_a_rank_takes_over_from_a_lost_one_that_shared_its_destination():
    with Copy("src", "one", "one") as job:
        with job.signalled(0, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY) as root:
            writer = 1 if has_file_open_in(job.ranks[1], "one/b") else 2
            job.ranks[writer].kill()
            root.send_signal(signal.SIGCONT)
        assert job.finish(0, 3 - writer).codes == [PARTIAL, COMPLETE], job.texts
    assert picture("one") == picture("src")


@pytest.mark.usefixtures("long_copy")
def test_all_say_so_if_rank_0_is_lost():
    job = Copy("src", "one", "one")
    with job, job.signalled(0, signal.SIGKILL, "one/b", fcntl.DN_MODIFY):
        assert job.finish(1, 2).codes == [FAILED, FAILED], job.texts
    assert all("rank 0, which has the source, was lost" in text for text in job.texts)


@pytest.mark.usefixtures("long_copy")
def test_each_lost_rank_has_its_own_cause_and_only_what_left_counts_as_sent():
    with Copy("src", "one", "two") as job:
        with root_stopped_before_either_is_whole(job) as root:
            for rank in (1, 2):
                job.ranks[rank].kill()
                job.ranks[rank].wait()
            root.send_signal(signal.SIGCONT)
        assert job.finish(0).codes == [FAILED], job.texts
    first, second = job.column("error")
    assert ("rank 1" in first, "rank 2" in second, first != second) == (True, True, True)
    arrived = sum(file.stat().st_size for file in Path().glob("[ot]*/**/*"))
    assert job.summary["bytes_sent"] <= arrived + (49 << 20)  # which a receiver may hold unwritten


@pytest.mark.usefixtures("long_copy")
def test_the_dead_and_the_silent_are_told_apart():
    with Copy("src", "one", "two", "two", "two", COPPICE_TIMEOUT="3s") as job:
        with root_stopped_before_either_is_whole(job) as root:
            job.ranks[3].send_signal(signal.SIGSTOP)
            for rank in (2, 4):
                job.ranks[rank].kill()
                job.ranks[rank].wait()
            root.send_signal(signal.SIGCONT)
        assert job.finish(0, 1).codes == [PARTIAL, COMPLETE], job.texts
    errors = job.column("error")[1:]
    assert [error.split(" (")[0] for error in errors] == ["rank 2", "rank 3", "rank 4"], errors
    assert ["COPPICE_TIMEOUT" in error for error in errors] == [False, True, False], errors


def test_a_signal_counts_what_left_in_a_short_copy():
    make("src", {"a": noise(1 << 20) * 9, "b/rest": noise(1 << 20) * 24})
    os.makedirs("one/b")
    with Copy("src", "one") as job, job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY):
        job.ranks[0].terminate()
        assert 7 << 20 < job.finish(0).summary["bytes_sent"] <= 33 << 20


@pytest.mark.usefixtures("long_copy")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_prints_the_summary_even_if_a_rank_is_frozen(number):
    with Copy("src", "one") as job:
        job.words[:0] = ["env", "--default-signal"]
        with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY):
            job.ranks[0].send_signal(number)
            assert job.finish(0).codes == [-number], job.texts
    assert (job.summary["status"], job.column("status")) == ("failed", ["failed"])
    assert job.summary["source"]["error"] == f"interrupted by {number.name}"
    assert "0 of 1 destination complete" in job.texts[0]


def test_a_rank_takes_only_the_source_that_it_names():
    make("dataset", {"config": b"dataset"})
    with Copy("dataset", "one", "two", "three") as job:
        job.sources[1:] = ["model", "./dataset/", "-"]
        for rank in range(job.size):
            job.launch(rank)
        assert job.finish().codes == [PARTIAL, PARTIAL, COMPLETE, COMPLETE], job.texts
    assert "waits for model, but rank 0 gives dataset" in job.column("error")[0]
    assert sorted(os.listdir()) == ["dataset", "three", "two"]


def test_a_job_may_start_without_a_rank():
    make("src", {"file": b"data"})
    with Copy("src", "one", "two", options=["--start-after", "3"]) as job:
        job.launch(2)
        job.launch(0)
        assert job.finish(0, 2).codes == [PARTIAL, COMPLETE], job.texts
    assert job.column("status") == ["missed", "complete"]
    assert picture("two") == picture("src")


def test_a_tree_with_more_blocks_than_memory_can_track_is_refused():
    os.mkdir("src")
    try:
        for name in range(256):
            with open(f"src/{name}", "wb") as sparse:
                sparse.truncate(15 << 40)
    except OSError:
        pytest.skip("this file system has no files so large")
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") > 700 << 30:
        pytest.skip("this host has the memory")
    run = copy("src", "one")
    shutil.rmtree("src")
    assert (run.codes, os.listdir()) == ([FAILED, FAILED], [])
    assert "need more memory" in run.summary["source"]["error"]


def test_a_missing_source_fails_all_and_makes_nothing():
    run = copy("absent", "one")
    assert run.codes == [FAILED, FAILED]
    assert all("absent: cannot read it: No such file" in text for text in run.texts), run.texts
    assert run.summary["status"] == "failed"
    assert not os.listdir()


def test_a_terminal_gets_a_progress_bar_and_no_json():
    make("src", {"file": noise(BLOCK)})
    screen, terminal = pty.openpty()
    with Copy("src", "one") as job:
        job.launch(1)
        env = {**clean_environment(), **job.env, "RANK": "0"}
        command = [Copy.program, "src", "unused"]
        subprocess.run(command, env=env, stdout=terminal, stderr=terminal, timeout=120, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert b"\rsending [" in shown and b"% of 256.0 KiB" in shown
    assert b"1 of 1 destination complete" in shown and b"{" not in shown


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (["--help"], COMPLETE, "Usage: coppice-cp"),
        (["--version"], COMPLETE, "coppice-cp 0."),
        (["only"], USAGE, "one SOURCE and one DESTINATION"),
        (["--compress", "a", "b"], USAGE, "--compress"),
        (["--exclude=a[b", "a", "b"], USAGE, '"a[b" has a [ with no ]'),
        (["--start-after=soon", "a", "b"], USAGE, '"soon"'),
        (["--publish", "a", "b"], USAGE, "no DESTINATION"),
        (["--stay", "-n", "a", "b"], USAGE, "no --dry-run"),
        ([".", "b"], FAILED, "this is the only rank"),
    ],
)
def test_the_command_line(words, code, said):
    run = subprocess.run(
        [Copy.program, *words], env=clean_environment(), capture_output=True, text=True, timeout=60
    )
    assert (run.returncode, said in run.stdout + run.stderr) == (code, True), run

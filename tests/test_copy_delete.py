"""coppice-cp --delete removes what the source lacks, and nothing else."""

import fcntl
import os
import signal
from pathlib import Path

import pytest
from copies import (
    BLOCK,
    COMPLETE,
    OTHER_HOST,
    PARTIAL,
    PARTIAL_DATA,
    Copy,
    after,
    causes,
    copy,
    make,
    need_local_disk,
    noise,
    paths,
    picture,
)

pytestmark = pytest.mark.usefixtures("copying")
DELETE = ["--delete"]


def test_the_copy_becomes_the_source_and_no_link_is_followed():
    make("src", {"was-dir": b"1", "was-file/in": b"2", "was-link/in": b"3", "was-pipe": b"4"})
    make("one", {"was-dir/deep/file": b"x", "was-file": b"x", "ro/old": b"x", "gone/ro/x": b"x"})
    make(".", {"outside/in": b"safe", "src/ro/new": b"5"})
    for name in ("was-link", "link", "gone/link"):
        os.symlink(os.path.abspath("outside"), f"one/{name}")
    os.mkfifo("one/was-pipe")
    for folder in ("src/ro", "one/ro", "one/gone/ro"):
        os.chmod(folder, 0o555)
    before = picture("outside")
    run = copy("src", "one", "one", "one/", options=DELETE).assert_complete()
    assert (picture("one"), picture("outside")) == (picture("src"), before)
    assert sorted(run.column("deleted")) == [0, 0, 12]


@pytest.mark.parametrize("closed", ["dir", "dir/file"])
def test_nothing_is_deleted_unless_all_of_the_source_was_read(closed):
    make(".", {"src/dir/file": b"new", "one/dir/old": b"old", "one/old": b"old"})
    make(".", {"src/a": b"new", "one/a/in-the-way": b"old"})
    os.chmod(f"src/{closed}", 0)
    dry = copy("src", "one", options=["-n", *DELETE])
    assert (set(causes(dry.summary["source"])), "would delete" in dry.texts[0]) == ({closed}, False)
    run = copy("src", "one", options=DELETE)
    for top in ("src", "one"):
        os.chmod(f"{top}/dir", 0o700)
    assert run.codes == [PARTIAL, PARTIAL], run.texts
    assert paths("one") == {"a", "a/in-the-way", "dir", "dir/old", "old"}
    assert "incomplete" in causes(run.summary["destinations"][0], "warnings")["."]


@pytest.mark.parametrize("more", [[], ["--atomic"]], ids=["in place", "atomic"])
def test_nothing_is_deleted_if_a_file_changes_while_it_is_read(more):
    make(".", {"src/dir/data": noise(3 * BLOCK), "one/dir/old": b"old"})
    with Copy("src", "one", options=[*DELETE, *more]) as job:
        with job.signalled(1, signal.SIGSTOP, "one/dir", fcntl.DN_ACCESS) as writer:
            make("src", {"dir/data": b"changed"})
            writer.send_signal(signal.SIGCONT)
        assert COMPLETE not in job.finish().codes, job.texts
    assert paths("one") == {"dir", "dir/old"}


@pytest.mark.parametrize("mode", ["--delete", "--atomic"])
@pytest.mark.parametrize(
    ("mounts", "destination"),
    [
        ("true", "top"),
        (OTHER_HOST, "top"),
        ("mount --bind top/runs/src/dir other/view", "other"),
        ("mount -t overlay -o lowerdir=other,upperdir=top,workdir=work x two", "two/runs"),
    ],
    ids=["here", "on another host", "mounted", "through an overlay"],
)
def test_a_source_within_the_destination_stays(mode, mounts, destination):
    make("top/runs/src", {"file": b"data", "dir/file": b"data"})
    for folder in ("other/view", "two", "work"):
        os.makedirs(folder)
    before = picture("top/runs/src")
    run = copy("top/runs/src", destination, options=[mode], under={1: after(mounts)})
    assert run.column("status") == [{"--delete": "partial", "--atomic": "failed"}[mode]], run.texts
    assert "refused: it " in run.texts[0]
    assert picture("top/runs/src") == before


def test_what_the_source_excludes_or_links_to_stays():
    make(".", {"src/file": b"1", "src/skipped/file": b"2", "one/blobs/1f": b"3", "one/old": b""})
    os.symlink("../one/blobs/1f", "src/weights")
    os.mkdir("two")
    before = picture("src"), picture("one/blobs")
    options = ["-L", "--exclude=/skipped", "--delete"]
    run = copy("src", "one", "two", options=options, under={2: after("mount -B src/skipped two")})
    assert run.column("status") == ["partial", "failed"], run.texts
    assert (picture("src"), picture("one/blobs")) == before
    assert paths("one") == {"blobs", "blobs/1f", "file", "weights"}


@pytest.mark.parametrize(
    ("mounts", "destination"),
    [
        ("mount -B src/skipped/runs/7 one", "one"),
        (f"{OTHER_HOST}; mount -B src/skipped/runs one", "one/7"),
        ("mount -t overlay -o lowerdir=two,upperdir=src/skipped/runs/7,workdir=work x one", "one"),
    ],
    ids=["mounted", "on another host", "through an overlay"],
)
def test_what_lies_beneath_an_excluded_directory_of_the_source_stays(mounts, destination):
    make("src", {"file": b"new", "skipped/runs/7/file": b"mine", "skipped/runs/7/log": b"mine"})
    for folder in ("one", "two", "work"):
        os.mkdir(folder)
    os.symlink("../../three", "src/skipped/link")
    make("three", {"old": b"old"})
    before = picture("src")
    options = ["--exclude=/skipped", *DELETE]
    run = copy("src", destination, "three", options=options, under={1: after(mounts)})
    assert run.column("error") == ["lies inside the source", None], run.texts
    assert (picture("src"), paths("three")) == (before, {"file"})


def test_no_way_is_cleared_after_a_write_has_failed():
    make(".", {"src/data": b"new", "src/z": b"new", "one/z/in-the-way": b"old"})
    with open(f"one/{PARTIAL_DATA}", "wb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        run = copy("src", "one", options=DELETE)
    assert set(causes(run.summary["destinations"][0])) == {"data", "z"}, run.texts
    assert Path("one/z/in-the-way").read_bytes() == b"old"


def test_files_of_a_running_copy_stay_and_those_of_a_dead_one_go():
    claim = PARTIAL_DATA.replace(".part", "-1.claim")
    theirs = {f"busy/{PARTIAL_DATA}", f"claimed/{claim}"}
    make("one", dict.fromkeys([*theirs, f"dead/{PARTIAL_DATA}"], b"x"))
    make("src", {"file": b"data"})
    with open(f"one/busy/{PARTIAL_DATA}", "rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        run = copy("src", "one", options=DELETE)
    assert set(causes(run.summary["destinations"][0])) == {"busy", "claimed"}
    assert paths("one") == {"file", "busy", "claimed", *theirs}


def test_another_ranks_destination_stays():
    make(".", {"src/file": b"data", "one/in/two/file": b"data", "one/in/old": b"old"})
    run = copy("src", "one", "one/in/two", options=DELETE)
    assert run.codes == [PARTIAL, PARTIAL, COMPLETE], run.texts
    assert paths("one") == {"file", "in", "in/two", "in/two/file"}


def test_a_rank_may_delete_and_protect_for_itself_unless_it_shares():
    make("src", {"file": b"data"})
    for top in ("one", "two", "three"):
        make(top, {"old": b"old", "logs/today": b"mine"})
    own = {1: ["--delete", "--exclude=logs/"], 3: DELETE}
    run = copy("src", "one", "two", "three", "three", own_options=own)
    assert run.column("status") == ["complete", "complete", "failed", "failed"], run.texts
    assert paths("one") == {"file", "logs", "logs/today"}
    assert paths("two") - {"file"} == paths("three") == {"old", "logs", "logs/today"}


def test_a_marker_is_away_while_its_directory_loses_files():
    need_local_disk()
    make("src", {"dir/_SUCCESS": b"", "dir/part-0": b"data"})
    copy("src", "one").assert_complete()
    make("one", {"dir/deep/part-1": b"old"})
    with Copy("src", "one", options=DELETE) as job:
        with job.signalled(1, signal.SIGSTOP, "one/dir/deep", fcntl.DN_DELETE) as writer:
            there = paths("one/dir")
            writer.send_signal(signal.SIGCONT)
        job.finish().assert_complete()
    assert (there, picture("one")) == ({"part-0", "deep"}, picture("src"))


def test_old_data_goes_once_the_pointer_has_left_it():
    need_local_disk()
    make(".", {"src/runs/2/weights": b"new", "one/runs/1/weights": b"old"})
    os.symlink("runs/2", "src/latest")
    os.symlink("runs/1", "one/latest")
    job = Copy("src", "one", options=DELETE)
    with job, job.signalled(1, signal.SIGKILL, "one/runs/1", fcntl.DN_DELETE):
        assert Path("one/latest/weights").read_bytes() == b"new"


def test_a_directory_that_was_swapped_meanwhile_is_not_emptied():
    make(".", {"src/b/data": noise(3 * BLOCK), "one/old/file": b"old", "other/file": b"precious"})
    os.mkdir("one/b")
    with Copy("src", "one", options=DELETE) as job:
        with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY) as writer:
            os.rename("one/old", "away")
            os.rename("other", "one/old")
            writer.send_signal(signal.SIGCONT)
        assert job.finish().codes == [PARTIAL, PARTIAL], job.texts
    assert Path("one/old/file").read_bytes() == b"precious"

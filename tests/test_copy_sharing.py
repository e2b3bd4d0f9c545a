"""Ranks of coppice-cp whose destinations overlap spare each other, whoever is frozen or lost."""

import contextlib
import fcntl
import os
import shutil
import signal
from pathlib import Path

import pytest
from copies import (
    COMPLETE,
    FAILED,
    NOTE_VERSION,
    PARTIAL,
    Copy,
    all_stopped,
    await_line,
    await_stop,
    await_version,
    copy,
    has_lock_open,
    held,
    hung,
    lock_of,
    make,
    make_version,
    need_local_disk,
    own_file,
    picture,
    wait_for,
    watch,
)
from jobs import short_timeout


@pytest.fixture(autouse=True)
def _source(copying):
    need_local_disk()
    make_version("1")


def join(job, destination, *options):
    job.command = [str(job.program), *options, "src", destination]
    job.start(job.size, COPPICE_JOIN="on")
    job.size += 1


def make_versions(top, beneath=""):
    """The directory in which --atomic makes the next version of `top`."""
    versions = own_file(Path(top).parent, Path(top).name, ".versions")
    os.makedirs(versions / beneath)
    versions.chmod(0o700)
    return str(versions / beneath)


def lose_source(job):
    job.ranks[0].kill()
    job.ranks[0].wait()


def await_claim_gone(top):
    """Its time was 0. By now its rank has been told whether it may write."""
    wait_for(lambda: os.stat(top).st_mtime > 0 and len(os.listdir(top)) == 2)


def await_hosts(source, ranks):
    """A rank has a host in the progress once it has heard of the copy."""

    def is_last(line):
        if line["host"]:
            ranks.discard(line["rank"])
        return not ranks

    await_line(source, is_last)


def test_a_late_rank_waits_for_a_frozen_one_that_deletes_around_its_destination():
    shutil.copytree("src", "one/two")
    os.makedirs("one/b")
    os.utime("one/two", (0, 0))
    with Copy("src", "one") as job:
        job.own_options = {1: ["--delete"]}
        with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY) as deleter:
            join(job, "one/two")
            await_claim_gone("one/two")
            join(job, "apart", "--delete", NOTE_VERSION)
            await_version("1", "apart")
            deleter.send_signal(signal.SIGCONT)
        job.finish().assert_complete()
    assert picture("one/two") == picture("src")


@pytest.mark.parametrize("more", [[], ["--atomic"]], ids=["in place", "atomic"])
def test_a_late_rank_does_not_delete_the_copy_of_a_frozen_one(more):
    os.mkdir("one")
    os.mkfifo("gate")
    with Copy("src", "one/two") as job:
        job.own_options = {1: ["--hook=cat gate"]}
        job.launch(0)
        job.launch(1)
        with open("gate", "w"):
            job.ranks[1].send_signal(signal.SIGSTOP)
            join(job, "one", "--delete", *more)
            await_line(job.ranks[0], lambda line: line["rank"] > 1 and line["phase"] == "done")
        job.ranks[1].send_signal(signal.SIGCONT)
        assert job.finish(1, 2).codes == [COMPLETE, PARTIAL], job.texts
    assert picture("one/two") == picture("src")
    assert "another rank writes in it" in job.texts[1]


@pytest.mark.parametrize("extra", [{}, {"logs/old": b"old"}], ids=["new", "with logs"])
def test_ranks_that_share_a_switch_take_turns_once_the_source_is_lost(extra):
    make("data", extra)
    growing = make_versions("data", "next/b")
    sharers = range(2, 6)
    with Copy("src", "whole", *["data"] * 4, options=["--atomic", NOTE_VERSION]) as job:
        for rank in sharers:
            job.launch(rank)
        with all_stopped([job.ranks[rank] for rank in sharers], growing, fcntl.DN_MODIFY) as stop:
            job.launch(0)
            job.launch(1)
            stop()
            with contextlib.ExitStack() as disks:
                for rank in sharers:
                    disks.enter_context(hung(job.ranks[rank]))
                await_version("1", "whole")
                await_hosts(job.ranks[0], set(sharers))
                lose_source(job)
        assert job.finish(*sharers).codes == [COMPLETE] * 4, job.texts
    assert Path("data.log").read_text() == "1111"
    copied = picture("data")
    assert bool(copied[2].pop("logs", None)) == bool(extra)
    assert copied == picture("src")


@pytest.mark.parametrize("more", [[], ["--atomic"]], ids=["in place", "atomic"])
def test_with_the_source_lost_a_late_rank_waits_for_one_that_deletes_around_it(more):
    shutil.copytree("src", "one/two")
    os.mkdir("one/b")
    growing = make_versions("one", "next/b") if more else "one/b"
    with Copy("src", "whole", "one", "one/two", options=[NOTE_VERSION]) as job:
        job.own_options = {2: ["--delete", *more], 3: ["--atomic"]}
        for rank in (1, 2, 3):
            job.launch(rank)
        outer, inner = job.ranks[2], job.ranks[3]
        with (
            watch(inner, signal.SIGSTOP, make_versions("one/two"), fcntl.DN_ACCESS),
            watch(outer, signal.SIGSTOP, growing, fcntl.DN_MODIFY),
        ):
            job.launch(0)
            await_stop(inner)
            await_stop(outer)
        await_version("1", "whole")
        lose_source(job)
        inner.send_signal(signal.SIGCONT)
        outers = lock_of("one", atomic=bool(more))
        wait_for(lambda: has_lock_open(inner, outers) or os.path.exists("one/two.log"))
        outer.send_signal(signal.SIGCONT)
        assert job.finish(2, 3).codes == [COMPLETE] * 2, job.texts
    assert picture("one/two") == picture("src")


@pytest.mark.parametrize("more", [[], ["--atomic"]], ids=["in place", "atomic"])
def test_with_the_source_lost_a_late_rank_does_not_delete_another_ranks_copy(more):
    shutil.copytree("src", "one/two")
    make("one", {"b/old": b"old"})
    with Copy("src", "one", "one/two") as job:
        job.own_options = {1: ["--delete", *more], 2: [NOTE_VERSION]}
        with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_ACCESS) as outer:
            await_version("1", "one/two")
            lose_source(job)
            outer.send_signal(signal.SIGCONT)
        assert job.finish(1, 2).codes == [FAILED, COMPLETE], job.texts
    assert picture("one/two") == picture("src")
    assert os.path.exists("one/b/old") == bool(more)


def test_a_frozen_deleter_keeps_other_jobs_only_from_what_it_may_delete_and_only_while_it_lives():
    make("one", {"b/old": b"old", "mine/old": b"old", "gone/old": b"old"})
    job = Copy("src", "one", options=["--delete", "--exclude=/mine"])
    with job, job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY):
        copy("src", "one/mine").assert_complete()
        assert "may yet change or delete it" in copy("src", "one/gone").column("error")[0]
    copy("src", "one/gone").assert_complete()
    copy("src", "one", options=["--delete"]).assert_complete()
    assert picture("one") == picture("src")


def test_a_stale_lock_that_cannot_be_removed_is_reported():
    lock = lock_of("one", atomic=True)
    lock.mkdir()
    run = copy("src", "one", options=["--atomic"])
    assert run.column("error") == [f"cannot remove the stale lock {lock.name}"]


def test_a_lock_that_cannot_be_opened_is_not_taken_away():
    lock = lock_of("one", atomic=True)
    with held(lock):
        lock.chmod(0)
        assert copy("src", "one", options=["--atomic"]).codes == [FAILED] * 2
        assert lock.exists()


def test_a_dead_lock_does_not_keep_its_directory_from_being_deleted():
    os.makedirs("one/two")
    lock_of("one/two").touch()
    copy("src", "one", options=["--delete"]).assert_complete()
    assert picture("one") == picture("src")


def test_with_the_source_lost_a_dead_lock_does_not_prevent_a_switch():
    os.makedirs("one/b")
    lock_of("one/b").touch()
    with Copy("src", "whole", "one", options=["--atomic", NOTE_VERSION]) as job:
        with job.signalled(2, signal.SIGSTOP, "one/b", fcntl.DN_ACCESS) as late:
            await_version("1", "whole")
            lose_source(job)
            late.send_signal(signal.SIGCONT)
        assert job.finish(1, 2).codes == [COMPLETE] * 2, job.texts
    assert picture("one") == picture("src")


def test_with_the_source_lost_a_lock_that_lasts_does_not_keep_the_job_from_ending():
    lock = lock_of("one")
    with held(lock), Copy("src", "one", **short_timeout("12s")) as job:
        job.launch(0)
        job.launch(1)
        wait_for(lambda: job.ranks[1].poll() is not None or has_lock_open(job.ranks[1], lock))
        lose_source(job)
        assert job.finish(1).codes == [FAILED], job.texts
    assert not os.path.exists("one/version")

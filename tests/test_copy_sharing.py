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
    NOTE_VERSION,
    PARTIAL,
    PARTIAL_DATA,
    Copy,
    all_stopped,
    await_line,
    await_version,
    hung,
    make_version,
    need_local_disk,
    picture,
    wait_for,
)


@pytest.fixture(autouse=True)
def _source(copying):
    need_local_disk()
    make_version("1")


def join(job, destination, *options):
    job.command = [str(job.program), *options, "src", destination]
    job.start(job.size, COPPICE_JOIN="on")
    job.size += 1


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


def test_ranks_that_share_a_switch_take_turns_once_the_source_is_lost():
    growing = PARTIAL_DATA.replace(".part", ".versions/next/b")
    os.makedirs(growing)
    os.chmod(Path(growing).parents[1], 0o700)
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
                job.ranks[0].kill()
                job.ranks[0].wait()
        assert job.finish(*sharers).codes == [COMPLETE] * 4, job.texts
    assert (picture("data"), Path("data.log").read_text()) == (picture("src"), "1111")

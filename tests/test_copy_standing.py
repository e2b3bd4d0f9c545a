"""In a standing job of coppice-cp, each receiver ends with the latest version, or says why not."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from copies import (
    AS_USER,
    BLOCK,
    COMPLETE,
    FAILED,
    NOTE_VERSION,
    PARTIAL,
    PARTIAL_DATA,
    Copy,
    all_stopped,
    await_stop,
    await_version,
    has_lock_open,
    held,
    lock_of,
    make,
    make_version,
    need_local_disk,
    noise,
    picture,
    wait_for,
    watch,
)
from jobs import clean_environment

pytestmark = pytest.mark.usefixtures("copying")


class Standing(Copy):
    def __init__(self, *destinations, options=("--atomic",), **env):
        super().__init__("-", *destinations[1:], options=["--stay", *options, NOTE_VERSION], **env)
        self.destinations = list(destinations)
        for rank in range(self.size):
            self.launch(rank)

    def publish(self, version, *options, source="src"):
        make_version(version)
        run = subprocess.run(
            [self.program, "--publish", "--delete", *options, source],
            env={**clean_environment(), **self.env},
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert run.stdout, run.stderr
        self.summary = json.loads(run.stdout)
        return run.returncode

    def join(self, destination, **env):
        self.command = [*AS_USER, *self.words, "-", destination]
        handle = max(self.ranks) + 1
        self.start(handle, **(env or {"COPPICE_JOIN": "on"}))
        return self.ranks[handle]


@contextlib.contextmanager
def sharers_stopped(job):
    """Process 3 publishes version 1. Rank 0 takes it, and ranks 1 and 2 stop as they write it."""
    sharers = [job.ranks[1], job.ranks[2]]
    with all_stopped(sharers, "one/b", fcntl.DN_MODIFY) as stop:
        job.command = [str(job.program), "--publish", "src"]
        job.start(3)
        stop()
        await_version("1", "whole")
        yield sharers


def first_verdict(receiver):
    return next(line for line in receiver.stdout if ": version " in line)


def test_receivers_stay_and_one_that_was_away_catches_up_from_the_others():
    with Standing("one", "two", "three") as job:
        assert job.publish("1") == COMPLETE
        assert job.column("rank") == [0, 1, 2]
        job.ranks[0].kill()  # which let others in
        job.outcome(0)
        assert job.publish("2") == COMPLETE
        assert job.summary["bytes_sent"] == 2 * BLOCK + 1
        assert job.publish("3", source="absent") != COMPLETE
        assert job.publish("3") == COMPLETE
        job.command[-1] = "one"
        job.start(0, COPPICE_JOIN="on")
        await_version("3", "one")
        job.ranks[2].kill()
        job.outcome(2)
        os.unlink("three/b/new")
        job.launch(2)  # as it was at first
        await_version("33", "three")
    assert [Path(f"{top}.log").read_text() for top in ("one", "two")] == ["13", "123"]
    assert [picture(top) for top in ("one", "two", "three")] == [picture("src")] * 3


def test_a_publisher_does_not_wait_for_a_frozen_receiver_which_catches_up():
    with Standing("one", "two", "three") as job:
        assert job.publish("1") == COMPLETE
        job.ranks[2].send_signal(signal.SIGSTOP)
        assert job.publish("2") == PARTIAL
        assert job.column("status") == ["complete", "complete", "missed"]
        job.ranks[2].send_signal(signal.SIGCONT)
        await_version("12", "three")
    assert picture("three") == picture("src")


def test_a_destination_that_has_the_inode_of_a_deleted_source_is_filled():
    need_local_disk()
    with Standing("one") as job:
        assert job.publish("1") == COMPLETE
        inode = os.stat("src").st_ino
        shutil.rmtree("src")
        for heir in (f"heir{number}" for number in range(500)):
            os.mkdir(heir)
            if os.stat(heir).st_ino == inode:
                break
        else:
            pytest.skip("this file system has not used the inode number again")
        assert first_verdict(job.join(heir)).endswith("is in place\n")
    assert picture(heir) == picture("one")


def test_a_source_that_has_changed_since_is_neither_complete_nor_written():
    with Standing("one") as job:
        assert job.publish("1") == COMPLETE
        make("src", {"version": b"the next"})
        mine = picture("src")
        assert "changed since it was listed" in first_verdict(job.join("src"))
    assert (picture("src"), Path("src.log").exists()) == (mine, False)


def test_a_receiver_that_found_bytes_nowhere_tries_again_when_another_joins():
    with Standing("one") as job:
        assert job.publish("1") == COMPLETE
        os.rename("one/b/new", "aside")
        assert "no rank has the rest" in first_verdict(job.join("two"))
        assert not Path("two").exists()
        os.rename("aside", "one/b/new")
        job.join("three")
        await_version("1", "two", "three")
    assert picture("two") == picture("src")


def test_all_that_share_a_destination_run_their_hooks_after_another_try():
    need_local_disk()
    big = noise(1 << 20) * 56  # more than a receiver asks for ahead
    make("src", {"version": b"1", "b/big": big})
    os.makedirs("one/b")
    with Standing("whole", "one", "one", options=[]) as job:
        with sharers_stopped(job) as sharers:
            job.ranks[3].kill()
            job.outcome(3)
            os.truncate("whole/b/big", 0)
        assert not any("is in place" in first_verdict(rank) for rank in sharers)
        Path("whole/b/big").write_bytes(big)
        job.join("two")
        await_version("11", "one")
    assert picture("one") == picture("src")


@pytest.mark.parametrize("options", [[], ["--delete"]], ids=["writing", "deleting"])
def test_a_frozen_writer_cannot_wake_to_spoil_a_later_version(options):
    need_local_disk()
    make(".", {"one/back": b"data", "one/b/old": b"old"})
    make_version("1")
    with Standing("whole", "one", "one", options=options) as job:
        with sharers_stopped(job) as sharers:
            other = min(sharers, key=lambda rank: has_lock_open(rank, lock_of("one")))
            other.send_signal(signal.SIGCONT)
            job.ranks[3].kill()
            make("src", {"back": b"data"})
            assert job.publish("2") == PARTIAL
            assert job.column("status").count("complete") == 1, job.summary
        await_version("22", "one")
    assert picture("one") == picture("src")


def test_receivers_that_were_locked_out_catch_up_once_the_lock_is_free():
    with Standing("whole", *["one"] * 3) as job:
        with held(lock_of("one", atomic=True)):
            assert job.publish("1") == PARTIAL
            assert job.column("status").count("complete") == 1, job.summary
        await_version("111", "one")
    assert picture("one") == picture("src")


def test_a_version_that_was_not_switched_to_does_not_keep_out_the_next():
    versions = PARTIAL_DATA.replace(".part", ".versions")
    make(".", {"src/data": b"data", f"{versions}/next/{PARTIAL_DATA}": b""})
    os.chmod(versions, 0o700)
    with Standing("data") as job:
        with open(f"{versions}/next/{PARTIAL_DATA}") as partial:
            fcntl.flock(partial, fcntl.LOCK_EX)
            assert job.publish("1") == FAILED
        assert job.column("error") == ["not switched, since the copy is incomplete"]
        assert job.publish("2") == COMPLETE, job.summary
    assert picture("data") == picture("src")


def test_the_only_receiver_goes_on_after_a_pause():
    with Standing("one") as job:
        assert job.publish("1") == COMPLETE
        job.ranks[0].send_signal(signal.SIGSTOP)
        time.sleep(2)
        job.ranks[0].send_signal(signal.SIGCONT)
        assert job.publish("2") == COMPLETE
    assert picture("one") == picture("src")


def test_another_publisher_is_no_destination():
    os.mkfifo("one.log")  # which holds the hook up
    with ThreadPoolExecutor() as pool, Standing("one") as job:
        first = pool.submit(job.publish, "1")
        wait_for(Path("one").exists)
        assert job.publish("1", source="absent") == FAILED
        assert (job.column("rank"), Path("one.log").read_text()) == ([0], "1")
        assert (first.result(), job.column("rank")) == (COMPLETE, [0])


def test_receivers_that_slept_through_a_restart_bring_no_old_version_back():
    with Standing("one", "two", "three", "four") as job:
        assert [job.publish(version) for version in "12"] == [COMPLETE] * 2
        for rank in (2, 3):
            job.ranks[rank].send_signal(signal.SIGSTOP)
        for rank in (0, 1):
            job.ranks[rank].kill()
            job.outcome(rank)
        job.env["WORLD_SIZE"] = "1"
        job.launch(0)
        assert job.publish("3") == COMPLETE
        time.sleep(3)
        for rank in (2, 3):
            job.ranks[rank].send_signal(signal.SIGCONT)
        await_version("123", "one", "three", "four")
    assert picture("one") == picture("three") == picture("src")


def test_a_job_that_was_split_three_ways_comes_together_again():
    def ends_with(version, words=None):
        """On a busy machine, such a short timeout may cost a try."""
        with contextlib.suppress(AssertionError):
            code = job.publish(version)
            return (
                code == FAILED and words in json.dumps(job.summary) if words else code == COMPLETE
            )
        return False

    def have_caught_up():
        with contextlib.suppress(OSError):
            return picture("one") == picture("two") == picture("three") == picture("src")
        return False

    with Standing("one", "two", "three", COPPICE_TIMEOUT="4s", COPPICE_START_AFTER="120s") as job:
        wait_for(lambda: ends_with("1"))
        await_version("1", "one", "two", "three")
        for rank in (1, 2):
            job.ranks[rank].send_signal(signal.SIGSTOP)
        assert any("still trying to join" in line for line in job.ranks[0].stdout)
        wait_for(lambda: ends_with("2", "out of reach"))
        assert "2" not in Path("one.log").read_text()
        for rank in (1, 2):
            job.ranks[rank].send_signal(signal.SIGCONT)
        wait_for(lambda: ends_with("3"))
        wait_for(have_caught_up)


def test_a_publisher_that_was_frozen_while_another_came_ends_and_changes_nothing():
    make("old", {"version": b"0", "b/file": b"data"})
    with Standing("one") as job:
        assert job.publish("1") == COMPLETE
        job.ranks[0].send_signal(signal.SIGSTOP)  # so that nobody is let in before the watch is set
        job.command = [str(job.program), "--publish", "old"]
        job.start(1)
        with watch(job.ranks[1], signal.SIGSTOP, "old/b", fcntl.DN_ACCESS):
            job.ranks[0].send_signal(signal.SIGCONT)
            await_stop(job.ranks[1])
        assert job.publish("2") == COMPLETE
        job.ranks[1].send_signal(signal.SIGCONT)
        assert job.outcome(1).code == FAILED
        assert first_verdict(job.join("two")).endswith("version 2 is in place\n")
    assert picture("one") == picture("two") == picture("src")


def test_two_receivers_that_were_given_one_rank_both_get_each_version():
    with Standing("one", "two") as job:
        assert job.publish("1") == COMPLETE
        job.join("twin", RANK="1")
        await_version("1", "twin")
        assert job.publish("2") == COMPLETE
        assert job.column("path") == ["one", "two", "twin"]
    assert picture("two") == picture("twin") == picture("src")


def test_a_receiver_that_was_started_in_its_destination_follows_a_switch():
    os.mkdir("one")
    with Standing("other") as job:
        job.command = ["env", "-C", "one", str(job.program), "--stay", "-", "."]
        job.start(1, COPPICE_JOIN="on")
        assert job.publish("1", "--atomic") == COMPLETE
        assert first_verdict(job.ranks[1]).endswith("is in place\n")
        assert job.publish("2") == COMPLETE
    assert picture("one") == picture("src")

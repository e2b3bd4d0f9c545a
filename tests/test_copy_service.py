"""In coppice-cp nobody waits for the slowest, and ranks come and go."""

import fcntl
import os
import shutil
import signal
from pathlib import Path

import pytest
from copies import (
    COMPLETE,
    NOTE_VERSION,
    Copy,
    await_line,
    await_version,
    copy,
    hung,
    make,
    make_version,
    need_local_disk,
    noise,
    picture,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("copying")
SITES = """
    place = [{name = "near", ranks = 0}, {name = "far", ranks = "1-3"}]
    link = [{from = "near", to = "far"}]
"""


@pytest.mark.parametrize("event", [fcntl.DN_ACCESS, fcntl.DN_MODIFY], ids=["preparing", "writing"])
def test_a_frozen_rank_is_named_and_delays_only_itself(event):
    make_version("1")
    os.makedirs("one/b")
    own = {2: ["--atomic"], 3: ["--atomic"]}
    with Copy("src", "one", "two", "two", options=["--delete", NOTE_VERSION]) as job:
        job.own_options = own
        with job.signalled(1, signal.SIGSTOP, "one/b", event) as victim:
            await_version("11", "two")
            assert picture("two") == picture("src")
            await_line(job.ranks[0], lambda line: line["rank"] == 1 and line.get("lagging"))
            victim.send_signal(signal.SIGCONT)
        assert job.finish().codes == [COMPLETE] * 4, job.texts
    assert picture("one") == picture("src")


def test_a_late_rank_leaves_alone_what_another_has_written_at_its_destination():
    make_version("1")
    os.makedirs("one/b")
    with Copy("src", "one", "one", options=["--delete"]) as job:
        job.own_options = {2: [NOTE_VERSION]}
        with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_ACCESS) as victim:
            await_version("1", "one")
            victim.send_signal(signal.SIGCONT)
        job.finish().assert_complete()
    assert (picture("one"), sum(job.column("files_written"))) == (picture("src"), 3)


def test_a_late_rank_waits_for_one_that_deletes_around_its_destination():
    need_local_disk()
    make_version("1")
    shutil.copytree("src", "one/two")
    os.makedirs("one/b")
    os.utime("one/two", (0, 0))
    with Copy("src", "one") as job:
        job.own_options = {1: ["--delete"]}
        with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY) as deleter, hung(deleter):
            job.command = [str(job.program), "src", "one/two"]
            job.start(2, COPPICE_JOIN="on")
            # Its claim has come and gone.
            wait_for(lambda: os.stat("one/two").st_mtime > 0 and len(os.listdir("one/two")) == 2)
        job.size = 3
        job.finish().assert_complete()
    assert picture("one/two") == picture("src")


def test_a_rerun_takes_from_the_site_what_one_of_its_hosts_lacks():
    make_version("1")
    Path("sites.toml").write_text(SITES)
    copy("src", "one", "two").assert_complete()
    with Copy("src", "one", "two", "three", COPPICE_NETWORK="sites.toml") as job:
        for rank in range(job.size):
            job.launch(rank)
        job.finish().assert_complete()
    assert (job.column("files_written"), picture("three")) == ([0, 0, 3], picture("src"))
    assert job.summary["bytes_sent"] < job.summary["bytes"]


def test_the_rest_finish_if_the_source_is_lost_after_its_bytes_are_out():
    make("src", {"version": b"1", "b/big": noise(1 << 20) * 56})
    os.makedirs("one/b")
    with Copy("src", "one", "two", options=[NOTE_VERSION]) as job:
        with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY) as victim:
            await_version("1", "two")
            job.ranks[0].kill()
            job.ranks[0].wait()
            victim.send_signal(signal.SIGCONT)
        assert job.finish(1, 2).codes == [COMPLETE, COMPLETE], job.texts
    assert picture("one") == picture("src")
    assert Path("one.log").read_text() == "1"


def test_latecomers_join_a_running_copy_though_a_rank_is_frozen():
    make_version("1")
    os.makedirs("one/b")
    with Copy("src", "one", "two", "three", options=["--start-after=3", NOTE_VERSION]) as job:
        job.size = 3  # so rank 3 misses the start
        with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY) as victim:
            await_version("1", "two")
            job.launch(3)
            await_version("1", "three")
            job.command[-1] = "four"
            job.start(4, COPPICE_JOIN="on")
            await_version("1", "four")
            victim.send_signal(signal.SIGCONT)
        job.size = 5
        job.finish().assert_complete()
    assert job.column("rank")[:3] == [1, 2, 3]
    assert [picture(top) for top in ("one", "two", "three", "four")] == [picture("src")] * 4


def test_a_large_site_is_served_though_most_of_its_ranks_only_share():
    """Its later ranks talk to few others, and those may have nothing to pass on."""
    make_version("1")
    Path("sites.toml").write_text(SITES.replace("1-3", "1-18"))
    tops = ["shared"] * 15 + ["one", "two", "three"]
    with Copy("src", *tops, COPPICE_NETWORK="sites.toml") as job:
        for rank in range(job.size):
            job.launch(rank)
        job.finish().assert_complete()
    assert all(picture(top) == picture("src") for top in set(tops))

"""coppice-cp switches a tree at once, runs a hook, and tells of its progress."""

import fcntl
import json
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from copies import (
    BLOCK,
    COMPLETE,
    FAILED,
    PARTIAL,
    Copy,
    after,
    copy,
    make,
    need_local_disk,
    noise,
    paths,
    picture,
)
from jobs import clean_environment

pytestmark = pytest.mark.usefixtures("copying")
EXACT = ["--atomic", "--delete"]
# Where version 1 keeps the other versions of a destination called "data".
VERSIONS = ".coppice-cp-v1-3a6eb0790f39ac87c94f3856b2dd2c5d.versions"


def test_a_reader_keeps_the_old_version_and_only_changes_are_sent():
    big = noise(8 * BLOCK)
    make("src", {"same": big, "edited": big, "mode": big, "ro/gone": b"1", "kind/in": b"2"})
    os.link("src/same", "src/twin")
    os.symlink("same", "src/link")
    for folder in ("src/ro", "src"):
        os.chmod(folder, 0o555)
    copy("src", "data", "data/", options=EXACT).assert_complete()
    old = picture("src")
    assert (picture("data"), sorted(os.listdir())) == (old, ["data", "src"])

    for folder in ("src/ro", "src"):
        os.chmod(folder, 0o755)
    os.rename("src/ro/gone", "src/ro/come")
    os.rename("src/kind", "away")
    make("src", {"edited": big[:-1] + b"!", "kind": b"3"})
    os.chmod("src/mode", 0o600)
    reader = os.open("data", os.O_RDONLY)
    unchanged = os.stat("data/same").st_ino
    run = copy("src", "data", options=[*EXACT, "--sync"]).assert_complete()
    assert (run.summary["bytes_sent"], run.column("deleted")) == (BLOCK + 2, [3])
    assert (picture("data"), os.stat("data/twin").st_ino) == (picture("src"), unchanged)
    assert stat.S_IMODE(os.stat(VERSIONS).st_mode) == 0o700

    top = os.stat("data").st_ino
    assert copy("src", "data", options=EXACT).assert_complete().summary["bytes_sent"] == 0
    assert (os.stat("data").st_ino, picture(".", reader)) == (top, old)
    os.close(reader)

    second = picture("src")
    make("src", {"kind": b"4"})
    copy("src", "data", options=EXACT).assert_complete()
    assert (picture("data"), picture(VERSIONS)[2]) == (picture("src"), {"previous": second})


def test_an_interrupted_switch_leaves_the_old_version_and_resumes():
    need_local_disk()
    make("src", {"a": b"old", "b/big": b"old", "c": noise(BLOCK)})
    copy("src", "data", options=EXACT).assert_complete()
    old = picture("data")
    make("src", {"a": noise(BLOCK, 1), "b/big": noise(12 * BLOCK), "brief/file": b"1"})
    cut = copy("src", "data", options=EXACT, under={1: ["prlimit", f"--fsize={5 * BLOCK}"]})
    assert (cut.codes, picture("data")) == ([FAILED, FAILED], old), cut.texts
    assert cut.column("error") == ["not switched, since the copy is incomplete"]

    os.rename("src/brief", "away")
    job = Copy("src", "data", options=EXACT)
    with job, job.signalled(1, signal.SIGKILL, f"{VERSIONS}/next/b", fcntl.DN_MODIFY):
        assert picture("data") == old
    last = copy("src", "data", options=EXACT).assert_complete()
    assert 0 < last.summary["bytes_sent"] <= 7 * BLOCK
    assert picture("data") == picture("src")


def test_what_the_source_lacks_is_carried_over_unless_it_is_to_be_deleted():
    make(".", {"src/dir/file": b"1", "data/dir/old": b"2", "data/mine/logs/today": b"3"})
    os.symlink("nowhere", "data/mine/link")
    os.chmod("data/mine", 0o550)
    mine = picture("data/mine")
    copy("src", "data", options=["--atomic"]).assert_complete()
    assert (picture("data/mine"), paths("data/dir")) == (mine, {"file", "old"})
    copy("src", "data", options=[*EXACT, "--exclude=logs"]).assert_complete()
    assert paths("data") == {"dir", "dir/file", "mine", "mine/logs", "mine/logs/today"}


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda: os.chmod("src/a", 0), "the source is incomplete"),
        (lambda: os.mkfifo("src/pipe"), "the source is incomplete"),
        (lambda: make("data", {"b/mine": b"mine"}), "b: it is in the way"),
        (lambda: os.chmod(VERSIONS, 0o755), "not private"),
    ],
    ids=["unread", "unlisted", "in the way", "open to others"],
)
def test_nothing_is_switched_after_a_problem(spoil, said):
    make(".", {"src/a": b"new", "src/b": b"new", "data/a": b"old"})
    os.mkdir(VERSIONS, 0o700)
    spoil()
    old = picture("data")
    run = copy("src", "data", options=["--atomic", "--hook=touch ran"])
    assert (run.codes, picture("data")) == ([FAILED, FAILED], old), run.texts
    assert said in run.column("error")[0]
    assert not Path("ran").exists()


def test_a_switch_spares_another_job_a_mount_and_a_source_among_its_versions():
    make(".", {"src/a": b"new", "data/disk/a": b"old", f"{VERSIONS}/previous/a": b"older"})
    os.chmod(VERSIONS, 0o700)
    before = picture("data"), picture(VERSIONS)
    held = os.open(VERSIONS, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    assert copy("src", "data", options=EXACT).column("error") == [
        "another coppice-cp is writing it"
    ]
    os.close(held)
    assert "it is the source" in copy(f"{VERSIONS}/previous", "data", options=EXACT).texts[0]
    run = copy("src", "data", options=EXACT, under={1: after("mount --bind data data")})
    assert "it is a mount point" in run.column("error")[0]
    assert (picture("data"), picture(VERSIONS)) == before


@pytest.mark.parametrize("inner", [[], ["--atomic"]], ids=["in place", "atomic"])
def test_a_switch_does_not_take_away_another_ranks_new_destination(inner):
    make(".", {"src/a": b"new", "data/a": b"old"})
    run = copy("src", "data", "data/two", own_options={1: EXACT, 2: inner})
    assert run.column("status") == ["failed", "complete"], run.texts
    assert "another rank writes in it" in run.column("error")[0]
    assert (Path("data/a").read_bytes(), picture("data/two")) == (b"old", picture("src"))


def test_a_hook_is_each_ranks_own_and_gets_its_paths_as_text():
    make("the $(source)", {"file": b"data"})
    odd = 'it\'s $(touch injected); "x"'
    hook = '--hook=cd "$COPPICE_CP_DESTINATION" && echo "$(cat file) of $COPPICE_CP_SOURCE in $PWD"'
    own = {0: ["--hook=touch sent"], 1: [hook], 2: [hook]}
    run = copy("the $(source)", odd, odd, "two", options=["--atomic"], own_options=own)
    said = f"data of the $(source) in {Path.cwd() / odd}\n"
    assert run.assert_complete().texts[1:] == [said, said, ""]
    assert set(os.listdir()) == {"the $(source)", odd, "two"}


def test_a_hook_that_fails_is_reported_for_its_rank_alone():
    make("src", {"file": b"data"})
    own = {1: ["--hook=exit 7"], 3: ["--hook=kill -TERM $$"]}
    run = copy("src", "one", "one", "two", own_options=own)
    assert run.codes == [PARTIAL, PARTIAL, COMPLETE, PARTIAL], run.texts
    errors = ["the hook exited with 7", None, "the hook died of signal 15"]
    assert run.column("hook_error") == errors
    assert picture("one") == picture("two") == picture("src")


def test_progress_names_the_host_that_is_behind_and_leaves_the_summary_alone():
    make("src", {os.fsdecode(b"\xff"): noise(3 * BLOCK)})
    os.mkfifo("gate")
    gate = os.open("gate", os.O_RDWR)
    with Copy("src", "one", "two") as job:
        job.own_options = {2: ["--hook=read line <gate"]}
        job.launch(1)
        job.launch(2)
        with subprocess.Popen(
            ["timeout", "240", Copy.program, "src", "unused"],
            env={**clean_environment(), **job.env, "RANK": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as root:
            assert root.stderr
            latest = {}
            try:
                while [latest.get(rank, {}).get("phase") for rank in (1, 2)] != ["done", "hook"]:
                    line = json.loads(root.stderr.readline())
                    latest[line["rank"]] = line
            finally:
                os.write(gate, b"\n")
            summary, _ = root.communicate()
        assert job.finish(1, 2).codes == [COMPLETE, COMPLETE]
    os.close(gate)
    assert json.loads(summary)["status"] == "complete"
    del latest[2]["seconds"]
    assert latest[2] == {
        **{"type": "progress", "rank": 2, "host": os.uname().nodename, "phase": "hook"},
        **{"bytes": 3 * BLOCK, "total": 3 * BLOCK},
    }

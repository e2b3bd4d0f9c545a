"""What coppice-cp has in common with rsync: patterns, links, holes and dry runs."""

import os
import shutil
from pathlib import Path

import pytest
from copies import (
    BLOCK,
    COMPLETE,
    PARTIAL,
    PARTIAL_DATA,
    after,
    causes,
    copy,
    make,
    noise,
    overwrite,
    paths,
    picture,
    rsync,
)

pytestmark = pytest.mark.usefixtures("copying")
NAMES = ["a.o", "a.c", ".o", "foo/bar", "foo/x/bar", "foo/x/y/bar", "foo/x/b.c", "sub/foo/bar"]
NAMES += ["sub/a.o", "sub/x/foo", "xfoo/bar", "b\\c", "b*", "[x]", "]", "7", "é", "- a", "a b"]


@pytest.mark.parametrize(
    "rules",
    [
        ["*.o", "é", "a b", ""],
        ["/foo", "/*.o"],
        ["foo/"],
        ["foo/bar", "x/*/"],
        ["foo/*/bar"],
        ["/foo/**/bar"],
        ["foo/**"],
        ["**/foo", "**.c"],
        ["oo**bar", "x**r"],
        ["foo/***"],
        ["?", "a.[!c]", "foo?bar"],
        ["[[:digit:]]", "[]]", "[a-b].[^o]", "\\[x]"],
        ["b\\c", "b\\*"],
        ["+ */", "+ *.c", "*"],
        ["*.c", "!", "- - a"],
    ],
    ids=" ".join,
)
def test_patterns_leave_out_and_protect_what_they_do_with_rsync(rules):
    make("src", dict.fromkeys(NAMES, b"new"))
    for top in ("ours", "theirs"):
        make(top, {f"old/{name}": b"old" for name in NAMES} | {"foo/z.o": b"", "a.o": b"old"})
    options = ["--delete", *(f"--exclude={rule}" for rule in rules)]
    rsync("-aI", *options, "src/", "theirs")
    copy("src", "ours", options=options).assert_complete()
    assert paths("ours") == paths("theirs")
    assert Path("ours/a.o").read_bytes() == Path("theirs/a.o").read_bytes()


def test_what_is_excluded_is_no_problem_and_the_first_rule_decides():
    make("src", {"keep.tmp": b"1", "drop.tmp": b"2", "closed/file": b"3"})
    os.mkfifo("src/pipe.tmp")
    os.chmod("src/closed", 0)
    slow = "--exclude=" + "**a" * 40 + "b"
    make("src", {"a" * 200: b"4"})
    options = ["--include=keep*", "--exclude=*.tmp", "--exclude=closed", slow]
    copy("src", "one", options=options).assert_complete()
    os.chmod("src/closed", 0o700)
    assert paths("one") == {"keep.tmp", "a" * 200}


def make_hub():
    make("hub", {"blobs/1f": noise(2 * BLOCK), "blobs/2e": b"{}", "shared/vocab": b"words"})
    os.makedirs("hub/snapshots/main")
    links = {"weights": "../../blobs/1f", "config": "../../blobs/2e", "text": "../../shared"}
    for name, target in (links | {"alias": "config"}).items():
        os.symlink(target, f"hub/snapshots/main/{name}")


def test_links_that_lead_out_of_the_copy_are_named():
    make_hub()
    run = copy("hub/snapshots/main", "one").assert_complete()
    warnings = causes(run.summary["source"], "warnings")
    assert set(warnings) == {"weights", "config", "text", "alias"}
    assert "warning: hub/snapshots/main/weights: is a link that leads out" in run.texts[0]
    assert "-L" in warnings["weights"]
    assert copy("hub", "two").assert_complete().summary["source"]["warning_count"] == 0
    run = copy("hub", "three", options=["--exclude=1f"]).assert_complete()
    assert causes(run.summary["source"], "warnings") == {
        "snapshots/main/weights": "is a link to something that is not copied"
    }


def test_links_are_followed_as_by_rsync():
    make_hub()
    rsync("-aL", "hub/snapshots/main/", "theirs")
    copy("hub/snapshots/main", "one").assert_complete()
    run = copy("hub/snapshots/main", "one", "hub/blobs/beneath", options=["-L", "--delete"])
    assert run.assert_complete().summary["links"] == 0
    assert picture("one")[2].keys() == picture("theirs")[2].keys()
    for name in ("weights", "config", "alias", "text/vocab"):
        assert picture(f"one/{name}") == picture(f"theirs/{name}")
    assert picture("one") == picture("hub/blobs/beneath")


def test_loops_and_dangling_links_are_reported_and_stop_deleting():
    make(".", {"src/dir/file": b"data", "one/old": b"old"})
    for name, target in {"dir/up": "..", "self": "self", "gone": "nowhere", "skip": "no"}.items():
        os.symlink(target, f"src/{name}")
    run = copy("src", "one", options=["--copy-links", "--delete", "--exclude=skip"])
    assert run.codes == [PARTIAL, PARTIAL], run.texts
    assert causes(run.summary["source"]) == {
        "dir/up": "leads round in a loop, to a directory above it",
        "gone": "is a link that leads nowhere",
        "self": "is a link that leads round in a loop",
    }
    assert paths("one") == {"dir", "dir/file", "old"}


def families(top):
    by_inode = {}
    for path in paths(top):
        by_inode.setdefault(os.lstat(f"{top}/{path}").st_ino, set()).add(path)
    return sorted(sorted(names) for names in by_inode.values())


def test_hard_links_are_kept_and_sent_once():
    make("src", {"a": noise(2 * BLOCK), "_SUCCESS": b"", "latest": b"7", "ro/b": b"b"})
    links = {"ro/a": "a", "z": "a", "ro/deep": "_SUCCESS", "ro/n": "latest", "z.done": "ro/b"}
    for name, first in links.items():
        os.link(f"src/{first}", f"src/{name}")
    os.link("src/ro/b", "outside")
    os.chmod("src/ro", 0o555)
    shutil.copytree("src", "two")  # with separate files
    run = copy("src", "one", "two").assert_complete()
    assert (run.summary["files"], run.summary["bytes"]) == (9, 2 * BLOCK + 2)
    assert run.summary["bytes_sent"] <= 2 * BLOCK + 2
    for change in (lambda: overwrite("src/a", 0, b"new"), lambda: os.chmod("src/a", 0o600)):
        change()
        copy("src", "one", "two").assert_complete()
        for top in ("one", "two"):
            assert (picture(top), families(top)) == (picture("src"), families("src"))
    assert copy("src", "one").assert_complete().column("files_written") == [0]


def test_a_hard_link_that_cannot_be_made_becomes_a_file():
    make("src", {"a": noise(2 * BLOCK + 1), "disk/other": b"x"})
    os.link("src/a", "src/disk/b")
    os.makedirs("one/disk")
    os.mkdir("disk")
    for written in (3, 0):
        run = copy("src", "one", under={1: after("mount --bind disk one/disk")})
        assert run.assert_complete().column("files_written") == [written]
    assert picture("disk") == picture("src/disk")


def make_sparse(path, size, pieces):
    Path(path).parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        file.truncate(size)
        for offset, data in pieces.items():
            os.pwrite(file.fileno(), data, offset)
    if os.stat(path).st_blocks * 512 >= size:
        pytest.skip("this file system has no holes")


def test_holes_are_kept_and_not_sent():
    make_sparse("src/data", 40 * BLOCK + 5, {BLOCK + 70000: b"a", 7 * BLOCK: noise(BLOCK)})
    make_sparse("src/all-hole", BLOCK - 1, {})
    make("src", {"zeros": bytes(BLOCK)})
    make("two", {"data": noise(41 * BLOCK), "all-hole": noise(BLOCK - 1)})
    make("three", {PARTIAL_DATA: noise(41 * BLOCK)})
    run = copy("src", "one", "two", "three").assert_complete()
    assert run.summary["bytes_sent"] == 3 * BLOCK
    overwrite("one/data", 20 * BLOCK, b"damage")
    again = copy("src", "one", "two").assert_complete()
    assert (again.summary["bytes_sent"], again.column("files_written")) == (0, [1, 0])
    for top in ("one", "two", "three"):
        assert picture(top) == picture("src")
        assert os.stat(f"{top}/data").st_blocks * 512 < 3 * BLOCK // 2
        assert os.stat(f"{top}/zeros").st_blocks * 512 >= BLOCK


@pytest.mark.parametrize("more", [[], ["--atomic"]], ids=["in place", "atomic"])
def test_an_earlier_copy_lends_what_is_unchanged_and_stays_as_it_is(more):
    big = noise(4 * BLOCK)
    make("src", {"dir/same": big, "dir/_SUCCESS": b"ok", "edited": big, "mode": b"1"})
    copy("src", "v1").assert_complete()
    old = picture("v1")
    make("src", {"edited": big[:-1] + b"!", "dir/new": b"23"})
    os.chmod("src/mode", 0o600)
    rsync("-ac", "--link-dest=../v1", "src/", "theirs")
    run = copy("src", "v2/", options=["--link-dest=../v1", *more]).assert_complete()
    assert run.summary["bytes_sent"] == BLOCK + 2
    assert (picture("v2"), picture("v1")) == (picture("src"), old)
    for top in ("v2", "theirs"):
        shared = {path for path in paths("v1") if os.path.samefile(f"v1/{path}", f"{top}/{path}")}
        assert shared == {"dir/same", "dir/_SUCCESS"}
    run = copy("src", "v3", options=["--link-dest=../v0", *more]).assert_complete()
    assert "--link-dest ../v0 is no directory" in run.texts[0]


def changes_of_all(top="."):
    return {path: os.lstat(path).st_ctime_ns for path in [".", *paths(top)]}


@pytest.mark.parametrize("more", [[], ["--atomic"]], ids=["in place", "atomic"])
def test_a_dry_run_changes_nothing_and_lists_what_each_would_get_or_lose(more):
    make("src", {"same": b"1", "damaged": noise(3 * BLOCK), "mode": b"2", "ro/was-dir": b"3"})
    os.link("src/same", "src/twin")
    copy("src", "one").assert_complete()
    make(".", {"src/new/file": b"45", "one/old/file": b"x", os.fsdecode(b"one/\xff"): b"x"})
    overwrite("one/damaged", BLOCK, b"damage")
    os.chmod("one/mode", 0o600)
    os.unlink("one/ro/was-dir")
    os.mkdir("one/ro/was-dir")
    for top in ("src", "one"):
        os.utime(top, (1, 1))
        os.utime(f"{top}/ro", (1, 1))
        os.chmod(f"{top}/ro", 0o555)
    before = changes_of_all()

    options = ["-n", "--delete", "--hook=touch ran", *more]
    run = copy("src", "one", "two", "src", options=options).assert_complete()
    assert changes_of_all() == before
    assert (run.summary["dry_run"], run.summary["bytes_sent"]) == (True, 0)
    one, two, same = run.summary["destinations"]
    assert [(each["action"], each["path"]) for each in one["would"]["changes"]] == [
        *(("delete", path) for path in ("old/", "old/file", "ro/was-dir/", r"\xff")),
        ("replace", "damaged"),
        ("adjust", "mode"),
        *(("create", path) for path in ("new/", "new/file", "ro/was-dir")),
    ]
    assert (one["would"]["bytes"], two["would"]["bytes"]) == (BLOCK + 3, run.summary["bytes"])
    assert (two["would"]["change_count"], same["written_by"]) == (len(paths("src")) + 1, 0)
    assert "): would delete old/file\n" in run.texts[0]
    assert copy("src", "one", options=["--delete"]).assert_complete().column("deleted") == [4]


def test_a_rank_refuses_a_copy_that_goes_against_its_own_options():
    make("src", {"config": b"theirs"})
    run = copy("src", "one", "two", "three", own_options={1: ["-n"], 2: ["--exclude=config"]})
    assert run.codes == [PARTIAL, PARTIAL, PARTIAL, COMPLETE], run.texts
    assert run.column("error")[:2] == [
        "this rank was given --dry-run, but rank 0 was not",
        "this rank excludes config, but rank 0 gives it",
    ]
    assert sorted(os.listdir()) == ["src", "three"]

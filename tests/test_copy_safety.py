"""coppice-cp spares its source, widens no access, and calls only a whole copy complete."""

import fcntl
import mmap
import os
import shutil
import signal
import stat
import struct
import uuid
from pathlib import Path

import pytest
from copies import (
    BLOCK,
    COMPLETE,
    FAILED,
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
    picture,
)

pytestmark = pytest.mark.usefixtures("copying")
as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can act as other users")
OWNER, USER, GROUP, MASK, OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20


def set_acl(path, kind, *entries):
    packed = b"".join(struct.pack("<HHi", tag, bits, 4321) for tag, bits in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", struct.pack("<I", 2) + packed)
    except OSError as error:
        pytest.skip(f"this file system has no ACLs: {error}")


def access(path):
    status = os.lstat(path)
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def mode(path):
    return access(path)[2]


@pytest.mark.parametrize(
    ("mounts", "destination", "status"),
    [
        ("mount --bind src/best one", "one", "failed"),
        ("mount --bind src/best one", "one/new", "failed"),
        ("mount --bind src/best one/other", "one", "partial"),
        (OTHER_HOST, "src", "complete"),
        (OTHER_HOST, "src/best", "failed"),
        (OTHER_HOST, "src/best/new", "failed"),
        (f"{OTHER_HOST}; mount --bind src/best one/other", "one", "partial"),
        ("mount -t overlay -o lowerdir=one,upperdir=src/best,workdir=work x two", "two", "failed"),
        ("true", "link", "complete"),
        ("true", "link/best/", "failed"),
    ],
)
def test_no_view_of_the_source_is_written_to(mounts, destination, status):
    make("src", {"weights": b"now", "best/weights": b"best", "other/weights": b"other"})
    for folder in ("one/other", "two", "work"):
        os.makedirs(folder)
    os.symlink("src", "link")
    prefix = after(mounts)
    before = picture("src")
    run = copy("src", destination, under={1: prefix})
    assert run.column("status") == [status], run.texts
    assert run.column("written_by") == [{"complete": 0, "partial": 1, "failed": None}[status]]
    assert picture("src") == before


def test_a_single_file_is_known_under_any_name():
    make(".", {"src/data": b"data"})
    os.link("src/data", "hard")
    os.symlink("src/data", "soft")
    before = os.stat("src/data").st_ino, picture("src")
    run = copy("soft", "hard", "soft", "src/data", "src/beside", under={3: after(OTHER_HOST)})
    assert run.assert_complete().column("written_by") == [0, 0, 0, 4]
    assert (os.stat("src/data").st_ino, picture("src/data")) == (before[0], before[1][2]["data"])


def test_a_file_mounted_from_the_source_keeps_its_mode():
    make(".", {"src/a": b"same", "src/b": b"same", "one/a": b""})
    os.chmod("src/a", 0o777)
    before = picture("src")
    run = copy("src", "one", under={1: after("mount --bind src/b one/a")})
    assert (run.column("status"), picture("src")) == (["partial"], before)


def test_a_destination_that_only_might_be_the_source_is_copied_to():
    make("src", {"read-only/file": b"old"})
    os.chmod("src/read-only", 0o555)
    for folder in ("lower", "upper", "work", "one"):
        os.mkdir(folder)
    overlay = after("mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work x one")
    for contents in (b"first", b"second"):
        make("src", {"read-only/file": contents})
        copy("src", "one/copy", under={1: overlay}).assert_complete()
        assert picture("upper/copy") == picture("src")


@as_root
def test_owners_and_groups_are_kept_or_their_rights_dropped():
    modes = {"team": 0o640, "all-but-team": 0o604, "public": 0o644, "program": 0o6755, ".": 0o2750}
    make("src", {name: b"data" for name in modes if name != "."})
    os.symlink("team", "src/link")
    for name in [*modes, "link"]:
        os.lchown(f"src/{name}", 41500, 42000)
    for name, bits in modes.items():
        os.chmod(f"src/{name}", bits)
    os.mkdir("member")
    os.mkdir("outsider")
    os.chown("member", 41600, 43000)
    os.chown("outsider", 41600, 43000)
    os.chmod("outsider", 0o2755)
    # These two may read anything, so as to reach the program and its scratch folder.
    user = ["setpriv", "--reuid=41600", "--regid=41600", "--inh-caps=+dac_read_search"]
    user += ["--ambient-caps=+dac_read_search"]
    under = {0: [], 1: [], 2: [*user, "--groups=42000"], 3: [*user, "--clear-groups"]}
    with Copy("src", "root", "member/d", "outsider/d", COPPICE_KEY=uuid.uuid4().hex) as job:
        for rank in range(job.size):
            job.launch(rank, ["env", "COPPICE_TRANSPORT=tcp", *under[rank]])
        job.finish().assert_complete()
    for name in [*modes, "link"]:
        assert access(f"root/{name}") == access(f"src/{name}")
        assert access(f"member/d/{name}") == (41600, 42000, mode(f"src/{name}") & ~stat.S_ISUID)
    assert [mode(f"outsider/d/{name}") for name in modes] == [0o600, 0o600, 0o604, 0o705, 0o700]


def test_no_acl_at_either_end_widens_access():
    make("src", dict.fromkeys(["masked", "denied", "plain"], b"data"))
    set_acl("src/masked", "access", (OWNER, 6), (USER, 6), (GROUP, 0), (MASK, 6), (OTHERS, 0))
    set_acl("src/denied", "access", (OWNER, 6), (USER, 0), (GROUP, 4), (MASK, 4), (OTHERS, 4))
    os.chmod("src/plain", 0o640)
    os.mkdir("shared")
    set_acl("shared", "default", (OWNER, 7), (USER, 7), (GROUP, 7), (MASK, 7), (OTHERS, 0))
    copy("src", "shared/one").assert_complete()
    for name, bits in {"masked": 0o600, "denied": 0o600, "plain": 0o640, ".": mode("src")}.items():
        assert mode(f"shared/one/{name}") == bits
        assert "system.posix_acl_access" not in os.listxattr(f"shared/one/{name}")


def test_directories_and_partial_files_are_closed_before_they_are_filled():
    make(".", {"src/b/data": noise(3 * BLOCK), f"one/b/{PARTIAL_DATA}": noise(BLOCK)})
    os.chmod("src", 0o750)
    os.chmod("src/b", 0o700)
    for name in ("one", "one/b", f"one/b/{PARTIAL_DATA}"):
        os.chmod(name, 0o777)
    job = Copy("src", "one")
    with job, job.signalled(1, signal.SIGKILL, "one/b", fcntl.DN_MODIFY):
        assert (mode("one"), mode("one/b")) == (0o750, 0o700)
        assert mode(f"one/b/{PARTIAL_DATA}") == 0o600


@as_root
def test_a_directory_that_cannot_be_closed_is_not_filled():
    make("src", {"secret": b"data"})
    os.chmod("src", 0o700)
    os.mkdir("one")
    os.chmod("one", 0o777)
    os.chown("one", 41600, 41600)
    run = copy("src", "one")
    assert run.codes == [FAILED, FAILED], run.texts
    assert "cannot be closed" in run.column("error")[0]
    assert not os.listdir("one")


@pytest.mark.usefixtures("long_copy")
def test_links_and_markers_come_last():
    make("src", {"_SUCCESS": b"", "b/_SUCCESS": b""})
    os.symlink("b", "src/alias")
    job = Copy("src", "one")
    with job, job.signalled(1, signal.SIGKILL, "one/b", fcntl.DN_MODIFY):
        assert sorted(os.listdir("one")) == ["a", "b"]
        assert not Path("one/b/_SUCCESS").exists()


def test_a_file_that_points_comes_last():
    pointers = {"latest": b"z\n", "latest_iteration.txt": b"7", "resume-from": b"./z/data\r\n"}
    make("src", {**pointers, "_SUCCESS": b"{}", "notes": b"y\n", "z/data": noise(3 * BLOCK)})
    make("one", dict.fromkeys(pointers, b"old"))
    os.mkdir("one/z")
    job = Copy("src", "one")
    with job, job.signalled(1, signal.SIGKILL, "one/z", fcntl.DN_MODIFY):
        files = {file.name: file.read_bytes() for file in Path("one").iterdir() if file.is_file()}
    assert files == {**dict.fromkeys(pointers, b"old"), "notes": b"y\n"}
    copy("src", "one").assert_complete()
    assert picture("one") == picture("src")
    assert copy("src", "one").assert_complete().summary["bytes_sent"] == 0


def test_markers_that_would_fill_the_memory_wait_on_the_disk():
    need_local_disk()
    markers = {f"a/{number}.done": noise(BLOCK, number) for number in range(24)}
    make("src", {**markers, "z/data": b"old"})
    os.makedirs("one/z")
    for sent in (24 * BLOCK + 3, 4):  # the second time, the old ones have to be away for a while
        with Copy("src", "one") as job:
            with job.signalled(1, signal.SIGSTOP, "one/z", fcntl.DN_MODIFY) as writer:
                files = [file.stat() for file in Path(f"/proc/{writer.pid}/fd").iterdir()]
                writer.send_signal(signal.SIGCONT)
            assert job.finish().assert_complete().summary["bytes_sent"] == sent
        assert 8 * BLOCK in [file.st_size for file in files if file.st_nlink == 0]
        assert picture("one") == picture("src")
        make("src", {"a/data": b"1", "z/data": b"new"})


def test_old_markers_are_away_while_old_and_new_data_are_mixed():
    markers = {"_SUCCESS": b"", "b/ok": b"", "b/commit_success.txt": b"yes"}
    others = {"a/_SUCCESS": b"", "b/__init__.py": b"", "b/LOCK": b""}
    make("src", {**markers, **others, "b/part": b"old", "c/data": b"old"})
    copy("src", "one").assert_complete()
    make("src", {"b/part": b"new", "c/data": noise(3 * BLOCK)})
    with Copy("src", "one") as job:
        with job.signalled(1, signal.SIGSTOP, "one/c", fcntl.DN_MODIFY) as writer:
            there = {name for name in markers | others if Path("one", name).exists()}
            writer.send_signal(signal.SIGCONT)
        assert job.finish().assert_complete().summary["bytes_sent"] == 3 + 3 * BLOCK
    assert there == set(others)
    assert picture("one") == picture("src")


def test_an_old_marker_outlasts_a_failure_only_if_its_data_does():
    make("src", {"_SUCCESS": b"", "a": b"old", "b": b"old"})
    copy("src", "one").assert_complete()
    make("src", {"b": b"new"})
    os.chmod("src/b", 0)
    assert copy("src", "one").codes == [PARTIAL, PARTIAL]
    assert Path("one/_SUCCESS").exists()
    make("src", {"a": b"new"})
    assert set(causes(copy("src", "one").summary["destinations"][0])) == {"_SUCCESS"}
    assert not Path("one/_SUCCESS").exists()


def test_links_and_markers_for_what_is_missing_are_held_back():
    for step in ("good", "unread", "unlisted", "blocked"):
        make(f"src/{step}", {"part/weights": b"data", "_SUCCESS": b""})
        os.symlink(step, f"src/to-{step}")
    os.symlink("../../to-unread", "src/good/part/chain")
    os.symlink("good/part/weights", "src/to-file")
    os.chmod("src/unread/part/weights", 0)
    os.chmod("src/unlisted/part", 0)
    os.makedirs("one/blocked/part/weights")
    run = copy("src", "one")
    for top in ("src", "one"):
        os.chmod(f"{top}/unlisted/part", 0o700)
    problems = causes(run.summary["destinations"][0])
    held = {path for path, cause in problems.items() if cause.startswith("held back")}
    steps = ("good", "unread", "unlisted", "blocked")
    assert held == {
        "good/part/chain",
        *(f"to-{s}" for s in steps),
        *(f"{s}/_SUCCESS" for s in steps),
    }
    assert not any(os.path.lexists(f"one/{path}") for path in held)
    assert Path("one/to-file").read_bytes() == b"data"


@pytest.mark.parametrize("blocks", [1, 2, 5])
def test_a_file_torn_through_a_mapping_does_not_appear(blocks):
    make("src", {"data": bytes(blocks * BLOCK)})
    with open("src/data", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = b"A" * len(mapped)  # after this, writing moves none of the file's times
        with Copy("src/data", "data") as job:
            with job.signalled(0, signal.SIGSTOP, "src", fcntl.DN_ACCESS) as root:
                mapped[:] = b"B" * len(mapped)
                root.send_signal(signal.SIGCONT)
            assert job.finish().codes == [PARTIAL, PARTIAL], job.texts
    assert causes(job.summary["source"]) == {".": "changed during the copy"}
    assert os.listdir() == ["src"]


def test_a_file_torn_late_in_its_copy_does_not_appear():
    make("src/b", {"data": bytes(320 * BLOCK)})
    os.makedirs("one/b")
    with open("src/b/data", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] = mapped[-1] = 1
        with Copy("src", "one") as job:
            with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY) as writer:
                mapped[0] = mapped[-1] = 2
                writer.send_signal(signal.SIGCONT)
            assert job.finish().codes == [PARTIAL, PARTIAL], job.texts
    assert not os.listdir("one/b")


def test_a_file_that_is_longer_than_its_size_is_not_copied_empty():
    run = copy("/proc/version", "version")
    assert causes(run.summary["source"]) == {".": "holds more than its size says"}
    assert not os.listdir()


def replace(path):
    os.unlink(path)
    Path(path).write_bytes(bytes(3 * BLOCK))


@pytest.mark.parametrize(
    ("meddle", "harmed"),
    [
        (lambda partial: os.truncate(partial, 0), "b/data"),
        (lambda partial: Path(partial).write_bytes(bytes(BLOCK)), "b/data"),
        (replace, "b/data"),
        (lambda _: os.truncate("one/a/early", 1), "a/early"),
        (lambda _: shutil.move("one/a", "away"), "a/early"),
    ],
    ids=["cut", "overwritten", "replaced", "finished file cut", "directory moved"],
)
def test_a_copy_that_someone_harms_meanwhile_is_not_complete(meddle, harmed):
    make("src", {"a/early": b"data", "b/data": noise(3 * BLOCK), "_SUCCESS": b""})
    os.makedirs("one/b")
    with Copy("src", "one") as job:
        with job.signalled(1, signal.SIGSTOP, "one/b", fcntl.DN_MODIFY) as writer:
            meddle(f"one/b/{PARTIAL_DATA}")
            writer.send_signal(signal.SIGCONT)
        assert job.finish().codes == [PARTIAL, PARTIAL], job.texts
    assert set(causes(job.summary["destinations"][0])) == {harmed, "_SUCCESS"}
    assert Path("one/b/data").exists() == (harmed != "b/data")
    assert copy("src", "one").codes == [COMPLETE, COMPLETE]
    assert picture("one") == picture("src")


def test_a_leased_file_is_copied_once_its_holder_gives_it_back():
    make("src", {"shared": b"data"})
    with open("src/shared") as held:
        before = signal.signal(
            signal.SIGIO, lambda *_: fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        )
        try:
            try:
                fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            except OSError as error:
                pytest.skip(f"this file system has no leases: {error}")
            assert copy("src", "one").codes == [COMPLETE, COMPLETE]
        finally:
            signal.signal(signal.SIGIO, before)
    assert picture("one") == picture("src")

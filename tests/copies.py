"""Runs coppice-cp, and makes and compares its trees."""

import contextlib
import ctypes
import fcntl
import hashlib
import json
import os
import random
import shutil
import signal
import stat
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import Popen
from typing import Any

import pytest
from jobs import Job

BLOCK = 256 << 10
COMPLETE, FAILED, USAGE, PARTIAL = range(4)
# The name under which version 1 keeps a part of a file called "data". Later versions must read it.
PARTIAL_DATA = ".coppice-cp-v1-3a6eb0790f39ac87c94f3856b2dd2c5d.part"
# Permissions must bind the program even if the tests run as root.
OVERRIDES = "-dac_override,-dac_read_search,-fowner"
AS_USER = ["setpriv", f"--bounding-set={OVERRIDES}", f"--inh-caps={OVERRIDES}"] * (os.getuid() == 0)
OTHER_HOST = "mount --bind boot_id /proc/sys/kernel/random/boot_id"
NOTE_VERSION = '--hook=cat "$COPPICE_CP_DESTINATION/version" >>"$COPPICE_CP_DESTINATION.log"'


class Copy(Job):
    """Rank 0 reads `source`, and rank r writes `destinations[r - 1]`."""

    program: Path

    def __init__(
        self, source: str, *destinations: str, options: Sequence[str] = (), **env: str
    ) -> None:
        super().__init__(len(destinations) + 1, **env)
        self.words = [str(self.program), *options]
        self.own_options: Mapping[int, Sequence[str]] = {}
        self.sources = [source] * self.size
        self.destinations = ["unused", *destinations]

    def launch(self, rank: int, under: Sequence[str] = AS_USER) -> None:
        words = [*self.words, *self.own_options.get(rank, ())]
        self.command = [*under, *words, self.sources[rank], self.destinations[rank]]
        self.start(rank)

    def finish(self, *ranks: int) -> "Copy":
        outcomes = [self.outcome(rank) for rank in ranks or range(self.size)]
        self.codes = [outcome.code for outcome in outcomes]
        self.texts = [outcome.text for outcome in outcomes]
        lines = [line for line in self.texts[0].splitlines() if line.startswith('{"version"')]
        self.summary: Any = json.loads(lines[0]) if lines else None
        return self

    def column(self, name: str) -> list[Any]:
        return [destination[name] for destination in self.summary["destinations"]]

    def assert_complete(self) -> "Copy":
        assert self.codes == [COMPLETE] * self.size, self.texts
        assert self.summary["status"] == "complete"
        return self

    @contextlib.contextmanager
    def signalled(
        self, rank: int, number: int, folder: str, event: int, or_in: Sequence[str] = ()
    ) -> Iterator[Popen[str]]:
        """Starts all, and has the kernel signal `rank` at the first such event in `folder`."""
        self.launch(rank)
        with contextlib.ExitStack() as watches:
            for each in (folder, *or_in):
                watches.enter_context(watch(self.ranks[rank], number, each, event))
            for other in set(range(self.size)) - {rank}:
                self.launch(other)
            await_stop(self.ranks[rank])
        yield self.ranks[rank]


@contextlib.contextmanager
def watch(process: Popen[str], number: int, folder: str, event: int) -> Iterator[None]:
    watched = os.open(folder, os.O_RDONLY)
    try:
        fcntl.fcntl(watched, fcntl.F_SETSIG, number)
        try:
            fcntl.fcntl(watched, fcntl.F_NOTIFY, event)
        except OSError as error:
            pytest.skip(f"this kernel has no F_NOTIFY to time a signal by: {error}")
        fcntl.fcntl(watched, fcntl.F_SETOWN, process.pid)
        yield
    finally:
        os.close(watched)


@contextlib.contextmanager
def all_stopped(
    processes: Sequence[Popen[str]], folder: str, event: int
) -> Iterator[Callable[[], None]]:
    """From the first such event, whichever causes it. Gives a function that waits for that."""

    def await_all() -> None:
        for process in processes:
            await_stop(process)

    with contextlib.ExitStack() as watches:
        for process in processes:
            watches.enter_context(watch(process, signal.SIGSTOP, folder, event))
        yield await_all
    for process in processes:
        process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def hung(stopped: Popen[str]) -> Iterator[None]:
    """Lets all of its threads go on but the one that writes, as if its disk hung."""
    seize, detach = 0x4206, 17
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, stopped.pid, None, None) != 0:
        pytest.skip("this needs the right to trace a process")
    try:
        os.kill(stopped.pid, signal.SIGCONT)  # send_signal would take the traced stop for an end
        yield
    finally:
        ptrace(detach, stopped.pid, None, None)


def own_file(folder: str | Path, top: str, ending: str) -> Path:
    return Path(folder, f".coppice-cp-v1-{hashlib.sha256(top.encode()).hexdigest()[:32]}{ending}")


def lock_of(top: str, *, atomic: bool = False) -> Path:
    path = Path(top).resolve()
    return (
        own_file(path.parent, path.name, "-0.claim") if atomic else own_file(path, ".", "-0.claim")
    )


@contextlib.contextmanager
def held(lock: Path) -> Iterator[None]:
    """As by a frozen writer of another job, which then dies."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def has_lock_open(process: Popen[str], lock: Path) -> bool:
    """It holds it, or waits for it."""
    for number in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if number.readlink() == lock:
                return True
    return False


def await_stop(process: Popen[str]) -> None:
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def copy(
    source: str,
    *destinations: str,
    options: Sequence[str] = (),
    under: Mapping[int, Sequence[str]] | None = None,
    own_options: Mapping[int, Sequence[str]] | None = None,
) -> Copy:
    with Copy(source, *destinations, options=options) as job:
        job.own_options = own_options or {}
        for rank in range(job.size):
            job.launch(rank, (under or {}).get(rank, AS_USER))
        return job.finish()


def after(mounts: str) -> list[str]:
    """A prefix that runs a command with mounts of its own."""
    Path("boot_id").write_text(f"{uuid.uuid4()}\n")
    rights = "-m" if os.getuid() == 0 else "-Urm"
    prefix = ["unshare", rights, "sh", "-ec", f'{mounts}; exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip(f"this needs the right to run: {mounts}")
    return prefix


def need_local_disk() -> None:
    """Elsewhere, as on a container's overlay, claims come and go in every directory."""
    kind = subprocess.check_output(["stat", "-fc%T", "."], text=True).strip()
    if kind not in {"ext2/ext3", "xfs", "btrfs", "f2fs", "tmpfs", "zfs"}:
        pytest.skip(f"on {kind}, a claim would set off the signal too early")


def rsync(*words: str) -> str:
    if not shutil.which("rsync"):
        pytest.skip("rsync is not installed")
    return subprocess.run(["rsync", *words], capture_output=True, text=True, check=True).stdout


def paths(top: str) -> set[str]:
    return {str(path.relative_to(top)) for path in Path(top).rglob("*")}


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def make(top: str, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        Path(top, name).parent.mkdir(parents=True, exist_ok=True)
        Path(top, name).write_bytes(data)


def make_version(version: str) -> None:
    make("src", {"version": version.encode(), "b/same": noise(3 * BLOCK)})
    make("src", {"b/new": noise(2 * BLOCK, int(version))})


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def await_line(process: Popen[str], condition: Callable[[Any], object]) -> None:
    """Of progress."""
    assert process.stdout
    lines = (json.loads(line) for line in process.stdout if line.startswith('{"type"'))
    assert any(map(condition, lines))


def await_version(version: str, *tops: str) -> None:
    """Until NOTE_VERSION has noted it for each."""
    logs = [Path(f"{top}.log") for top in tops]
    wait_for(lambda: all(log.exists() and log.read_text().endswith(version) for log in logs))


def overwrite(path: str, offset: int, data: bytes) -> None:
    """Keeps the size and the time."""
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def picture(name: str, parent: int | None = None) -> tuple[Any, ...]:
    """All that a copy must keep, however deep."""
    status = os.lstat(name, dir_fd=parent)
    if stat.S_ISLNK(status.st_mode):
        return status.st_mtime_ns, os.readlink(name, dir_fd=parent)
    file = os.open(name, os.O_RDONLY, dir_fd=parent)
    try:
        if stat.S_ISDIR(status.st_mode):
            inside: object = {child: picture(child, file) for child in os.listdir(file)}
        else:
            inside = hash(os.read(file, status.st_size + 1))
    finally:
        os.close(file)
    return oct(status.st_mode), status.st_mtime_ns, inside


def causes(part: Mapping[str, Any], kind: str = "problems") -> dict[str, str]:
    return {problem["path"]: problem["cause"] for problem in part[kind]}

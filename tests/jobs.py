"""Starts ranks by hand, so that a test decides each one's environment and moment."""

import contextlib
import functools
import os
import socket
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self


@dataclass
class Outcome:
    code: int
    text: str

    def number(self, name: str) -> int:
        """The number that the program printed after `name`."""
        lines = (line.split() for line in self.text.splitlines())
        return next(int(words[1]) for words in lines if words[:1] == [name])


def clean_environment() -> dict[str, str]:
    ours = ("COPPICE_", "RANK", "WORLD_SIZE", "MASTER_", "SLURM_", "PMI", "OMPI_", "TORCHELASTIC_")
    return {key: value for key, value in os.environ.items() if not key.startswith(ours)}


def short_timeout(timeout: str) -> dict[str, str]:
    """Variables for a timeout that ranks which are slow to start need not meet."""
    return {"COPPICE_TIMEOUT": timeout, "COPPICE_START_AFTER": "60s"}


class MissedWindowError(Exception):
    """A process came too late for what the test is about, as any may on a loaded machine."""


def until_in_time(test: Callable[..., None]) -> Callable[..., None]:
    """Repeats a test in which a process must meet a window of real time. Other failures stand."""

    @functools.wraps(test)
    def repeated(**fixtures: object) -> None:
        for _ in range(4):
            with contextlib.suppress(MissedWindowError):
                return test(**fixtures)
        return test(**fixtures)

    return repeated


class Job:
    """A context manager that leaves no rank running."""

    def __init__(self, size: int, *command: object, **env: str) -> None:
        # Bound but not listening, it keeps the port for rank 0.
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.port: int = self._holder.getsockname()[1]
        self.size = size
        self.command = [str(word) for word in command]
        self.env = {
            "WORLD_SIZE": str(size),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(self.port),
            "COPPICE_TIMEOUT": "60s",
            **env,
        }
        self.ranks: dict[int, subprocess.Popen[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_all()
        self._holder.close()

    def kill_all(self) -> None:
        while self.ranks:
            _, process = self.ranks.popitem()
            process.kill()
            process.communicate()

    def start(self, rank: int, **env: str) -> None:
        self.ranks[rank] = subprocess.Popen(
            self.command,
            env={**clean_environment(), **self.env, "RANK": str(rank), **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def start_all(self) -> None:
        for rank in range(self.size):
            self.start(rank)

    def release(self, rank: int) -> None:
        """Gives a line to a rank that waits for one, unless it has ended."""
        pipe = self.ranks[rank].stdin
        assert pipe
        with contextlib.suppress(BrokenPipeError):
            os.write(pipe.fileno(), b"\n")

    def await_refusal(self, rank: int, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Of a second claim of a rank. One that comes too late waits for a next job instead."""
        for _ in range(150):
            meanwhile()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.ranks[rank].wait(0.1)
                return
        raise MissedWindowError(f"the second rank {rank} is still waiting")

    def outcome(self, rank: int) -> Outcome:
        text, _ = self.ranks[rank].communicate(timeout=240)
        return Outcome(self.ranks.pop(rank).returncode, text)


def run_job(size: int, *command: object, **env: str) -> list[Outcome]:
    with Job(size, *command, **env) as job:
        job.start_all()
        return [job.outcome(rank) for rank in range(size)]

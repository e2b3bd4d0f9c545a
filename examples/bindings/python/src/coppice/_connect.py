import os
from typing import Protocol

from . import _core
from ._communicator import Communicator
from ._process import end_with_the_process


class Store(Protocol):
    """A table that all ranks can reach, through which they meet."""

    def set(self, key: str, value: bytes, /) -> object: ...

    def get(self, key: str, /) -> bytes | None:
        """None if the key has not been set yet. It must not wait for that."""


class _LentStore:
    """Keeps the program's store for as long as the library may use it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.native = _core.Store(store)

    def __del__(self) -> None:
        self.native.detach()


def connect(
    *,
    rank: int | None = None,
    size: int | None = None,
    join: bool | None = None,
    address: str | None = None,
    meeting_file: str | os.PathLike[str] | None = None,
    store: Store | None = None,
    job_name: str | None = None,
    network_file: str | os.PathLike[str] | None = None,
    place: str | None = None,
    timeout: float | None = None,
    start_after: float | None = None,
    key: str | None = None,
    transport: str | None = None,
    interface: str | None = None,
    ports: str | None = None,
    progress_thread: bool | None = None,
    checked: bool | None = None,
    trace_file: str | os.PathLike[str] | None = None,
) -> Communicator:
    """Joins a job, and returns once all its ranks have come.

    What is not given comes from the launcher or the environment. If they describe no job, it has
    one rank. Times are in seconds.
    """
    given = {
        "rank": rank,
        "size": size,
        "join": join,
        "address": address,
        "meeting_file": meeting_file,
        "job_name": job_name,
        "network_file": network_file,
        "place": place,
        "key": key,
        "transport": transport,
        "interface": interface,
        "ports": ports,
        "progress_thread": progress_thread,
        "checked": checked,
        "trace_file": trace_file,
    }
    options = _core.ConnectOptions()
    for name, value in given.items():
        if value is None:
            continue
        try:
            setattr(options, name, os.fspath(value) if isinstance(value, os.PathLike) else value)
        except TypeError:  # the value is left out, since it may be the key
            raise TypeError(f"connect: {name} cannot be this {type(value).__name__}") from None
    lent = None if store is None else _LentStore(store)
    try:
        native = _core.connect(options, timeout, start_after, lent.native if lent else None)
    except BaseException:
        if lent:
            lent.native.detach()
        raise
    end_with_the_process()
    return Communicator(native, lent)

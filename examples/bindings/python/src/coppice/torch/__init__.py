"""Importing this makes "coppice" a backend of torch.distributed.

import coppice.torch
torch.distributed.init_process_group("coppice")
"""

import os
from typing import Any

import torch.distributed as dist

from .. import connect
from ._group import NAME, ProcessGroup

__all__ = ["ProcessGroup"]


class _Store:
    """Torch's own `get` waits."""

    def __init__(self, store: dist.Store) -> None:
        self._store: Any = store

    def set(self, key: str, value: bytes) -> None:
        self._store.set(key, value)

    def get(self, key: str) -> bytes | None:
        return bytes(self._store.get(key)) if self._store.check([key]) else None


def _make_group(given: Any, _options: object) -> ProcessGroup:  # noqa: ANN401 (a private type)
    """A subgroup shares the connections of the default group, if that is ours."""
    world = dist.group.WORLD
    if given.global_ranks_in_group and isinstance(world, ProcessGroup):
        return ProcessGroup(world.communicator.group(given.global_ranks_in_group), given.timeout)
    comm = connect(
        rank=given.group_rank,
        size=given.group_size,
        join=False,
        store=_Store(given.store),
        timeout=None if os.environ.get("COPPICE_TIMEOUT") else given.timeout.total_seconds(),
        start_after=float("inf"),  # torch has numbered the ranks already
        progress_thread=True,
    )
    return ProcessGroup(comm, given.timeout)


dist.Backend.register_backend(NAME, _make_group, extended_api=True, devices=["cpu", "cuda"])

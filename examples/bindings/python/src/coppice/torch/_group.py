"""A process group in Python, which torch's C++ calls back. So nothing links to torch.

The methods' names and arguments are torch's. Those that it has renamed have both names.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, Self, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from .. import ANY_RANK, Communicator, Error, ErrorCode, Request
from .._unfinished import Unfinished
from ._reduction import Reduction, sum_sparse
from ._staging import Staging
from ._work import Work

NAME = "coppice"

# One of torch's classes of options. Its short forms of the calls give just the operator or root.
Given: TypeAlias = Any
Tensors: TypeAlias = Sequence[Tensor]


def _only(items: Sequence[Any] | Tensor) -> Any:  # noqa: ANN401 (a tensor, or a list of them)
    """Torch's calls once took an item for each of a process's devices."""
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ValueError(f"coppice takes one tensor for each rank, and was given {len(items)}")
    return items[0]


def _root_of(opts: Given) -> int:
    return int(getattr(opts, "rootRank", opts) or 0)


def _check_types(first: Tensor, others: Iterable[Tensor]) -> None:
    for other in others:
        if other.dtype != first.dtype:
            raise ValueError(f"one call has tensors of {first.dtype} and of {other.dtype}")


def _bytes_of_rows(tensor: Tensor, splits: Sequence[int], size: int) -> list[int]:
    rows = tensor.shape[0]
    splits = splits or [rows // size] * size
    if len(splits) != size or sum(splits) != rows:
        raise ValueError(f"{rows} rows cannot be split among {size} ranks as {list(splits)}")
    return [count * math.prod(tensor.shape[1:]) * tensor.element_size() for count in splits]


class ProcessGroup(dist.ProcessGroup):
    """What `init_process_group("coppice")` and `new_group` make."""

    supports_splitting = False
    supports_coalescing = False

    def __init__(self, communicator: Communicator, timeout: timedelta) -> None:
        super().__init__(communicator.rank, communicator.size)
        self.communicator = communicator
        self._timeout = timeout.total_seconds()
        self._name = self._description = ""
        self._collectives: Unfinished[Work] = Unfinished(Work.is_completed)
        self._messages: Unfinished[Work] = Unfinished(Work.is_completed)
        self._batch: list[Work] | None = None
        self._head_counts: deque[Work] = deque(maxlen=256)

    # Collectives.

    def barrier(self, opts: Given = None) -> Work:
        """As on Gloo, it also waits for this rank's earlier collectives."""
        request = self.communicator.ibarrier(timeout=self._timeout_of(opts))
        return self._joined([*self._collectives], request)

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        """Any call that times out names all who are missing."""
        self.communicator.barrier(timeout=timeout.total_seconds())

    def broadcast(self, tensors: Tensors, opts: Given = None) -> Work:
        tensor, root, staging = _only(tensors), _root_of(opts), Staging()
        data = staging.read(tensor) if root == self.rank() else staging.write(tensor)
        request = self.communicator.ibroadcast(data, root, timeout=self._timeout_of(opts))
        return self._work([request], staging, [tensor])

    def allreduce(self, tensors: Tensors, opts: Given = None) -> Work:
        tensor = _only(tensors)
        work = self.allreduce_coalesced([tensor], opts)
        # DDP's join() counts the ranks like this, and hands the work to C++, which keeps only its
        # base. Without the Python half, the backward pass would wait for it for ever.
        is_one_number = not tensor.is_sparse and tensor.numel() == 1 and tensor._base is None
        if is_one_number and getattr(opts, "asyncOp", True):
            self._head_counts.append(work)
        return work

    def allreduce_coalesced(self, tensors: Tensors, opts: Given = None) -> Work:
        comm, timeout = self.communicator, self._timeout_of(opts)

        def start(staging: Staging, tensor: Tensor) -> Sequence[Request]:
            by = Reduction(opts, tensor.dtype)
            if tensor.is_sparse:
                return sum_sparse(comm, by, staging, tensor, timeout)
            data, out = by.buffers(staging, [tensor], tensor, comm.size)
            return [comm.iallreduce(data, by.op, out=out, dtype=by.dtype, timeout=timeout)]

        return self._each(start, tensors, tensors)

    def reduce(self, tensors: Tensors, opts: Given = None) -> Work:
        tensor, root, staging, comm = _only(tensors), _root_of(opts), Staging(), self.communicator
        by, timeout = Reduction(opts, tensor.dtype), self._timeout_of(opts)
        data, out = by.buffers(staging, [tensor], tensor if root == comm.rank else None, comm.size)
        request = comm.ireduce(data, by.op, root, out=out, dtype=by.dtype, timeout=timeout)
        return self._work([request], staging, [tensor])

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Given = None) -> Work:
        if isinstance(inputs, Tensor):
            return self._allgather_lists([outputs], [inputs], opts)
        return self._allgather_lists([_only(outputs)], [_only(inputs)], opts)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Given = None
    ) -> Work:
        """`outputs` has a list for each rank."""
        return self._allgather_lists(list(zip(*outputs, strict=True)), inputs, opts)

    def _allgather_lists(self, lists: Sequence[Any], inputs: Tensors, opts: Given) -> Work:
        comm, timeout = self.communicator, self._timeout_of(opts)

        def start(staging: Staging, outputs: Tensors, tensor: Tensor) -> Sequence[Request]:
            counts = self._bytes_of_blocks(outputs, tensor)
            data, out = staging.read(tensor), staging.write(*outputs)
            if len(set(counts)) > 1:
                return [comm.iallgatherv(data, out, counts, timeout=timeout)]
            return [comm.iallgather(data, out, timeout=timeout)]

        return self._each(start, [tensor for each in lists for tensor in each], lists, inputs)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Given = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Given = None
    ) -> Work:
        comm, timeout = self.communicator, self._timeout_of(opts)

        def start(staging: Staging, output: Tensor, tensor: Tensor) -> Sequence[Request]:
            _check_types(tensor, [output])
            return [comm.iallgather(staging.read(tensor), staging.write(output), timeout=timeout)]

        return self._each(start, outputs, outputs, inputs)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Given = None) -> Work:
        tensor, root, staging = _only(inputs), _root_of(opts), Staging()
        blocks = self._blocks_at(root, outputs, tensor)
        data, out = staging.read(tensor), staging.write(*blocks) if blocks else None
        request = self.communicator.igather(data, out, root, timeout=self._timeout_of(opts))
        return self._work([request], staging, blocks)

    def gather_single(self, output: Tensor, input: Tensor, opts: Given = None) -> Work:
        root, staging = _root_of(opts), Staging()
        _check_types(input, [output])
        data, out = staging.read(input), staging.write(output) if root == self.rank() else None
        request = self.communicator.igather(data, out, root, timeout=self._timeout_of(opts))
        return self._work([request], staging, [output])

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Given = None) -> Work:
        tensor, root, staging = _only(outputs), _root_of(opts), Staging()
        blocks = self._blocks_at(root, inputs, tensor)
        data, out = staging.read(*blocks) if blocks else None, staging.write(tensor)
        request = self.communicator.iscatter(data, out, root, timeout=self._timeout_of(opts))
        return self._work([request], staging, [tensor])

    def reduce_scatter(
        self, outputs: Tensors, inputs: Sequence[Tensors], opts: Given = None
    ) -> Work:
        output, blocks, staging, comm = _only(outputs), _only(inputs), Staging(), self.communicator
        by, timeout = Reduction(opts, output.dtype), self._timeout_of(opts)
        counts = [size // output.element_size() for size in self._bytes_of_blocks(blocks, output)]
        data, out = by.buffers(staging, blocks, output, comm.size)
        if len(set(counts)) > 1:
            start = comm.ireduce_scatterv(data, out, counts, by.op, dtype=by.dtype, timeout=timeout)
        else:
            start = comm.ireduce_scatter(data, out, by.op, dtype=by.dtype, timeout=timeout)
        return self._work([start], staging, [output])

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Given = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Given = None
    ) -> Work:
        comm, timeout = self.communicator, self._timeout_of(opts)

        def start(staging: Staging, output: Tensor, tensor: Tensor) -> Sequence[Request]:
            _check_types(tensor, [output])
            by = Reduction(opts, tensor.dtype)
            data, out = by.buffers(staging, [tensor], output, comm.size)
            return [comm.ireduce_scatter(data, out, by.op, dtype=by.dtype, timeout=timeout)]

        return self._each(start, outputs, outputs, inputs)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Given = None) -> Work:
        staging, timeout = Staging(), self._timeout_of(opts)
        sent = self._bytes_of_blocks(inputs, inputs[0])
        expected = self._bytes_of_blocks(outputs, inputs[0])
        data, out = staging.read(*inputs), staging.write(*outputs)
        request = self.communicator.ialltoallv(data, sent, out, expected, timeout=timeout)
        return self._work([request], staging, outputs)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_splits: Sequence[int],
        input_splits: Sequence[int],
        opts: Given = None,
    ) -> Work:
        staging, comm, timeout = Staging(), self.communicator, self._timeout_of(opts)
        _check_types(input, [output])
        sent = _bytes_of_rows(input, input_splits, comm.size)
        expected = _bytes_of_rows(output, output_splits, comm.size)
        data, out = staging.read(input), staging.write(output)
        if output_splits or input_splits:
            request = comm.ialltoallv(data, sent, out, expected, timeout=timeout)
        else:
            request = comm.ialltoall(data, out, timeout=timeout)
        return self._work([request], staging, [output])

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # Messages. As on Gloo, their time runs only while the program waits for them.

    def send(self, tensors: Tensors, dstRank: int, tag: int = 0) -> Work:
        staging = Staging()
        request = self.communicator.isend(staging.read(_only(tensors)), dstRank, key=tag)
        return self._work([request], staging, [_only(tensors)], is_message=True)

    def recv(self, tensors: Tensors, srcRank: int, tag: int = 0) -> Work:
        tensor, staging, comm = _only(tensors), Staging(), self.communicator

        def check() -> None:
            sender, count, _ = request.status()
            if sender == ANY_RANK:
                raise Error("recv: it was withdrawn", ErrorCode.CANCELLED)
            if count != tensor.nbytes:
                cause = f"recv: rank {sender} sent {count} bytes for a tensor of {tensor.nbytes}"
                raise Error(cause, ErrorCode.MISMATCH, comm.job_rank(sender))

        staging.then(check)
        request = comm.ireceive_some(staging.write(tensor), srcRank, key=tag)
        return self._work([request], staging, [tensor], is_message=True)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.recv(tensors, ANY_RANK, tag)

    recvAnysource = recv_anysource

    # Batches.

    def _start_coalescing(self, device: torch.device) -> None:
        self._batch = []

    def _end_coalescing(self, device: torch.device) -> Work:
        batch, self._batch = self._batch or [], None
        return self._joined(batch)

    start_coalescing = _start_coalescing
    end_coalescing = _end_coalescing

    # The group itself.

    def shutdown(self) -> None:
        """It raises nothing, so that torch can go on to its other groups."""
        for work in self._messages:
            work.requests[0].withdraw()
        was_sound = True
        try:
            was_sound = self.communicator.failure() is None
            try:
                for work in self._messages:
                    if not work.is_completed():  # close() would wait for a send without limit
                        work.wait()
            finally:
                self.communicator.close()
        except Error as error:
            if was_sound:
                warnings.warn(f"coppice: {error}", RuntimeWarning, stacklevel=3)
        for work in [*self._collectives, *self._messages]:
            work.is_completed()

    def abort(self) -> None:
        self.communicator._revoke_quietly()

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    _set_default_timeout = set_timeout
    _set_group_name = setGroupName
    _set_group_desc = setGroupDesc
    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    @property
    def _device_types(self) -> list[torch.device]:
        """Checkpoints need these. But while torch makes a group, they would promise it C++."""
        if self not in dist.distributed_c10d._world.pg_map:
            return []
        return [torch.device("cpu"), *([torch.device("cuda")] if torch.cuda.is_available() else [])]

    def _get_backend(self, device: torch.device) -> Self:
        return self

    get_backend = _get_backend

    def _timeout_of(self, opts: Given) -> float:
        """Torch's options hold a negative time if they name none."""
        given = getattr(opts, "timeout", None)
        seconds: float = given.total_seconds() if given else 0
        return seconds if seconds > 0 else self._timeout

    def _bytes_of_blocks(self, blocks: Tensors, alike: Tensor) -> list[int]:
        if len(blocks) != self.size():
            raise ValueError(f"a list has {len(blocks)} tensors for {self.size()} ranks")
        _check_types(alike, blocks)
        return [block.nbytes for block in blocks]

    def _blocks_at(self, root: int, lists: Sequence[Any], mine: Tensor) -> Tensors:
        if root != self.rank():
            return []
        blocks: Tensors = lists if lists and isinstance(lists[0], Tensor) else _only(lists)
        if set(self._bytes_of_blocks(blocks, mine)) != {mine.nbytes}:
            raise ValueError(f"each tensor of the list must have {mine.numel()} elements")
        return blocks

    def _each(
        self, start: Callable[..., Sequence[Request]], outputs: Tensors, *lists: Sequence[Any]
    ) -> Work:
        """Makes one call for each place of the lists. They overlap, so nothing is packed."""
        staging, places = Staging(), list(zip(*lists, strict=True))
        requests = [request for place in places for request in start(staging, *place)]
        return self._work(requests, staging, outputs)

    def _joined(self, works: Sequence[Work], *more: Request) -> Work:
        staging = Staging()
        for work in works:
            staging.then(work.wait)
        return self._work([*(one for work in works for one in work.requests), *more], staging, [])

    def _work(
        self,
        requests: Sequence[Request],
        staging: Staging,
        outputs: Tensors,
        is_message: bool = False,
    ) -> Work:
        unfinished = self._messages if is_message else self._collectives
        work = Work(unfinished, requests, staging, outputs, self._timeout if is_message else None)
        if self._batch is not None:
            self._batch.append(work)
        return work

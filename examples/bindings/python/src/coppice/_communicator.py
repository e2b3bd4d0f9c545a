import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from typing import Concatenate, Final, ParamSpec, Self, Unpack

from . import _core
from ._arguments import (
    NOTHING,
    Buffer,
    Counts,
    ElementType,
    Operator,
    Options,
    blocks_of,
    common_view,
    element_type,
    key_of,
    member_of,
    options_of,
    rank_of,
    view_of,
    whole_number,
)
from ._core import Call
from ._errors import Error
from ._process import communicators
from ._requests import Received, Request, running

ANY_RANK: Final[int] = _core.ANY_RANK
ANY_KEY: Final[int] = _core.ANY_KEY

_P = ParamSpec("_P")
_NOT_FOR_ALL = frozenset({Call.multicast, Call.send, Call.receive, Call.receive_some, Call.probe})


def _finish(*requests: Request) -> None:
    """The caller has no request, so the buffers must be free however this ends."""
    try:
        for request in requests:
            request.wait()
    except BaseException:
        for request in requests:
            request._stop()
        raise


def _blocking(
    start: "Callable[Concatenate[Communicator, _P], Request]",
) -> "Callable[Concatenate[Communicator, _P], None]":
    @functools.wraps(start, assigned=("__module__", "__doc__"))
    def call(self: "Communicator", /, *args: _P.args, **keywords: _P.kwargs) -> None:
        _finish(start(self, *args, **keywords))

    call.__name__ = start.__name__.removeprefix("i")
    call.__qualname__ = f"Communicator.{call.__name__}"
    return call


class Communicator:
    """This rank's end of a group of ranks, from `connect()`.

    Each call has a form that waits, and one that begins with `i` and returns a `Request`.
    """

    __module__ = "coppice"

    def __init__(self, native: _core.Communicator, store: object = None) -> None:
        self._native = native
        self._store = store  # which `grow` uses
        self._rank = native.rank()
        self._is_open = True
        communicators.add(self)

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def size(self) -> int:
        return self._native.size()

    @property
    def job_size(self) -> int:
        """How many ranks were launched or have joined."""
        return self._native.job_size()

    def job_rank(self, rank: int) -> int:
        """The number with which one of its ranks was launched."""
        return self._native.job_rank(rank_of(rank))

    def __repr__(self) -> str:
        return f"<coppice.Communicator: rank {self.rank} of {self.size}>"

    # Calls that move data.

    def ibarrier(self, **how: Unpack[Options]) -> Request:
        return self._move(Call.barrier, None, None, how)

    def ibroadcast(self, data: Buffer, root: int = 0, **how: Unpack[Options]) -> Request:
        return self._move(Call.broadcast, None, data, how, root, written=root != self._rank)

    def imulticast(
        self, data: Buffer, root: int, members: Iterable[int], **how: Unpack[Options]
    ) -> Request:
        """A broadcast to `members` alone. Other ranks need not call."""
        written = root != self._rank
        return self._move(Call.multicast, None, data, how, root, members=members, written=written)

    def iscatter(
        self, data: Buffer | None, out: Buffer, root: int = 0, **how: Unpack[Options]
    ) -> Request:
        """The root's `data` has one block for each rank."""
        return self._move(Call.scatter, data, out, how, root)

    def igather(
        self, data: Buffer, out: Buffer | None, root: int = 0, **how: Unpack[Options]
    ) -> Request:
        """The root's `out` gets one block from each rank."""
        return self._move(Call.gather, data, out, how, root)

    def iallgather(self, data: Buffer, out: Buffer, **how: Unpack[Options]) -> Request:
        return self._move(Call.allgather, data, out, how)

    def ialltoall(self, data: Buffer, out: Buffer, **how: Unpack[Options]) -> Request:
        """Block j of rank i's `data` becomes block i of rank j's `out`."""
        return self._move(Call.alltoall, data, out, how)

    def iscatterv(
        self,
        data: Buffer | None,
        counts: Counts | None,
        out: Buffer,
        root: int = 0,
        **how: Unpack[Options],
    ) -> Request:
        return self._move(Call.scatterv, data, out, how, root, counts)

    def igatherv(
        self,
        data: Buffer,
        out: Buffer | None,
        counts: Counts | None,
        root: int = 0,
        **how: Unpack[Options],
    ) -> Request:
        return self._move(Call.gatherv, data, out, how, root, counts)

    def iallgatherv(
        self, data: Buffer, out: Buffer, counts: Counts, **how: Unpack[Options]
    ) -> Request:
        return self._move(Call.allgatherv, data, out, how, 0, counts)

    def ialltoallv(
        self,
        data: Buffer,
        send_counts: Counts,
        out: Buffer,
        receive_counts: Counts,
        **how: Unpack[Options],
    ) -> Request:
        return self._move(Call.alltoallv, data, out, how, 0, send_counts, receive_counts)

    barrier = _blocking(ibarrier)
    broadcast = _blocking(ibroadcast)
    multicast = _blocking(imulticast)
    scatter = _blocking(iscatter)
    gather = _blocking(igather)
    allgather = _blocking(iallgather)
    alltoall = _blocking(ialltoall)
    scatterv = _blocking(iscatterv)
    gatherv = _blocking(igatherv)
    allgatherv = _blocking(iallgatherv)
    alltoallv = _blocking(ialltoallv)

    # Reductions. Those whose `out` is optional work in place without it.

    def ireduce(
        self,
        data: Buffer,
        op: Operator = "sum",
        root: int = 0,
        *,
        out: Buffer | None = None,
        dtype: ElementType | None = None,
        **how: Unpack[Options],
    ) -> Request:
        """Only the root's buffers change."""
        target = (data if out is None else out) if root == self._rank else None
        return self._reduce(Call.reduce, data, target, op, dtype, how, root)

    def iallreduce(
        self,
        data: Buffer,
        op: Operator = "sum",
        *,
        out: Buffer | None = None,
        dtype: ElementType | None = None,
        **how: Unpack[Options],
    ) -> Request:
        return self._reduce(Call.allreduce, data, data if out is None else out, op, dtype, how)

    def ireduce_scatter(
        self,
        data: Buffer,
        out: Buffer,
        op: Operator = "sum",
        *,
        dtype: ElementType | None = None,
        **how: Unpack[Options],
    ) -> Request:
        """Rank i gets block i of the reduction."""
        return self._reduce(Call.reduce_scatter, data, out, op, dtype, how)

    def ireduce_scatterv(
        self,
        data: Buffer,
        out: Buffer,
        counts: Counts,
        op: Operator = "sum",
        *,
        dtype: ElementType | None = None,
        **how: Unpack[Options],
    ) -> Request:
        return self._reduce(Call.reduce_scatterv, data, out, op, dtype, how, 0, counts)

    def iinclusive_scan(
        self,
        data: Buffer,
        op: Operator = "sum",
        *,
        out: Buffer | None = None,
        dtype: ElementType | None = None,
        **how: Unpack[Options],
    ) -> Request:
        """Rank i gets the reduction of ranks 0 to i."""
        return self._reduce(Call.inclusive_scan, data, data if out is None else out, op, dtype, how)

    def iexclusive_scan(
        self,
        data: Buffer,
        op: Operator = "sum",
        *,
        out: Buffer | None = None,
        dtype: ElementType | None = None,
        **how: Unpack[Options],
    ) -> Request:
        """Rank i gets the reduction of ranks 0 to i - 1, and rank 0 gets nothing."""
        return self._reduce(Call.exclusive_scan, data, data if out is None else out, op, dtype, how)

    reduce = _blocking(ireduce)
    allreduce = _blocking(iallreduce)
    reduce_scatter = _blocking(ireduce_scatter)
    reduce_scatterv = _blocking(ireduce_scatterv)
    inclusive_scan = _blocking(iinclusive_scan)
    exclusive_scan = _blocking(iexclusive_scan)

    # Messages. A key is a tag.

    def isend(self, data: Buffer, peer: int, **how: Unpack[Options]) -> Request:
        return self._move(Call.send, data, None, how, peer)

    def ireceive(self, out: Buffer, peer: int, **how: Unpack[Options]) -> Request:
        """Takes a message of just the buffer's size."""
        return self._move(Call.receive, None, out, how, peer)

    def ireceive_some(self, out: Buffer, peer: int = ANY_RANK, **how: Unpack[Options]) -> Request:
        """Takes a message of up to the buffer's size. The request's `status()` describes it."""
        return self._move(Call.receive_some, None, out, how, peer)

    send = _blocking(isend)
    receive = _blocking(ireceive)

    def receive_some(self, out: Buffer, peer: int = ANY_RANK, **how: Unpack[Options]) -> Received:
        """Takes a message of up to the buffer's size."""
        _finish(request := self.ireceive_some(out, peer, **how))
        return request.status()

    def send_receive(
        self, data: Buffer, to: int, out: Buffer, source: int, **how: Unpack[Options]
    ) -> Received:
        """A send and a `receive_some` at once, so that a ring of them cannot block."""
        receiving = self.ireceive_some(out, source, **how)
        try:
            _finish(self.isend(data, to, **how), receiving)
        finally:
            receiving._stop()
        return receiving.status()

    def probe(
        self, peer: int = ANY_RANK, *, key: int = 0, timeout: float | None = None
    ) -> Received | None:
        """Describes the next message, in bytes, or returns None after `timeout` seconds."""
        looking = self._move(Call.probe, None, None, {"key": key}, peer)
        try:
            looking.wait(timeout)
        finally:
            is_in_vain = looking.withdraw()
        return None if is_in_vain else looking.status()

    # Groups and recovery.

    def split(self, color: int, key: int = 0) -> "Communicator":
        """All ranks call it. Those of one color form a group, in order of `key` and of rank."""
        color = whole_number("the color", color, -(1 << 31), 31)
        key = whole_number("the key", key, -(1 << 31), 31)
        return self._collectively(lambda: self._native.split(color, key))

    def group(self, ranks: Iterable[int], key: int = 0) -> "Communicator":
        """Only those ranks call it, each with the same list, and it waits for none of them."""
        native = self._native.group([rank_of(rank) for rank in ranks], key_of(key))
        return Communicator(native, self._store)

    def agree(self, flags: int, *, majority: bool = True) -> int:
        """The bitwise AND of the ranks' 32 bits. It works on a communicator that has failed."""
        return self._native.agree(whole_number("flags", flags, 0, 32), majority)

    def shrink(self, *, majority: bool = True) -> "Communicator":
        """Revokes this communicator, and returns one of the ranks that call this in time."""
        return self._collectively(lambda: self._native.shrink(majority))

    def grow(self, *, majority: bool = True) -> "Communicator":
        """All ranks call it. It returns a communicator of them and of those who wait to join."""
        return self._collectively(lambda: self._native.grow(majority))

    def revoke(self) -> None:
        """Ends it at all ranks, unless it has failed already."""
        self._native.revoke()

    def failure(self) -> Error | None:
        """What ended it, if anything has."""
        return self._native.failure()

    def loss_of(self, rank: int) -> Error | None:
        """Why one of its ranks was lost, if it is known here to be."""
        return self._native.loss_of(rank_of(rank))

    # Progress, and the end.

    def poll(self) -> None:
        """Answers peers and moves requests on, without waiting."""
        self._native.poll()

    def use_progress_thread(self, on: bool = True) -> None:
        """Whether a thread of the library's moves the job's data while the program computes."""
        self._native.use_progress_thread(on)

    def close(self) -> None:
        """Waits for its requests. The job's last communicator then says goodbye to its peers."""
        self._is_open = False
        try:
            self._native.close()
        finally:
            for request in running:
                if request._comm is self and request._call.test():
                    running.discard(request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """After an exception it waits for nobody, and the peers' calls fail."""
        if kind is None and self._is_open:
            self.close()
        elif kind and not issubclass(kind, SystemExit):  # which closes it, as any exit does
            self._revoke_quietly()

    def __del__(self) -> None:
        self._close_quietly()

    def _close_quietly(self) -> None:
        if self._is_open:
            with contextlib.suppress(Error):
                self.close()

    def _revoke_quietly(self) -> None:
        with contextlib.suppress(Error):
            self.revoke()

    def _keep_moving(self) -> None:
        with contextlib.suppress(Error):  # if it is closed, its calls have ended
            self.use_progress_thread()

    def _collectively(self, make: Callable[[], _core.Communicator]) -> "Communicator":
        try:
            return Communicator(make(), self._store)
        except Error:
            raise
        except BaseException:  # the others must not count on this rank
            self._revoke_quietly()
            raise

    def _move(
        self,
        kind: Call,
        data: Buffer | None,
        out: Buffer | None,
        how: Options,
        root: int = 0,
        counts: Counts | None = None,
        receive_counts: Counts | None = None,
        members: Iterable[int] = (),
        written: bool = True,
    ) -> Request:
        try:
            source, target = view_of(data, written=False), view_of(out, written=written)
            item_size = common_view(source, target).itemsize or 1
            width = math.gcd(item_size, 16)  # a record travels as several of the library's elements
            scale = item_size // width
            call = self._native.move(
                kind,
                source,
                target,
                width,
                rank_of(root),
                [rank_of(member) for member in members],
                blocks_of(counts, scale),
                blocks_of(receive_counts, scale),
                options_of(how),
            )
        except (TypeError, ValueError, BufferError):
            self._keep_place(kind, how)
            raise
        return Request(self, call, scale)

    def _reduce(
        self,
        kind: Call,
        data: Buffer,
        out: Buffer | None,
        op: Operator,
        dtype: ElementType | None,
        how: Options,
        root: int = 0,
        counts: Counts | None = None,
    ) -> Request:
        try:
            target = view_of(out, written=True)
            source = target if data is out else view_of(data, written=False)
            call = self._native.reduce(
                kind,
                source,
                target,
                element_type(source if data is out else common_view(source, target), dtype),
                member_of(_core.Reduction, "op", op),
                rank_of(root),
                blocks_of(counts),
                options_of(how),
            )
        except (TypeError, ValueError, BufferError):
            self._keep_place(kind, how)
            raise
        return Request(self, call)

    def _keep_place(self, kind: Call, how: Options) -> None:
        """Has the library refuse a collective too, so that the others' never meets a later one."""
        if kind in _NOT_FOR_ALL:
            return
        with contextlib.suppress(Error, TypeError, ValueError):
            only_key, none = options_of({"key": how.get("key", 0)}), blocks_of(None)
            self._native.move(Call.broadcast, NOTHING, NOTHING, 1, -1, [], none, none, only_key)

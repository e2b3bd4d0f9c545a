"""A rank of a job of three that tries the package's calls."""

import array
import asyncio
import ctypes
import gc
import mmap
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, get_args

import coppice
import numpy as np
from checks import check, raises, run_all
from coppice import Communicator, Error, ErrorCode

LONG = 1 << 20  # a message of so many bytes waits for its receive


def interrupt(call: Callable[[], object]) -> None:
    """Presses Ctrl-C while `call` waits for something that never comes."""

    def press() -> None:
        with begun:
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)

    # The other thread cannot take the interpreter from this one, so it goes on only in the call.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(60)
    (begun := threading.Lock()).acquire()
    threading.Thread(target=press).start()
    with raises(KeyboardInterrupt):
        begun.release()
        call()
    sys.setswitchinterval(usual)


@check
def reductions_of_every_type(comm: Communicator) -> None:
    ufuncs = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
    ufuncs |= {"bit_and": np.bitwise_and, "bit_or": np.bitwise_or, "bit_xor": np.bitwise_xor}
    ufuncs |= {"logical_and": np.logical_and, "logical_or": np.logical_or}
    for name in get_args(coppice.ElementType):
        if name == "bfloat16":
            continue
        parts = (np.arange(3 * 50).reshape(3, 5, 10) % 4).astype(name)
        defined = {"b": slice(2, None), "f": slice(4), "c": slice(2)}.get(parts.dtype.kind)
        op: Any
        for op in list(ufuncs)[defined or slice(None)]:
            data = parts[comm.rank].copy()
            comm.allreduce(data, op)
            assert (data == ufuncs[op].reduce(parts)).all(), (name, op)
    half = np.full(9, 60000, np.float16)
    comm.allreduce(half, "average")
    assert (half == 60000).all()
    brain = (np.float32([comm.rank + 0.5]).view(np.uint32) >> 16).astype(np.uint16)
    comm.allreduce(brain, dtype="bfloat16")
    assert (brain.astype(np.uint32) << 16).view(np.float32) == 4.5


@check
def other_reductions(comm: Communicator) -> None:
    rank = comm.rank
    data, out = np.arange(6.0) + rank, np.zeros(6)
    total = 3 * np.arange(6.0) + 3
    comm.allreduce(data, out=out, reproducible=True, key=5, timeout=600)
    assert (out == total).all() and data[0] == rank
    comm.reduce(out := data.copy(), "sum", 1)
    assert (out == (total if rank == 1 else data)).all()
    comm.reduce_scatter(data, out := np.zeros(2))
    assert (out == total[2 * rank :][:2]).all()
    comm.reduce_scatterv(data, out := np.zeros(rank + 1), [1, 2, 3])
    assert (out == total[[0, 1, 3][rank] :][: rank + 1]).all()
    comm.inclusive_scan(out := np.array(rank + 1), "product")
    assert out == [1, 2, 6][rank]
    comm.exclusive_scan(np.array([rank + 1]), out=(out := np.array([-1])))
    assert out == [-1, 1, 3][rank]


@check
def calls_that_move_data(comm: Communicator) -> None:
    rank = comm.rank
    comm.barrier()
    comm.broadcast(data := np.full(LONG, rank, np.int8), 2)
    assert (data == 2).all()
    if rank != 1:
        comm.multicast(data := np.array([rank]), 2, {0})
        assert data == 2
    comm.scatter(np.arange(6) if rank == 1 else None, mine := np.zeros(2, int), 1)
    assert mine.tolist() == [2 * rank, 2 * rank + 1]
    comm.gather(mine, whole := np.zeros(6, int) if rank == 2 else None, 2)
    assert whole is None or whole.tolist() == [*range(6)]
    comm.allgather(mine, rows := np.zeros((3, 2), int))
    assert rows.tolist() == [[0, 1], [2, 3], [4, 5]]
    data = np.arange(3) + 10 * rank
    comm.alltoall(data, data)
    assert data.tolist() == [rank, 10 + rank, 20 + rank]


@check
def uneven_calls(comm: Communicator) -> None:
    rank, counts = comm.rank, np.array([0, 1, 2])
    comm.scatterv(np.arange(3.0) if rank == 0 else None, counts, mine := np.zeros(rank))
    assert mine.tolist() == [[], [0], [1, 2]][rank]
    comm.allgatherv(mine, whole := np.full(5, 9.0), coppice.Layout(counts, [0, 4, 1]))
    assert whole.tolist() == [9, 1, 2, 9, 0]
    if rank == 1:
        comm.gatherv(mine, whole := np.zeros(3), coppice.RootLayout(counts), 1)
        assert whole.tolist() == [0, 1, 2]
    else:
        comm.gatherv(mine, None, None, 1)
    comm.alltoallv(np.full(3, rank), counts, out := np.zeros(3 * rank, int), [rank] * 3)
    assert out.tolist() == sorted([0, 1, 2] * rank)


@check
def any_buffer_will_do(comm: Communicator) -> None:
    comm.allreduce(numbers := array.array("d", [comm.rank, 1]))
    assert numbers.tolist() == [3, 3]
    comm.allreduce(words := (ctypes.c_long * 2)(comm.rank, 1))
    assert list(words) == [3, 3]
    comm.allreduce(odd := np.frombuffer(bytearray(17), np.float64, offset=1), "max")
    assert not odd.flags.aligned
    comm.allgather(b"abc"[comm.rank :][:1], text := bytearray(3))
    assert text == b"abc"
    with tempfile.TemporaryFile() as file:
        file.write(b"x" * LONG)
        file.flush()
        with mmap.mmap(file.fileno(), LONG, prot=mmap.PROT_READ) as constant:
            comm.broadcast(constant if comm.rank == 0 else (text := bytearray(LONG)))
    assert comm.rank == 0 or text == b"x" * LONG
    record = np.dtype([("Order", "i4"), ("place", "f4", 2)])
    mine, whole = np.zeros(comm.rank, record), np.zeros(3, record)
    mine["Order"] = comm.rank
    comm.allgatherv(mine, whole, [0, 1, 2])
    assert whole["Order"].tolist() == [1, 2, 2]


@check
def bad_arguments_are_named_and_harm_nothing(comm: Communicator) -> None:
    loose: Any = comm
    cases: list[tuple[type[Exception], str, Callable[[], None]]] = [
        (ValueError, "not contiguous", lambda: comm.allreduce(np.zeros(8)[::2])),
        (ValueError, "not contiguous", lambda: comm.allreduce(np.zeros((2, 3)).T)),
        (ValueError, "read-only", lambda: comm.allreduce(b"abc")),
        (TypeError, "Python objects", lambda: comm.broadcast(np.array([None]))),
        (TypeError, "list", lambda: loose.allreduce([1.0])),
        (TypeError, "'>d'", lambda: comm.allreduce(np.zeros(1, ">f8"))),
        (TypeError, "float64 .* int64", lambda: comm.allgather(np.zeros(1), np.zeros(3, int))),
        (TypeError, "as bfloat16", lambda: comm.allreduce(np.zeros(1), dtype="bfloat16")),
        (ValueError, "one of: sum", lambda: loose.allreduce(np.zeros(1), "mean")),
        (ValueError, "a count is -1", lambda: comm.allgatherv(b"", bytearray(), [-1, 0, 1])),
        (ValueError, "0 seconds or more", lambda: comm.barrier(timeout=float("nan"))),
        (TypeError, "keyword 'tag'", lambda: loose.barrier(tag=1)),
        (Error, "not defined", lambda: comm.allreduce(np.zeros(1), "bit_or")),
        (Error, "2 elements, and needs 3", lambda: comm.allgather(np.zeros(1), np.zeros(2))),
        (Error, "root 3 is out of range", lambda: comm.broadcast(bytearray(1), 3)),
    ]
    for kind, pattern, call in cases:
        with raises(kind, pattern):
            call()
        comm.barrier()


@check
def a_refused_call_never_meets_a_later_one(comm: Communicator) -> None:
    group = comm.group(range(3))
    data = np.ones(4)
    with raises(Error) as caught:
        if comm.rank == 0:
            with raises(ValueError):
                group.allreduce(np.ones(8)[::2])
        group.allreduce(data)
    error = pickle.loads(pickle.dumps(caught[0]))
    assert error.code == ErrorCode.MISMATCH and str(error) == str(caught[0])
    assert group.failure() and not comm.failure()


@check
def messages(comm: Communicator) -> None:
    rank, room = comm.rank, np.zeros(5)
    got = comm.send_receive(np.full(rank, 7.0), (rank + 1) % 3, room, (rank - 1) % 3)
    assert got == ((rank - 1) % 3, (rank - 1) % 3, 0) and room.sum() == 7 * got.count
    assert comm.probe(key=9, timeout=0) is None and comm.probe(key=9, timeout=0.01) is None
    with raises(Error) as caught:
        comm.receive(room, 0, key=9, timeout=0.01)
    assert caught[0].code == ErrorCode.TIMED_OUT
    waiting = comm.ireceive_some(room, key=9)
    assert not waiting.test() and not waiting.wait(0.01) and waiting.withdraw()
    comm.barrier()
    if rank > 0:
        comm.send(b"hello"[:rank], 0, key=rank)
    for _ in range(2 if rank == 0 else 0):
        found = comm.probe(key=coppice.ANY_KEY)
        assert found and found.rank == found.count == found.key
        text = bytearray(9)
        assert comm.receive_some(text, found.rank, key=found.key) == found
        assert text.rstrip(b"\0") == b"hello"[: found.rank]


@check
def requests_and_futures(comm: Communicator) -> None:
    never = comm.ireceive(bytearray(1), comm.rank, key=9)
    sums = [np.full(1000, float(index)) for index in range(20)]
    requests = [comm.iallreduce(each) for each in sums]
    assert coppice.wait_any([never, requests[-1]]) == 1
    assert coppice.wait_all(requests) and [each[0] for each in sums] == [*range(0, 60, 3)]
    assert coppice.wait_any([never], 0.01) is None and not coppice.wait_all([never], 0.01)
    assert never.withdraw()

    async def exchange() -> coppice.Received | None:
        receiving = comm.ireceive_some(bytearray(LONG), (comm.rank + 1) % 3)
        await asyncio.wrap_future(comm.isend(bytes(LONG), (comm.rank - 1) % 3).future())
        return await asyncio.wrap_future(receiving.future())

    assert asyncio.run(exchange()) == ((comm.rank + 1) % 3, LONG, 0)
    comm.use_progress_thread(False)


@check
def a_request_keeps_its_buffers_until_it_ends(comm: Communicator) -> None:
    data = np.full(LONG, 5, np.uint8)
    alive = weakref.ref(data)
    comm.isend(data, comm.rank)
    del data
    gc.collect()
    assert alive() is not None
    request = comm.ireceive(room := bytearray(LONG), comm.rank)
    with raises(BufferError):
        room.clear()
    request.wait()
    assert room == b"\5" * LONG
    room.clear()
    while alive() is not None:
        comm.probe(key=9, timeout=0)


@check
def other_threads_run_during_a_call(comm: Communicator) -> None:
    request = comm.ireceive(room := bytearray(2), comm.rank, key=1)
    waiters = [threading.Thread(target=request.wait) for _ in range(2)]
    waiters.append(threading.Thread(target=comm.receive, args=(bytearray(1), comm.rank)))
    for waiter in waiters:
        waiter.start()
    assert not request.wait(0.1)
    comm.send(b"ok", comm.rank, key=1)
    comm.send(b"!", comm.rank)
    for waiter in waiters:
        waiter.join()
    assert room == b"ok"


@check
def ctrl_c_ends_any_wait(comm: Communicator) -> None:
    interrupt(lambda: comm.receive(bytearray(1), comm.rank, key=9))
    interrupt(lambda: comm.probe(key=9))
    request = comm.ireceive(bytearray(1), comm.rank, key=9)
    interrupt(request.wait)
    comm.send(b"x", comm.rank, key=9)
    assert request.status().count == 1
    for call in (Communicator.barrier, lambda group: group.split(0)):
        group = comm.group(range(3))
        if comm.rank == 0:
            interrupt(lambda: call(group))  # noqa: B023
        comm.barrier()
        with raises(Error, "rank 0") as caught:
            group.barrier()
        assert caught[0].code == ErrorCode.CANCELLED and caught[0].rank == 0


@check
def a_handler_that_returns_does_not_end_a_call(comm: Communicator) -> None:
    signal.signal(signal.SIGALRM, lambda *_: comm.send(b"x", comm.rank, key=9))
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    comm.receive(room := bytearray(1), comm.rank, key=9)
    assert room == b"x"


@check
def a_forked_child_leaves_the_job_alone(comm: Communicator) -> None:
    request = comm.ireceive(room := bytearray(1), comm.rank, key=9)
    future = request.future()
    if (child := os.fork()) == 0:
        for call in (comm.barrier, request.wait):
            with raises(Error, "forked"):
                call()
        with coppice.connect(rank=0, size=1) as own:
            own.ibarrier().future().result()
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    comm.send(b"x", comm.rank, key=9)
    assert future.result() and room == b"x"


@check
def groups_and_recovery(comm: Communicator) -> None:
    with comm.split(comm.rank % 2, -comm.rank) as part:
        assert [part.job_rank(r) for r in range(part.size)] == [[2, 0], [1]][comm.rank % 2]
    with raises(Error, "closed"):
        part.barrier()
    group = comm.group(range(3)).grow()
    assert group.agree(7 - comm.rank) == 4
    group.revoke()
    with group.shrink() as survivors:
        survivors.allreduce(count := np.ones(1))
        assert count == survivors.job_size == 3


@check
def meeting_through_a_store(comm: Communicator) -> None:
    class Table(dict[str, bytes]):
        set = dict.__setitem__

    def rank(number: int) -> None:
        with coppice.connect(rank=number, size=2, store=table, interface="lo") as pair:
            pair.allreduce(sums[number])

    table, sums = Table(), np.ones((2, 1))
    (other := threading.Thread(target=rank, args=(1,))).start()
    rank(0)
    other.join()
    assert (sums == 2).all()
    broken: Any = object()
    with raises(AttributeError, "get"):
        coppice.connect(rank=1, size=2, store=broken, interface="lo")
    interrupt(lambda: coppice.connect(rank=1, size=2, store=Table(), interface="lo"))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may have it ignored
    with coppice.connect() as world:
        run_all(world)

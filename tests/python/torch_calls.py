"""A rank of a job of three that tries the calls of torch.distributed."""

import itertools
import os
import signal
import threading
import warnings
import weakref
from datetime import timedelta

import coppice
import coppice.torch
import torch
import torch.distributed as dist
from checks import check, raises, run_all
from torch import Tensor
from torch.distributed import ReduceOp


def same(found: Tensor | list[Tensor], expected: object) -> None:
    values = [each.tolist() for each in found] if isinstance(found, list) else found.tolist()
    assert values == (expected.tolist() if isinstance(expected, Tensor) else expected), values


@check
def operators_and_types(rank: int) -> None:
    reducers = {"SUM": torch.add, "PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum}
    bitwise = {"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor}
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    others = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
    for dtype in floats + others:
        parts = (torch.arange(3 * 37).view(3, 37) % 5).to(dtype)
        for name, combine in (reducers | (bitwise if dtype in others else {})).items():
            dist.all_reduce(data := parts[rank].clone(), getattr(ReduceOp, name))
            same(data, combine(combine(parts[0], parts[1]), parts[2]))
        if dtype != torch.bool:
            dist.all_reduce(data := torch.tensor([3 * rank, 6], dtype=dtype), ReduceOp.AVG)
            same(data, [3, 6])
    dist.all_reduce(data := torch.tensor([60000], dtype=torch.float16), ReduceOp.AVG)
    same(data, [60000])
    dist.all_reduce(data := torch.tensor([rank + 1j]))
    same(data, [3 + 3j])
    dist.all_reduce(data := torch.ones(2), dist._make_nccl_premul_sum(0.5))
    same(data, [1.5, 1.5])
    with raises(coppice.Error, "not defined"):
        dist.all_reduce(torch.ones(1), ReduceOp.BAND)


@check
def tensors_of_any_shape(rank: int) -> None:
    matrix = torch.ones(3, 4)
    dist.all_reduce(matrix[:, 1])
    same(matrix, [[1, 3, 1, 1]] * 3)
    matrix = (torch.arange(6.0) * rank).view(2, 3)
    dist.broadcast(turned := matrix.T if rank == 1 else torch.zeros(3, 2), 1)
    same(turned, [[0, 3], [1, 4], [2, 5]])
    dist.all_reduce(torch.ones(0))
    dist.all_reduce(scalar := torch.tensor(2.0))
    same(scalar, 6)
    dist.all_reduce(weight := torch.nn.Parameter(torch.ones(2, 2).T))
    same(weight, [[3, 3], [3, 3]])
    with torch.inference_mode():
        work = dist.all_reduce(frozen := torch.ones(2, 2).T, async_op=True)
    work.get_future().wait()
    same(frozen, [[3, 3], [3, 3]])
    dense = torch.zeros(4, 2)
    dense[: rank + 1] = 1
    dist.all_reduce(sparse := dense.to_sparse(1))
    same(sparse.to_dense(), [[3, 3], [2, 2], [1, 1], [0, 0]])
    scalar.untyped_storage().resize_(0)


@check
def gathering_and_scattering(rank: int) -> None:
    mine, blocks = torch.tensor([rank, 5]), [[0, 5], [1, 5], [2, 5]]
    dist.all_gather(outputs := [torch.zeros(2, dtype=torch.int64) for _ in range(3)], mine)
    same(outputs, blocks)
    dist.all_gather(outputs := [torch.zeros(n) for n in range(3)], torch.full((rank,), 1.0 * rank))
    same(outputs, [[], [1], [2, 2]])
    whole = torch.full((3, 2), rank)
    dist.all_gather_into_tensor(whole, whole[rank])
    same(whole, [[0, 0], [1, 1], [2, 2]])
    dist.gather(mine, outputs := list(whole) if rank == 1 else [], 1)
    same(outputs, blocks if rank == 1 else [])
    dist.scatter(got := torch.zeros_like(mine), outputs or None, 1)
    same(got, mine)
    dist.reduce(got, 2)
    same(got, [3, 15] if rank == 2 else mine)
    dist.reduce_scatter(got, [mine * n for n in range(3)])
    same(got, [3 * rank, 15 * rank])
    dist.reduce_scatter(got := torch.zeros(rank), [torch.ones(n) for n in range(3)], ReduceOp.AVG)
    same(got, [1] * rank)
    whole = torch.arange(6.0)
    dist.reduce_scatter_tensor(got := whole[2 * rank :][:2], whole)
    same(got, [6 * rank, 6 * rank + 3])
    with raises(ValueError, "2 tensors for 3 ranks"):
        dist.all_gather([mine, mine], mine)
    with raises(ValueError, "torch.int64 and of torch.float64"):
        dist.all_gather_into_tensor(torch.zeros(6, dtype=torch.float64), mine)


@check
def all_to_all(rank: int) -> None:
    dist.all_to_all_single(got := torch.zeros(3), torch.arange(3.0) + 10 * rank)
    same(got, [rank, 10 + rank, 20 + rank])
    rows = torch.full((3, 2), 1.0 * rank)
    dist.all_to_all_single(got := torch.zeros(3 * rank, 2), rows, [rank] * 3, [0, 1, 2])
    same(got, [[n, n] for n in range(3) for _ in range(rank)])
    dist.all_to_all(outputs := [torch.zeros(rank, 2) for _ in range(3)], [*rows.split([0, 1, 2])])
    same(outputs, [[[n, n]] * rank for n in range(3)])
    with raises(ValueError, "4 rows cannot be split"):
        dist.all_to_all_single(torch.zeros(4, 3), torch.zeros(4, 3))


@check
def coalesced_and_functional_forms(rank: int) -> None:
    dist.all_reduce_coalesced(both := [torch.ones(1), torch.ones(2)], async_op=True).wait()
    same(both, [[3], [3, 3]])
    lists = [[torch.zeros(1), torch.zeros(2)] for _ in range(3)]
    dist.all_gather_coalesced(lists, [each * rank for each in both])
    same(lists[2], [[6], [6, 6]])
    for device in (None, torch.device("cpu")):
        wholes = [torch.zeros(3), torch.zeros(6)]
        with dist._coalescing_manager(device=device):
            for whole, part in zip(wholes, both, strict=True):
                dist.all_gather_into_tensor(whole, part)
        parts = [torch.zeros(1), torch.zeros(2)]
        with dist._coalescing_manager(device=device, async_ops=True) as batch:
            for whole, part in zip(wholes, parts, strict=True):
                dist.reduce_scatter_tensor(part, whole)
        batch.wait()
        same(parts, [[9], [9, 9]])
    # These come through torch's C++.
    ops, name = torch.ops._c10d_functional, dist.group.WORLD.group_name
    data = torch.arange(3.0)
    same(ops.wait_tensor(ops.all_reduce(data, "sum", name)), [0, 3, 6])
    same(ops.wait_tensor(ops.all_gather_into_tensor(data, 3, name)), [0, 1, 2] * 3)
    same(ops.wait_tensor(ops.reduce_scatter_tensor(data, "avg", 3, name)), [rank])
    same(ops.wait_tensor(ops.all_to_all_single(data, [1] * 3, [1] * 3, name)), [rank] * 3)
    same(ops.wait_tensor(ops.broadcast(data * rank, 2, name)), [0, 2, 4])


@check
def objects(rank: int) -> None:
    found: list[object] = [None] * 3
    dist.all_gather_object(found, "x" * rank)
    assert found == ["", "x", "xx"]
    dist.broadcast_object_list(found := [{"from": rank}, rank], 2)
    assert found == [{"from": 2}, 2]
    dist.scatter_object_list(found := [None], ["a", "bb", "ccc"] if rank == 0 else None)
    dist.gather_object(found[0], (found := [None] * 3) if rank == 1 else None, 1)
    assert rank != 1 or found == ["a", "bb", "ccc"]
    if rank == 0:
        dist.send_object_list([{1, 2}], 1)
    if rank == 1:
        found = [None]
        assert dist.recv_object_list(found, 0) == 0 and found == [{1, 2}]


@check
def messages(rank: int) -> None:
    if rank == 0:
        early = dist.irecv(first := torch.zeros(2, 2).T, 1, tag=1)
        second = torch.zeros(1)
        assert dist.recv(second, 1, tag=2) == 1 and second == 2
        early.wait()
        same(first, [[0, 1], [2, 3]])
        senders = {dist.recv(second, tag=3): second.item() for _ in range(2)}
        assert senders == {1: 10, 2: 20}
        with raises(coppice.Error, "rank 2 sent 4 bytes for a tensor of 16"):
            dist.recv(first, 2, tag=4)
    else:
        if rank == 1:
            dist.isend(torch.tensor([2.0]), 0, tag=2)
            dist.send(torch.arange(4.0).view(2, 2), 0, tag=1)
        else:
            dist.send(torch.ones(1), 0, tag=4)
        dist.send(torch.tensor([10.0 * rank]), 0, tag=3)
    got = torch.zeros(1 << 20)
    sending = dist.P2POp(dist.isend, torch.full_like(got, rank), (rank + 1) % 3)
    for work in dist.batch_isend_irecv([sending, dist.P2POp(dist.irecv, got, (rank - 1) % 3)]):
        work.wait()
    assert (got == (rank - 1) % 3).all()


@check
def asynchronous_work(rank: int) -> None:
    work = dist.irecv(got := torch.zeros(1), (rank - 1) % 3, tag=7)
    assert not work.is_completed()
    with raises(coppice.Error, "still running"):
        work.wait(timedelta(milliseconds=10))
    dist.barrier()
    dist.send(torch.ones(1), (rank + 1) % 3, tag=7)
    while not work.is_completed():
        pass
    assert work.is_success() and work.result()[0] is got and got == 1

    def again(future: "torch.futures.Future[list[Tensor]]") -> Tensor:
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    same(dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait(), [9])
    unheeded = [torch.ones(2, 300).T for _ in range(5)]
    for tensor in unheeded:
        dist.all_reduce(tensor, async_op=True)
    dist.barrier()
    assert all((tensor == 3).all() for tensor in unheeded)
    alive = weakref.ref(tensor)
    del tensor, unheeded
    assert alive() is None


@check
def messages_that_nobody_matches(rank: int) -> None:
    group = dist.new_group(timeout=timedelta(milliseconds=100))
    if rank == 0:
        with raises(coppice.Error, "timeout of 0.1 s"):
            dist.recv(given_up := torch.zeros(1), 1, group)
    dist.barrier()
    if rank == 1:
        dist.isend(torch.ones(1), 0, group).wait(timedelta(minutes=5))
    if rank == 0:
        dist.irecv(got := torch.zeros(1), 1, group).wait(timedelta(minutes=5))
        same([given_up, got], [[0], [1]])
    dist.isend(torch.ones(1 << 23), (rank + 1) % 3, group)
    dist.barrier()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        dist.destroy_process_group(group)
    dist.barrier()


@check
def subgroups(rank: int) -> None:
    for ranks in [*itertools.combinations(range(3), 2), (0, 2), (1,)]:
        group = dist.new_group(ranks)
        if rank in ranks:
            dist.all_reduce(data := torch.tensor([rank]), group=group)
            same(data, [sum(ranks)])
            dist.broadcast(data := torch.tensor([rank]), ranks[-1], group)
            same(data, [ranks[-1]])
            assert dist.get_backend(group) == group.name() == "coppice"
            dist.destroy_process_group(group)
    dist.barrier(dist.new_group(backend="gloo"))


@check
def a_failure_reaches_work_and_futures(rank: int) -> None:
    work = dist.all_reduce(torch.ones(rank + 1), group=dist.new_group(), async_op=True)
    with raises(RuntimeError, "allreduce"):
        work.get_future().wait()
    with raises(coppice.Error):
        work.wait()
    assert work.exception().code == coppice.ErrorCode.MISMATCH
    impatient, other = dist.new_group(timeout=timedelta(milliseconds=100)), dist.new_group()
    if rank == 0:
        with raises(coppice.Error) as caught:
            dist.barrier(impatient)
        assert caught[0].code == coppice.ErrorCode.TIMED_OUT
        with raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            dist.all_reduce(torch.ones(1), group=other)
    dist.barrier()


@check
def starting_again_with_the_same_store(rank: int) -> None:
    store = dist.distributed_c10d._get_default_store()
    for backend in ("coppice", "gloo"):
        dist.irecv(torch.zeros(1), tag=8)  # which nothing will match
        dist.destroy_process_group()
        dist.init_process_group(backend, store=store, rank=rank, world_size=3)
        group = dist.new_group([0, 2], backend="coppice")
        if rank != 1:
            dist.all_reduce(data := torch.tensor([rank + 1]), group=group)
            same(data, [4])
    dist.barrier()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    warnings.simplefilter("ignore", FutureWarning)  # the older names work in all versions
    dist.init_process_group("coppice")
    run_all(dist.get_rank())
    dist.destroy_process_group()

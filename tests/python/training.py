"""A rank of a job of two that trains on coppice and on Gloo, which must give the same bits."""

import copy
from collections.abc import Callable

import coppice.torch  # noqa: F401
import torch
import torch.distributed as dist
from checks import check, raises, run_all
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

Wrap = Callable[[nn.Module, dist.ProcessGroup], nn.Module]


def network(dtype: torch.dtype = torch.float32) -> nn.Module:
    torch.manual_seed(0)
    layers = [nn.Linear(16, 301), nn.Tanh(), nn.Linear(301, 301), nn.Tanh(), nn.Linear(301, 3)]
    return nn.Sequential(*layers).to(dtype)


def train(model: nn.Module, batches: list[Tensor]) -> list[Tensor]:
    for batch in batches:
        model(batch).square().mean().backward()
        with torch.no_grad():  # importing torch's optimisers takes longer than all of this
            for weight in model.parameters():
                weight -= 0.1 * weight.grad
                weight.grad = None
    return [weight.detach() for weight in model.parameters()]


def own_batches(dtype: torch.dtype = torch.float32) -> list[Tensor]:
    torch.manual_seed(1 + dist.get_rank())
    return list(torch.randn(4, 8, 16).to(dtype))


def compare(gloo: dist.ProcessGroup, model: nn.Module, batches: list[Tensor], wrap: Wrap) -> None:
    def bits(weights: list[Tensor]) -> Tensor:
        parts = [each.to_local() if hasattr(each, "to_local") else each for each in weights]
        return torch.cat([part.flatten() for part in parts]).view(torch.uint8)

    ours = wrap(copy.deepcopy(model), dist.group.WORLD)
    before = bits(train(ours, []))
    after = bits(train(ours, batches))
    assert not torch.equal(before, after)
    assert torch.equal(after, bits(train(wrap(copy.deepcopy(model), gloo), batches)))


def ddp(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
    return DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.01)


@check
def ddp_gives_gloos_weights(gloo: dist.ProcessGroup) -> None:
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        compare(gloo, network(dtype), own_batches(dtype), ddp)


@check
def ddp_with_a_hook_and_with_sparse_gradients(gloo: dist.ProcessGroup) -> None:
    def compressing(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
        wrapped = DistributedDataParallel(model, process_group=group, find_unused_parameters=True)
        wrapped.register_comm_hook(group, default_hooks.fp16_compress_hook)
        return wrapped

    compare(gloo, network(), own_batches(), compressing)
    words = [torch.tensor([step, 5 + dist.get_rank()]) for step in range(3)]
    compare(gloo, nn.Embedding(9, 4, sparse=True), words, ddp)


@check
def ddp_on_uneven_inputs(gloo: dist.ProcessGroup) -> None:
    def let_go(*_: object) -> None:
        """As any later call may, of the work that join() has left with torch's C++."""
        for work in dist.group.WORLD._collectives:
            work.wait()

    found = []
    for group in (dist.group.WORLD, gloo):
        model = DistributedDataParallel(network(), process_group=group)
        model.module.register_forward_hook(let_go)
        with model.join(divide_by_initial_world_size=False):
            found.append(train(model, own_batches()[: 3 - dist.get_rank()]))
    assert all(map(torch.equal, *found))


@check
def fsdp_gives_gloos_weights(gloo: dist.ProcessGroup) -> None:
    def first_version(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
        return FullyShardedDataParallel(model, group, device_id=torch.device("cpu"))

    def second_version(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
        mesh = DeviceMesh.from_group(group, "cpu")
        fully_shard(model[2], mesh=mesh)
        fully_shard(model, mesh=mesh)
        return model

    compare(gloo, network(), own_batches(), first_version)
    compare(gloo, network(), own_batches(), second_version)


@check
def a_data_loader_may_fork_its_workers(_gloo: dist.ProcessGroup) -> None:
    model = ddp(network(), dist.group.WORLD)
    for _ in range(2):
        for batch in DataLoader(own_batches(), None, num_workers=1, multiprocessing_context="fork"):
            last = train(model, [batch])[-1]
    dist.all_gather_into_tensor(both := torch.zeros(6), last)
    assert torch.equal(both[:3], both[3:])


@check
def a_failure_comes_out_of_the_backward_pass(_gloo: dist.ProcessGroup) -> None:
    model = ddp(network(), group := dist.new_group())
    loss = model(own_batches()[0]).sum()
    dist.barrier()
    if dist.get_rank() == 0:
        with raises(RuntimeError, "rank 1.* revoked"):
            loss.backward()
    else:
        group.abort()
    dist.barrier()


if __name__ == "__main__":
    dist.init_process_group("coppice")
    run_all(dist.new_group(backend="gloo"))  # and it ends with no destroy_process_group

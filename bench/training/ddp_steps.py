"""One rank of training_bench.py. Rank 0 prints the seconds for a step, in a line for each type."""

import argparse
import copy
import json
import math
import os
import statistics
import time

import coppice.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

LAYERS = 4
WARM_UP = 2  # DDP makes its buckets again in the second step


def network(size: float, dtype: torch.dtype) -> nn.Module:
    """Its gradients have about `size` bytes."""
    width = max(1, round(math.sqrt(size / dtype.itemsize / LAYERS)))
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(LAYERS))).to(dtype)


def seconds_for_a_step(model: nn.Module, sample: Tensor, steps: int) -> float:
    """From a common start until the last rank has finished."""
    dist.barrier()
    began = time.perf_counter()
    for _ in range(steps):
        model(sample).square().mean().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight.add_(weight.grad, alpha=-0.01)
                weight.grad = None
    taken = torch.tensor(time.perf_counter() - began)
    dist.all_reduce(taken, dist.ReduceOp.MAX)
    return float(taken) / steps


def compare(
    gloo: dist.ProcessGroup, dtype: torch.dtype, size: float, steps: int, rounds: int
) -> dict[str, float]:
    alone = network(size, dtype)
    torch.manual_seed(1 + dist.get_rank())
    sample = torch.randn(1, alone[0].in_features).to(dtype)  # one, so that computing costs little
    models = {
        "coppice": DistributedDataParallel(copy.deepcopy(alone)),
        "gloo": DistributedDataParallel(copy.deepcopy(alone), process_group=gloo),
        "alone": alone,
    }
    for model in models.values():
        seconds_for_a_step(model, sample, WARM_UP)
    times = [
        {name: seconds_for_a_step(model, sample, steps) for name, model in models.items()}
        for _ in range(rounds)
    ]
    torch.testing.assert_close([*models["coppice"].parameters()], [*models["gloo"].parameters()])
    return {name: statistics.median(each[name] for each in times) for name in models}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", help="a file at which the ranks meet")
    parser.add_argument("size", type=float, help="of the gradients, in bytes")
    parser.add_argument("steps", type=int)
    parser.add_argument("rounds", type=int)
    parser.add_argument("types", nargs="+")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("coppice", f"file://{args.store}", rank=rank, world_size=size)
    gloo = dist.new_group(backend="gloo")
    for name in args.types:
        times = compare(gloo, getattr(torch, name), args.size, args.steps, args.rounds)
        if rank == 0:
            print(json.dumps({"type": name, **times}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

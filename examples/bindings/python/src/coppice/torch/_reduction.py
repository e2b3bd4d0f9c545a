"""Torch's operators, in the library's terms."""

from collections.abc import Sequence
from typing import Any, cast, get_args

import torch
from torch import Tensor

from .. import Communicator, ElementType, Operator, Request
from ._staging import Staging

_OPERATORS: dict[str, Operator] = {
    "SUM": "sum",
    "PREMUL_SUM": "sum",
    "AVG": "average",
    "PRODUCT": "product",
    "MIN": "min",
    "MAX": "max",
    "BAND": "bit_and",
    "BOR": "bit_or",
    "BXOR": "bit_xor",
}
_ON_BOOLEANS: dict[str, Operator] = {**_OPERATORS, "SUM": "logical_or", "PRODUCT": "logical_and"}
_TYPES = {getattr(torch, name): cast(ElementType, name) for name in get_args(ElementType)}


class Reduction:
    def __init__(self, opts: Any, dtype: torch.dtype) -> None:  # noqa: ANN401 (or an operator)
        given = getattr(opts, "reduceOp", opts)
        name = "SUM" if given is None else getattr(given, "op", given).name
        if name not in _OPERATORS or dtype not in _TYPES or (name, dtype) == ("AVG", torch.bool):
            raise ValueError(f"coppice has no {name} of {dtype}")
        self.dtype = _TYPES[dtype]
        self.op = (_ON_BOOLEANS if dtype == torch.bool else _OPERATORS)[name]
        # Older versions of torch show the factor only to pickle.
        self.factor = given.__getstate__()[1] if name == "PREMUL_SUM" else None
        self.truncates = name == "AVG" and not (dtype.is_floating_point or dtype.is_complex)
        if self.truncates:
            self.op = "sum"

    def buffers(
        self, staging: Staging, inputs: Sequence[Tensor], output: Tensor | None, ranks: int
    ) -> tuple[memoryview, Any]:
        """The input and the output, which is None if this rank has none."""
        if self.factor is not None:
            inputs = [(tensor.detach() * self.factor).to(tensor.dtype) for tensor in inputs]
        if output is None:
            return staging.read(*inputs), None
        if len(inputs) == 1 and inputs[0] is output:
            data = out = staging.update(output)
        else:
            data, out = staging.read(*inputs), staging.write(output)
        if self.truncates:
            staging.then(lambda: output.data.div_(ranks, rounding_mode="trunc"))
        return data, out


def sum_sparse(
    comm: Communicator, by: Reduction, staging: Staging, tensor: Tensor, timeout: float
) -> list[Request]:
    """Gathers all ranks' entries, as the gradient of a sparse embedding needs.

    It waits to hear how many each has.
    """
    if by.op != "sum" or by.truncates or by.factor is not None:
        raise ValueError("coppice has only the SUM of sparse tensors")
    mine = tensor.detach().coalesce()
    counts = torch.empty(comm.size, dtype=torch.int64, device="cpu")
    count = torch.tensor([len(mine.values())], device="cpu")
    comm.allgather(staging.read(count), staging.write(counts), timeout=timeout)
    entries: list[int] = counts.tolist()
    requests, gathered = [], []
    for part in (mine.indices().T, mine.values()):
        whole = torch.empty(sum(entries), *part.shape[1:], dtype=part.dtype, device="cpu")
        sizes = [block.nbytes for block in whole.split(entries)]
        data, out = staging.read(part), staging.write(whole)
        requests.append(comm.iallgatherv(data, out, sizes, timeout=timeout))
        gathered.append(whole)

    def add_up() -> None:
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            indices, values = gathered
            total = torch.sparse_coo_tensor(indices.T, values, tensor.shape, check_invariants=True)
            tensor.copy_(total.coalesce())

    staging.then(add_up)
    return requests

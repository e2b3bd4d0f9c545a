"""Gives the library the memory of a call's tensors, or copies where it cannot use that."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import _core


def _is_direct(tensor: Tensor) -> bool:
    """Whether its memory holds just its values, in order, where the processor can reach them."""
    return (
        tensor.is_cpu
        and tensor.is_contiguous()
        and not tensor.is_conj()
        and not tensor.is_neg()
        and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    )


def _memory_of(tensor: Tensor) -> memoryview:
    # Not through NumPy, which would forbid resizing the storage for good, as FSDP does.
    if tensor.numel() == 0:
        return memoryview(bytearray())
    return _core.memory_at(tensor.data_ptr(), tensor.nbytes, tensor.untyped_storage())


def _pieces(flat: Tensor, tensors: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [(part.view(tensor.shape), tensor) for part, tensor in zip(parts, tensors, strict=True)]


class Staging:
    """Of one call. A list of tensors is one buffer, in which they lie end to end."""

    def __init__(self) -> None:
        self._steps: list[Callable[[], object]] = []

    def read(self, *tensors: Tensor) -> memoryview:
        return _memory_of(self._flat(tensors, is_read=True, is_written=False))

    def write(self, *tensors: Tensor) -> memoryview:
        return _memory_of(self._flat(tensors, is_read=False, is_written=True))

    def update(self, *tensors: Tensor) -> memoryview:
        return _memory_of(self._flat(tensors, is_read=True, is_written=True))

    def then(self, step: Callable[[], object]) -> None:
        """Adds to what is done once the call has succeeded."""
        self._steps.append(step)

    def finish(self) -> None:
        if self._steps:
            with torch.inference_mode():  # which may write to any tensor, on any thread
                for step in self._steps:
                    step()
            self._steps.clear()

    def _flat(self, tensors: Sequence[Tensor], is_read: bool, is_written: bool) -> Tensor:
        first = tensors[0]
        for tensor in tensors:
            if tensor.layout != torch.strided or tensor.is_quantized:
                raise ValueError("coppice takes only dense tensors, and sparse ones in all_reduce")
            if tensor.dtype != first.dtype:
                raise ValueError(f"one list has tensors of {first.dtype} and of {tensor.dtype}")
        if len(tensors) == 1 and _is_direct(first):
            return first
        count = sum(tensor.numel() for tensor in tensors)
        flat = torch.empty(count, dtype=first.dtype, device="cpu")
        pieces = _pieces(flat, tensors)
        with torch.no_grad():
            for part, tensor in pieces:
                # Reading a device's tensor also waits for the kernels that still use it.
                if is_read or not tensor.is_cpu:
                    part.copy_(tensor)
        if is_written:
            self.then(lambda: [tensor.data.copy_(part) for part, tensor in pieces])
        return flat

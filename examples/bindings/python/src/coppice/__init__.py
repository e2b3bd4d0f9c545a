"""Collectives for networks that are not uniform, on NumPy arrays and any other buffer.

with coppice.connect() as comm:
    comm.allreduce(gradient)

`import coppice.torch` adds a backend to torch.distributed.
"""

from ._arguments import Buffer, ElementType, Layout, Operator, Options, RootLayout
from ._communicator import ANY_KEY, ANY_RANK, Communicator
from ._connect import Store, connect
from ._errors import Error, ErrorCode
from ._requests import Received, Request, wait_all, wait_any

__all__ = [
    "ANY_KEY",
    "ANY_RANK",
    "Buffer",
    "Communicator",
    "ElementType",
    "Error",
    "ErrorCode",
    "Layout",
    "Operator",
    "Options",
    "Received",
    "Request",
    "RootLayout",
    "Store",
    "connect",
    "wait_all",
    "wait_any",
]

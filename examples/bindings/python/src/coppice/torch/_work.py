import itertools
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import Error, ErrorCode, Request, wait_all
from .._requests import running
from .._unfinished import Unfinished
from ._staging import Staging


class Work(dist.Work):
    """One call of torch's, which is any number of the library's."""

    def __init__(
        self,
        unfinished: Unfinished["Work"],
        requests: Sequence[Request],
        staging: Staging,
        outputs: Sequence[Tensor],
        patience: float | None,
    ) -> None:
        """It stays in `unfinished` until it has ended. `patience` bounds a wait that names none."""
        super().__init__()
        self.requests = requests
        self._unfinished = unfinished
        self._staging = staging
        self._outputs = list(outputs)
        self._patience = patience
        self._lock = threading.RLock()
        self._has_ended = False
        self._failure: Exception | None = None
        self._future: Any = None
        unfinished.add(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        named = timeout.total_seconds() if timeout else 0
        seconds = named if named > 0 else self._patience
        try:
            has_ended = self._advance(seconds)
        except BaseException:  # from a signal's handler; the tensors must not change afterwards
            self.abort()
            raise
        if not has_ended and named > 0:
            raise Error(f"wait: the call is still running after {seconds:g} s", ErrorCode.TIMED_OUT)
        if not has_ended:
            self.abort()  # or a receive that the program has given up would take a later message
            if self._failure:
                cause = f"wait: the group's timeout of {seconds:g} s has passed"
                self._failure = Error(cause, ErrorCode.TIMED_OUT)
        if self._failure:
            raise self._failure
        return True

    def is_completed(self) -> bool:
        return self._advance(0)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self._advance(0)
        return self._failure

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def source_rank(self) -> int:
        return self.requests[0].status().rank

    _source_rank = source_rank

    def abort(self) -> None:
        for request in self.requests:
            request._stop()
        self._advance(0)

    def get_future(self) -> "torch.futures.Future[list[Tensor]]":
        if running.is_resolver():
            # A callback, such as PowerSGD's, may wait for the future, on the thread that is to
            # resolve it.
            self._advance(None)
        with self._lock:
            if self._future is None:
                self._future = self._make_future()
            return self._future

    def _make_future(self) -> "torch.futures.Future[list[Tensor]]":
        ended: Any = torch.futures.Future()
        # Only an exception from a callback is a failure that torch's C++ sees, as DDP must.
        future = ended.then(lambda _: self.result())
        if self._has_ended or not self.requests:
            ended.set_result(None)
            return future
        left = itertools.count(len(self.requests) - 1, -1)
        for request in self.requests:
            request.future().add_done_callback(lambda _: next(left) or ended.set_result(None))
        return future

    def _advance(self, seconds: float | None) -> bool:
        """Returns whether it has ended, well or not."""
        if self._has_ended:
            return True
        failure: Exception | None = None
        try:
            if not wait_all(self.requests, seconds):
                return False
        except Error as error:
            failure = error
        with self._lock:
            if not self._has_ended:
                self._failure = failure or self._finish()
                self._has_ended = True
                self._unfinished.discard(self)
        return True

    def _finish(self) -> Exception | None:
        try:
            self._staging.finish()
        except RuntimeError as error:
            return error
        return None

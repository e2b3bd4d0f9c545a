"""Calls that run while the program does something else."""

import concurrent.futures
import math
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import _core
from ._errors import Error, ErrorCode
from ._unfinished import Unfinished

if TYPE_CHECKING:
    from ._communicator import Communicator


class Received(NamedTuple):
    """Of a message: its sender, its length in the buffer's elements, and its key."""

    rank: int
    count: int  # type: ignore[assignment]
    key: int


def _slices_of(timeout: float | None) -> Iterator[float]:
    """The time that is left, once at least. Python runs signals' handlers between the slices."""
    if timeout is None:
        timeout = math.inf
    if math.isnan(timeout):
        raise ValueError("the timeout is not a number")
    deadline = time.monotonic() + timeout
    yield float(timeout)
    while (left := deadline - time.monotonic()) > 0:
        yield left


def _end_daemon_thread() -> None:
    """Its call was stopped for the exit. It must not take that for a result, nor start another."""
    if threading.current_thread().daemon and not running.is_resolver():
        raise SystemExit


class Request:
    """A call that has started. It goes on, and keeps its buffers, even if this is dropped."""

    __module__ = "coppice"

    def __init__(self, comm: "Communicator", call: _core.PendingCall, scale: int = 1) -> None:
        self._comm = comm
        self._call = call
        self._scale = scale
        self._future: concurrent.futures.Future[Received | None] | None = None
        running.add(self)
        if running.is_exiting:
            self._stop()
            _end_daemon_thread()
            raise Error("the interpreter is exiting", ErrorCode.CLOSED)

    def test(self) -> bool:
        """Does what can be done now, and says whether the call has ended. A failure is raised."""
        return self._call.test() and self._conclude()

    def wait(self, timeout: float | None = None) -> bool:
        """Returns False if the call is still running after `timeout` seconds, which harms nothing.

        Nor does an exception from a signal's handler, such as KeyboardInterrupt.
        """
        return self._await(timeout) and self._conclude()

    def status(self) -> Received:
        """Waits for a receive, and describes its message."""
        self.wait()
        if (received := self._result()) is None:
            raise ValueError("only a receive has a status")
        return received

    def withdraw(self) -> bool:
        """Ends a receive that nothing has matched, and says whether it did."""
        if withdrawn := self._call.withdraw():
            running.discard(self)
        return withdrawn

    def cancel(self) -> None:
        """Unless the call has ended, ends it and its communicator, at all ranks."""
        self._call.cancel()
        running.discard(self)

    def future(self) -> "concurrent.futures.Future[Received | None]":
        """A future of the call's end, for callbacks or asyncio. It turns on the progress thread."""
        return running.future_of(self)

    def _await(self, timeout: float | None) -> bool:
        if timeout is not None and timeout <= 0:  # it need not queue behind a thread that waits
            return self._call.test()
        return any(map(self._call.wait, _slices_of(timeout)))

    def _conclude(self) -> bool:
        running.discard(self)
        if running.is_exiting:
            _end_daemon_thread()
        self._call.outcome()
        return True

    def _result(self) -> Received | None:
        if (found := self._call.outcome()) is None:
            return None
        rank, count, key = found
        return Received(rank, count // self._scale, key)

    def _stop(self) -> None:
        """Frees the buffers, and spares the communicator if it can."""
        if not self.withdraw():
            self.cancel()


class RunningCalls(Unfinished[Request]):
    """Keeps each request until it is seen to have ended, and resolves their futures."""

    def __init__(self) -> None:
        super().__init__(lambda request: request._call.test())
        self.is_exiting = False
        self._awaited: dict[int, Request] = {}
        self._lock = threading.RLock()
        self._ended = _core.EndedCalls.make()
        self._resolver: threading.Thread | None = None

    def future_of(self, request: Request) -> "concurrent.futures.Future[Received | None]":
        with self._lock:
            if request._future is None:
                request._comm._keep_moving()
                if self._resolver is None:
                    resolver = threading.Thread(target=self._resolve, name="coppice", daemon=True)
                    resolver.start()
                    self._resolver = resolver
                request._future = concurrent.futures.Future()
                request._future.set_running_or_notify_cancel()
                self._awaited[id(request)] = request
                request._call.report_to(self._ended, id(request))
            return request._future

    def is_resolver(self) -> bool:
        """Whether this is the thread that runs the futures' callbacks."""
        return threading.current_thread() is self._resolver

    def stop_all(self) -> None:
        """Afterwards nothing uses a buffer or the interpreter."""
        self.is_exiting = True
        for request in self:
            request._stop()
        if self._resolver:
            self._ended.put(0)
            self._resolver.join()

    def disown_all(self) -> None:
        """In the child of a fork."""
        for request in self:
            request._call.disown()
        self.__init__()  # type: ignore[misc]

    def _resolve(self) -> None:
        while token := self._ended.take():
            _resolve(self._awaited.pop(token))


def _resolve(request: Request) -> None:
    assert request._future
    try:
        request.wait()
    except Exception as failure:
        request._future.set_exception(failure)
    else:
        request._future.set_result(request._result())


running = RunningCalls()


def wait_all(requests: Iterable[Request], timeout: float | None = None) -> bool:
    """Returns False if some are still running after `timeout` seconds.

    Once all have ended, it raises the failure of the first that has one.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    requests = list(requests)
    if not all(request._await(deadline - time.monotonic()) for request in requests):
        return False
    return all(request._conclude() for request in requests)


def wait_any(requests: Sequence[Request], timeout: float | None = None) -> int | None:
    """The index of the first that has ended, or None after `timeout` seconds.

    It does not raise that one's failure. If it has to wait, it turns on the progress thread.
    """
    if not requests:
        raise ValueError("there is no request to wait for")
    for left in _slices_of(timeout):
        for index, request in enumerate(requests):
            if request._call.test():
                running.discard(request)
                return index
        if left > 0:
            futures = [request.future() for request in requests]
            most = min(left, threading.TIMEOUT_MAX)
            concurrent.futures.wait(futures, most, concurrent.futures.FIRST_COMPLETED)
    return None

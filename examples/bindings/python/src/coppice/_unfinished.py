import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

_Call = TypeVar("_Call")


class Unfinished(Generic[_Call]):
    """Keeps calls alive until they are seen to have ended. Any thread may use it."""

    def __init__(self, has_ended: Callable[[_Call], bool]) -> None:
        self._calls: OrderedDict[_Call, None] = OrderedDict()
        self._has_ended = has_ended

    def __iter__(self) -> Iterator[_Call]:
        return iter(list(self._calls))

    def add(self, call: _Call) -> None:
        """Looking at two older ones each time bounds how many are kept that nobody waits for."""
        for _ in range(min(2, len(self._calls))):
            with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # by another thread
                oldest = next(iter(self._calls))
                self._calls.move_to_end(oldest)
                if self._has_ended(oldest):
                    self.discard(oldest)
        self._calls[call] = None

    def discard(self, call: _Call) -> None:
        self._calls.pop(call, None)

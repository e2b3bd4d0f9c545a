"""Runs many checks in one job, since starting one takes longer than they do."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_Check = TypeVar("_Check", bound=Callable[..., None])
_all: list[Callable[..., None]] = []


def check(function: _Check) -> _Check:
    _all.append(function)
    return function


def run_all(*arguments: object) -> None:
    for function in _all:
        print(f"checking {function.__name__}\n", end="", flush=True)
        function(*arguments)
    print(f"passed {len(_all)} checks\n", end="", flush=True)


@contextlib.contextmanager
def raises(kind: type[BaseException], pattern: str = "") -> Iterator[list[Any]]:
    """The list then holds the exception."""
    caught: list[Any] = []
    try:
        yield caught
    except kind as error:
        assert re.search(pattern, str(error)), f"{error!r} does not match {pattern!r}"
        caught.append(error)
    assert caught, f"no {kind.__name__} was raised"

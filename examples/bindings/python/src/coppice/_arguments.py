"""Turns a call's arguments into what the library takes, and checks what it cannot see."""

import operator
import re
import struct
import sys
from collections.abc import Iterable
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypedDict, TypeVar

from . import _core


class _Exporter(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class _Array(Protocol):
    """NumPy's stubs declare the buffer protocol only from Python 3.12 on."""

    @property
    def __array_interface__(self) -> dict[str, Any]: ...


Buffer: TypeAlias = _Exporter | _Array

# fmt: off
Operator: TypeAlias = Literal[
    "sum", "product", "min", "max", "average",
    "bit_and", "bit_or", "bit_xor", "logical_and", "logical_or",
]
ElementType: TypeAlias = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
]
# fmt: on


class Options(TypedDict, total=False):
    """The keywords that every call takes. All but `timeout` must be equal at all its ranks."""

    key: int
    timeout: float | None
    reproducible: bool
    sustained: bool


class Layout(NamedTuple):
    """The length of each rank's block, and where in the buffer it starts, both in elements."""

    counts: Iterable[int]
    displacements: Iterable[int] = ()


class RootLayout(Layout):
    """Of a `scatterv` or `gatherv` whose counts only the root knows. The others give None."""


Counts: TypeAlias = Iterable[int] | Layout
_Member = TypeVar("_Member", bound=Enum)

NOTHING = memoryview(bytearray())
_OWN_ORDER = "@=" + ("<" if sys.byteorder == "little" else ">!")
_FIELD_NAME = re.compile(":[^:]*:")


def _native_types() -> dict[tuple[str, int], _core.ElementType]:
    """By a buffer's format and item size, since a `long` has several sizes."""
    names = {("?", 1): "bool", ("Zf", 8): "complex64", ("Zd", 16): "complex128"}
    names |= {("F", 8): "complex64", ("D", 16): "complex128"}
    names |= {(code, struct.calcsize(code)): f"float{8 * struct.calcsize(code)}" for code in "efd"}
    for size in (1, 2, 4, 8):
        names |= {(code, size): f"int{8 * size}" for code in "bhilqn"}
        names |= {(code, size): f"uint{8 * size}" for code in "BHILQN"}
    return {
        (order + code, size): _core.ElementType[name]
        for (code, size), name in names.items()
        for order in ("", *_OWN_ORDER)
    }


_TYPES = _native_types()


def view_of(data: Buffer | None, *, written: bool) -> memoryview:
    """The view keeps the memory alive, and keeps its owner from resizing it."""
    if data is None:
        return NOTHING
    view = memoryview(data)  # type: ignore[arg-type]
    if not view.c_contiguous:
        raise ValueError("the buffer is not contiguous in C order, and coppice makes no copy")
    if written and view.readonly:
        raise ValueError("the buffer is read-only, and the call writes to it")
    if "O" in view.format and "O" in _FIELD_NAME.sub("", view.format):
        raise TypeError("the buffer holds Python objects, which mean nothing to another process")
    return view


def common_view(source: memoryview, target: memoryview) -> memoryview:
    """The one of a call's two buffers that tells the type of its elements."""
    if source is NOTHING or not source.nbytes:
        return source if target is NOTHING else target
    if target.nbytes and _type_of(source) != _type_of(target):
        raise TypeError(
            f"the input holds {_name_of(source)} and the output {_name_of(target)}, "
            "and coppice converts nothing"
        )
    return source


def _type_of(view: memoryview) -> _core.ElementType | str:
    return _TYPES.get((view.format, view.itemsize), view.format)


def _name_of(view: memoryview) -> str:
    found = _type_of(view)
    return f"elements of the format {found!r}" if isinstance(found, str) else found.name


def element_type(view: memoryview, dtype: ElementType | None) -> _core.ElementType:
    if dtype is not None:
        named = member_of(_core.ElementType, "dtype", dtype)
        if view.itemsize not in (1, _core.size_of(named)):
            raise TypeError(f"the buffer holds {_name_of(view)}, which cannot be read as {dtype}")
        return named
    found = _type_of(view)
    if isinstance(found, str):
        raise TypeError(f"there is no reduction of {_name_of(view)}")
    return found


def member_of(kind: type[_Member], role: str, name: str) -> _Member:
    try:
        return kind[name]
    except KeyError:
        names = ", ".join(kind.__members__)
        raise ValueError(f"{role} is {name!r}, and must be one of: {names}") from None


def whole_number(role: str, value: int, least: int, bits: int) -> int:
    number = operator.index(value)
    if not least <= number < 1 << bits:
        raise ValueError(f"{role} is {number}, and must be from {least} to 2**{bits} - 1")
    return number


def rank_of(value: int) -> int:
    """The library checks it against the size."""
    return whole_number("a rank", value, -1, 31)


def key_of(value: int) -> int:
    return whole_number("the key", value, 0, 32)


def blocks_of(counts: Counts | None, scale: int = 1) -> tuple[list[int], list[int], bool]:
    """`scale` is how many of the library's elements make one of the buffer's."""
    if counts is None:
        return [], [], False
    lengths, starts = counts if isinstance(counts, Layout) else (counts, ())
    return (
        [whole_number("a count", operator.index(each) * scale, 0, 63) for each in lengths],
        [whole_number("a displacement", operator.index(each) * scale, 0, 63) for each in starts],
        isinstance(counts, RootLayout),
    )


def _call_options(
    key: int = 0, timeout: float | None = None, reproducible: bool = False, sustained: bool = False
) -> _core.CallOptions:
    return _core.call_options(key_of(key), timeout, bool(reproducible), bool(sustained))


_DEFAULTS = _call_options()


def options_of(how: Options) -> _core.CallOptions:
    if unknown := how.keys() - Options.__annotations__:
        raise TypeError(f"no call takes the keyword {min(unknown)!r}")
    return _call_options(**how) if how else _DEFAULTS

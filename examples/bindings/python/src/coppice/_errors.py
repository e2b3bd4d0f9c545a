from enum import IntEnum


class ErrorCode(IntEnum):
    """Why something failed. These are the values of coppice::errc."""

    INVALID_ARGUMENT = 1
    INVALID_ENVIRONMENT = 2
    INVALID_NETWORK = 3
    INVALID_SCHEDULE = 4
    UNSUPPORTED = 5
    SYSTEM = 6
    PEER_FAILED = 7
    TIMED_OUT = 8
    MISMATCH = 9
    PROTOCOL = 10
    CLOSED = 11
    CANCELLED = 12


class Error(RuntimeError):
    """A failure of the library's. `rank` is the rank at fault, as it was launched, or -1."""

    __module__ = "coppice"

    def __init__(self, message: str, code: int, rank: int = -1) -> None:
        super().__init__(message, code, rank)
        self.code = ErrorCode(code)
        self.rank = rank

    def __str__(self) -> str:
        return str(self.args[0])

"""What a network file cannot say of the links and the hosts, and the options that say it."""

import argparse
from dataclasses import dataclass
from typing import Any

from layout import PAYLOAD_SHARE
from programs import TestbedError

DEEP_QUEUE_BYTES = 16 << 20
LEAST_QUEUE_BYTES = 32 << 10  # a slow link must still hold TCP's first window
LEAST_TURN_SECONDS = 0.1  # changes are made 20 times a second


@dataclass(frozen=True)
class Conditions:
    """Zero turns a condition off."""

    loss: float = 0  # a share of the packets between sites
    queue_ms: float = 0
    flow_mbit: float = 0  # of payload
    rotate_seconds: float = 0
    lock_congestion: bool = False
    stock: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.loss < 1:
            raise TestbedError(f"a loss of {self.loss:.0%} is not from 0 to below 100%")
        for option, value, least in (
            ("--queue-ms", self.queue_ms, 0.001),
            ("--flow-mbit", self.flow_mbit, 0.001),
            ("--rotate", self.rotate_seconds, LEAST_TURN_SECONDS),
        ):
            if value and not least <= value <= 1e6:
                raise TestbedError(f"{option}: {value:g} is not from {least:g} to 1000000")

    def queue(self, bytes_per_second: float) -> str:
        """Its rate and its size, as wire.cpp reads them."""
        timed = max(LEAST_QUEUE_BYTES, round(bytes_per_second * self.queue_ms / 1e3))
        return f"{bytes_per_second} {timed if self.queue_ms else DEEP_QUEUE_BYTES}"

    def options(self) -> list[str]:
        """Those that give these conditions."""
        numbers = {
            "--loss": self.loss * 100,
            "--queue-ms": self.queue_ms,
            "--flow-mbit": self.flow_mbit,
            "--rotate": self.rotate_seconds,
        }
        flags = {"--lock-congestion": self.lock_congestion, "--stock": self.stock}
        given = [f"{option} {value:g}" for option, value in numbers.items() if value]
        return given + [option for option, value in flags.items() if value]

    def wire_lines(self) -> list[str]:
        lines = [f"loss {self.loss}"] if self.loss else []
        if self.flow_mbit:
            lines += [f"flow {self.queue(self.flow_mbit * 1e6 / 8 / PAYLOAD_SHARE)}"]
        return lines


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("conditions").add_argument
    add("--loss", type=float, default=0, metavar="PERCENT", help="of the packets between sites")
    add("--queue-ms", type=float, default=0, metavar="MS", help="what each queue holds (16 MiB)")
    add("--flow-mbit", type=float, default=0, metavar="RATE", help="caps each flow between sites")
    add("--rotate", type=float, default=0, metavar="SECONDS", help="links swap rates this often")
    add("--lock-congestion", action="store_true", help="programs cannot choose another control")


def chosen(args: argparse.Namespace) -> dict[str, Any]:
    """Those options, as arguments for `Testbed`."""
    return {
        "loss": args.loss / 100,
        "queue_ms": args.queue_ms,
        "flow_mbit": args.flow_mbit,
        "rotate_seconds": args.rotate,
        "lock_congestion": args.lock_congestion,
    }

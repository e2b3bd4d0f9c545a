#!/usr/bin/env python3
"""Races coppice against Open MPI, MPICH, UCC and Gloo on emulated networks. Needs root.

Exits with 1 if a run of coppice fails or gives wrong data.
"""

import argparse
import functools
import itertools
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "testbed"))

from conditions import add_options, chosen
from layout import Layout, load
from libraries import Libraries, Library, rows_in
from programs import BUILD, TestbedError, built, output_of
from results import Result, table, write_csv, write_plot
from settings import COLLECTIVES, DEFAULTS, MAIN_COLLECTIVES, Setting, recorded_winners, settings
from testbed import DEVICE, Testbed, run_script

STOCK_PROGRAM = {"RACE_PAUSE": "1 s", "RACE_FLOATS": "1"}
NO_FILE = {"COPPICE_NETWORK": ""}


@functools.cache
def planned(network: Path, collective: str, size: str) -> tuple[float, float]:
    """The bound, and the predicted time."""
    options = ["--network", str(network), "--size", size, "--format", "json"]
    plan = json.loads(output_of([built("bench/command/coppice"), "plan", collective, *options]))
    return plan["bound_seconds"], plan["predicted_seconds"]


def entrants(layout: Layout, collective: str, against: list[str]) -> dict[str, Setting]:
    known = settings(len(layout.rank_hosts), len({host.site for host in layout.hosts}))
    groups = {
        "none": [],
        "defaults": list(DEFAULTS),
        "best": recorded_winners(layout.path.stem, collective) or list(known),
        "all": list(known),
    }
    names = [name for word in against for name in groups.get(word, [word])]
    others = {name: known[name] for name in names if collective in known[name].collectives}
    return {"coppice": Setting("coppice"), **others}


class Race:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._libraries = Libraries({"openmpi": args.openmpi, "mpich": args.mpich})
        self.results: list[Result] = []
        self.failed: set[str] = set()

    def run(self, layout: Layout, collective: str) -> None:
        for name, setting in entrants(layout, collective, self._args.against).items():
            if not (library := self._libraries.get(setting.library)):
                continue
            stock = self._args.stock and name == "coppice"
            no_file = self._args.no_file and name == "coppice"
            env = setting.env | (STOCK_PROGRAM if stock else {}) | (NO_FILE if no_file else {})
            for congestion in ["cubic"] if stock else self._args.congestion:
                bed = Testbed(layout, congestion, stock=stock, **chosen(self._args))
                conditions = bed.conditions.options() + (["--no-file"] if no_file else [])
                rows, late_share, status = self._time(bed, library, env, collective)
                label = f"{layout.path.stem} {collective} {name} {congestion}"
                if status or not rows or any(row[-1] != "1" for row in rows):
                    cause = f"ended with status {status}" if status else "gave wrong or no data"
                    print(f"{label}: {cause}", file=sys.stderr)
                    self.failed.add(name)
                for size, count, median, least, most, first, traffic, correct in rows:
                    times = f"{float(median) * 1e3:.4g} ms, first call {float(first) * 1e3:.4g} ms"
                    print(f"{label} {size} B: {times}", file=sys.stderr)
                    bound, predicted = planned(layout.path, collective, size)
                    result = Result(
                        network=layout.path.stem,
                        collective=collective,
                        size=int(size),
                        setting=name,
                        version=library.version,
                        congestion=congestion,
                        repetitions=int(count),
                        median_seconds=float(median),
                        least_seconds=float(least),
                        most_seconds=float(most),
                        bytes_between_sites=int(traffic),
                        late_share=round(late_share, 4),
                        correct=correct == "1",
                        bound_seconds=bound,
                        predicted_seconds=predicted,
                        first_seconds=float(first),
                        conditions=" ".join(conditions),
                    )
                    self.results.append(result)

    def _time(
        self, bed: Testbed, library: Library, variables: dict[str, str], collective: str
    ) -> tuple[list[list[str]], float, int]:
        """The harness's rows, the share of late packets, and the exit status."""
        sizes = ["0"] if collective == "barrier" else self._args.sizes
        with tempfile.TemporaryFile("w+") as output, bed:
            env = {
                "RACE_FOLDER": tempfile.mkdtemp(dir=bed.folder),
                "RACE_COUNTERS": str(bed.folder / "counters"),
                "RACE_DEVICE": DEVICE,
                "RACE_HOSTS": " ".join(host.name for host in bed.layout.rank_hosts),
                "RACE_PAUSE": "0 s",
                **variables,
            }
            commands = library.commands(bed, env, [collective, str(self._args.repetitions), *sizes])
            status = bed.run(commands, self._args.timeout, output)
            output.seek(0)
            return rows_in(output.read()), bed.counters().late_share, status


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("networks", metavar="NETWORK", nargs="+", type=Path, help="network files")
    add("--ops", nargs="+", default=MAIN_COLLECTIVES, choices=COLLECTIVES, help="(the first three)")
    add("--sizes", nargs="+", default=["1M"], help="of the whole vector, such as 8 64K 1M (1M)")
    add(
        "--against",
        nargs="+",
        default=["defaults", "best"],
        choices=["none", "defaults", "best", "all", *settings(1, 1)],
        metavar="SETTING",
        help="among %(choices)s (defaults best)",
    )
    add("--congestion", nargs="+", default=["cubic", "bbr"], help="the best counts (cubic bbr)")
    add("--stock", action="store_true", help="coppice gets stock hosts, pauses, and sums floats")
    add("--no-file", action="store_true", help="coppice is not given the network file")
    add("--repetitions", type=int, default=5, help="after the first call (5)")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for each run (300)")
    add("--openmpi", type=Path, metavar="PREFIX", help="where it is installed (found on PATH)")
    add("--mpich", type=Path, metavar="PREFIX", help="likewise")
    add("--out", type=Path, default=BUILD / "race", metavar="FOLDER", help="(%(default)s)")
    add_options(parser)
    args = parser.parse_args()
    args.sizes = [size for word in args.sizes for size in word.split(",")]
    return args


def main() -> int:
    args = parse_arguments()
    layouts = [load(path) for path in args.networks]
    if args.no_file and any(host.gateway for layout in layouts for host in layout.hosts):
        raise TestbedError("--no-file: ranks find their gateways in the network file")
    args.out.mkdir(parents=True, exist_ok=True)
    race = Race(args)
    for layout, collective in itertools.product(layouts, args.ops):
        race.run(layout, collective)
        write_csv(race.results, args.out / "results.csv")
    (args.out / "results.md").write_text(table(race.results))
    write_plot(race.results, args.out / "results.svg")
    print(table(race.results), f"The results are in {args.out}.", sep="\n")
    return 1 if "coppice" in race.failed else 0


if __name__ == "__main__":
    run_script(main)

"""A race's results, as CSV, a Markdown table and a plot."""

import csv
import dataclasses
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from settings import DEFAULTS


@dataclass(frozen=True)
class Result:
    network: str
    collective: str
    size: int
    setting: str
    version: str
    congestion: str
    repetitions: int
    median_seconds: float
    least_seconds: float
    most_seconds: float
    bytes_between_sites: int
    late_share: float
    correct: bool
    bound_seconds: float
    predicted_seconds: float
    first_seconds: float
    conditions: str  # the options that set them


# For one network, collective and size: each setting's better result over the congestion controls.
Heat = dict[str, Result]


def _heats(results: Sequence[Result]) -> dict[tuple[str, str], dict[int, Heat]]:
    heats: dict[tuple[str, str], dict[int, Heat]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        heat = heats[result.network, result.collective][result.size]
        so_far = heat.get(result.setting, result)
        if result.correct and result.median_seconds <= so_far.median_seconds:
            heat[result.setting] = result
    return {
        race: {size: heat for size, heat in sorted(by_size.items()) if heat}
        for race, by_size in heats.items()
    }


def _best_peer(heat: Heat) -> Result | None:
    peers = [result for name, result in heat.items() if name != "coppice"]
    return min(peers, key=lambda result: result.median_seconds, default=None)


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def micros_text(micros: float) -> str:
    return f"{micros:,.0f}" if micros >= 100 else f"{micros:.3g}"


def ratio_cells(ratios: Iterable[float]) -> tuple[str, str]:
    """Their median, and their quartiles."""
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return f"{middle:.2f}", f"{low:.2f} to {high:.2f}"


def size_text(size: int) -> str:
    for unit, name in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} B"


def write_csv(results: Sequence[Result], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in dataclasses.fields(Result))
        writer.writerows(map(dataclasses.astuple, results))


def _cells(heat: Heat) -> list[str]:
    ours, peer = heat.get("coppice"), _best_peer(heat)
    planned = next(iter(heat.values()))
    bound = planned.bound_seconds
    return [
        _ms(bound),
        _ms(planned.predicted_seconds),
        *(
            _ms(heat[name].median_seconds) if name in heat else "-"
            for name in ("coppice", *DEFAULTS)
        ),
        f"{_ms(peer.median_seconds)} ({peer.setting})" if peer else "-",
        f"{ours.median_seconds / bound:.2f}" if ours and bound else "-",
        f"{peer.median_seconds / ours.median_seconds:.2f}" if ours and peer else "-",
        _ms(ours.first_seconds) if ours else "-",
    ]


def table(results: Sequence[Result]) -> str:
    head = ["network", "collective", "size", "bound", "predicted", "coppice", *DEFAULTS]
    head += ["best of the others", "coppice ÷ bound", "best ÷ coppice", "coppice's first call"]
    rows = [head, ["---"] * 2 + ["--:"] * (len(head) - 2)]
    for (network, collective), by_size in _heats(results).items():
        name = network.replace("|", r"\|")
        rows += [
            [name, collective, size_text(size), *_cells(heat)] for size, heat in by_size.items()
        ]
    ours = next((result.conditions for result in results if result.setting == "coppice"), "")
    lines = [f"Milliseconds, on an emulated network{ours and f', with `{ours}`'}.", ""]
    return "\n".join(lines + [f"| {' | '.join(row)} |" for row in rows]) + "\n"


def _curves(by_size: dict[int, Heat]) -> dict[str, dict[int, float]]:
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for size, heat in by_size.items():
        shown = {name: heat.get(name) for name in (*DEFAULTS, "coppice")}
        for name, result in {**shown, "best of the others": _best_peer(heat)}.items():
            if result:
                curves[name][size] = result.median_seconds * 1e3
        curves["bound"][size] = next(iter(heat.values())).bound_seconds * 1e3
    return curves


def write_plot(results: Sequence[Result], path: Path) -> None:
    """Time against size: a row for each network, and a column for each collective with data."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        print(f"skipping {path}: matplotlib is not installed", file=sys.stderr)
        return
    heats = _heats([result for result in results if result.size and result.correct])
    if not heats:
        return
    networks, collectives = (list(dict.fromkeys(names)) for names in zip(*heats, strict=True))
    styles = {name: (f"C{index + 1}", ".-", 1.0) for index, name in enumerate(DEFAULTS)}
    styles |= {"best of the others": ("C5", "s--", 1.5), "coppice": ("C0", "o-", 2.5)}
    styles |= {"bound": ("black", "_:", 1.0)}
    figure = Figure((4 * len(collectives) + 2, 3.2 * len(networks)), layout="constrained")
    grid = figure.subplots(len(networks), len(collectives), squeeze=False)
    legend = {}
    for (network, collective), by_size in heats.items():
        axes = grid[networks.index(network)][collectives.index(collective)]
        for name, curve in _curves(by_size).items():
            colour, marks, width = styles[name]
            [legend[name]] = axes.loglog([*curve], [*curve.values()], marks, c=colour, lw=width)
        axes.set_title(f"{collective} on {network} (emulated)", parse_math=False)
        axes.set_xticks([*by_size], [*map(size_text, by_size)], rotation=30)
        axes.set_xticks([], minor=True)
        axes.set_ylabel("ms")
    grid[0][-1].legend(legend.values(), legend.keys(), loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path)

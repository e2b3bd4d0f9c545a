"""Checks that each header compiles alone.

Usage: headers.py WORK_FOLDER HEADER... -- COMPILER FLAG...
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

# A header starts from the first of these that it includes anyway, precompiled.
FOUNDATIONS = tuple(
    map(
        Path,
        (
            "include/coppice/detail/job/job_group.hpp",
            "transports/coppice/detail/io/sockets.hpp",
            "include/coppice/planners/detail/builder.hpp",
            "include/coppice/network/network.hpp",
            "include/coppice/error.hpp",
        ),
    )
)
INCLUDE = re.compile(r'^#include (?:<(coppice/.*)>|"(.*)")', re.MULTILINE)


@cache
def included_by(header: Path) -> frozenset[Path]:
    found: set[Path] = set()
    for ours, beside in INCLUDE.findall(header.read_text()):
        places = [header.parent / beside] if beside else []
        places += [Path(root, ours or beside) for root in ("include", "transports", "tests")]
        other = Path(os.path.normpath(next(place for place in places if place.exists())))
        found |= {other, *included_by(other)}
    return frozenset(found)


def succeeds(command: list[str]) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def precompile(compiler: list[str], header: Path, stub: Path) -> bool:
    stub.write_text(f'#include "{header.resolve()}"\n')
    return succeeds([*compiler, "-x", "c++-header", str(stub), "-o", f"{stub}.gch"])


def compiles_alone(compiler: list[str], header: Path, stubs: dict[Path, Path]) -> bool:
    start = [stubs[base] for base in FOUNDATIONS if base in included_by(header)][:1]
    forced = [word for path in [*start, header] for word in ("-include", str(path))]
    return succeeds([*compiler, *forced, "-fsyntax-only", "-x", "c++", os.devnull])


def main(arguments: list[str]) -> int:
    work, *headers = map(Path, arguments[: arguments.index("--")])
    compiler = arguments[arguments.index("--") + 1 :]
    stubs = {base: work / f"precompiled-{base.name}" for base in FOUNDATIONS}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda base: precompile(compiler, base, stubs[base]), stubs))
        results += pool.map(lambda header: compiles_alone(compiler, header, stubs), headers)
    print(f"{len(headers)} headers, {results.count(False)} failures")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

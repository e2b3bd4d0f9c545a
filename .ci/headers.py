"""Checks that each header compiles alone, and that quick builds leave users' code as it is.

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
            "include/coppice/runtime/detail/session.hpp",
            "transports/coppice/tcp/reactor.hpp",
            "include/coppice/planners/detail/builder.hpp",
            "include/coppice/network/network.hpp",
            "include/coppice/core/error.hpp",
        ),
    )
)
QUICK_BEGIN = Path("include/coppice/core/detail/quick_build_begin.hpp")
INCLUDE = re.compile(r'^#include (?:<(coppice/.*)>|"(.*)")', re.MULTILINE)
SYSTEM_MARKER = re.compile(r'# \d+ "(.*)" 1 3')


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


def spares_outside_headers(compiler: list[str], header: Path) -> bool:
    command = [*compiler, "-O2", "-E", "-include", str(header), "-x", "c++", os.devnull]
    depth = 0
    entered = None
    for line in subprocess.check_output(command, text=True).splitlines():
        depth += line.startswith("#pragma GCC push_") - line.startswith("#pragma GCC pop_")
        if line.startswith("# "):
            marker = SYSTEM_MARKER.match(line)
            entered = marker[1] if marker else None
        elif depth > 0 and entered and line.strip():
            print(f"{header}: {entered} is first included within a quick build")
            return False
    return True


def main(arguments: list[str]) -> int:
    work, *headers = map(Path, arguments[: arguments.index("--")])
    compiler = arguments[arguments.index("--") + 1 :]
    stubs = {base: work / f"precompiled-{base.name}" for base in FOUNDATIONS}
    quick = [header for header in headers if QUICK_BEGIN.name in header.read_text()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda base: precompile(compiler, base, stubs[base]), stubs))
        results += pool.map(lambda header: compiles_alone(compiler, header, stubs), headers)
        results += pool.map(lambda header: spares_outside_headers(compiler, header), quick)
    print(f"{len(headers)} headers, {results.count(False)} failures")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

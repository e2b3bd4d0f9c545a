"""Checks that each header includes only what the design allows it.

Usage: layers.py HEADER...
"""

import re
import sys
from pathlib import Path

# A header belongs to the row with the longest name that its path begins with. It may include
# those of its own row and of earlier ones.
CORE = (
    ("half", "layout"),
    ("detail/base/", "error", "units", "collective", "operators", "buffers", "tree.", "log"),
    ("network/", "detail/model/", "detail/packing/"),
    ("schedule/",),
    ("trees/",),
    ("segmenters/",),
    ("schedulers/",),
    ("planners/",),
    ("steering/",),
    ("runtime/transport", "transport_choice", "link_reading", "store", "connect_options"),
    ("detail/call/", "communicator", "options", "request", "raw_operator", "builtin_operator"),
    ("runtime/", "detail/conformance/", "detail/swarm/"),
    ("detail/engine/",),
    ("detail/job/",),
    ("detail/survey/",),
    ("formats/",),
)
TRANSPORTS = (
    ("detail/io/",),
    ("detail/gateway/", "gateway/"),
    ("detail/link/",),
    ("detail/shm/",),
    ("detail/fabric/",),
    ("detail/mux/",),
    ("detail/probe/",),
    ("detail/bootstrap/",),
    ("detail/asio/", "asio", "connect.", "src", "survey"),
)
ROW_OF = {name: row for row, names in enumerate(CORE + TRANSPORTS) for name in names}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"].*?[>"])')
STANDARD_HEADER = re.compile(r"<[a-z_]+>")


def name_of(path: str) -> str | None:
    return max((name for name in ROW_OF if path.startswith(name)), key=len, default=None)


def objection(header: Path, included: str) -> str | None:
    if included.startswith('"'):
        return "write it as <coppice/...>"
    own = name_of("/".join(header.parts[2:]))
    if own is None:
        return "this header has no place in the order of folders"
    if included.startswith("<coppice/"):
        other = name_of(included.removeprefix("<coppice/"))
        return None if other and ROW_OF[other] <= ROW_OF[own] else f"that is not below {own}"
    if header.parts[0] == "transports" or own == "formats/" or STANDARD_HEADER.fullmatch(included):
        return None
    return f"{own} may use only the standard library"


def main(headers: list[str]) -> int:
    status = 0
    for header in map(Path, headers):
        for number, line in enumerate(header.read_text().splitlines(), 1):
            if (found := INCLUDE.match(line)) and (cause := objection(header, found[1])):
                print(f"{header}:{number}: includes {found[1]}: {cause}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

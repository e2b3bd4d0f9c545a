"""Checks that each folder of headers includes only what the design allows it.

Usage: layers.py HEADER...
"""

import re
import sys
from pathlib import Path

# A folder may include itself and those of earlier rows.
ROWS = (
    ("core",),
    ("network",),
    ("schedule",),
    ("trees", "segmenters", "schedulers"),
    ("planners",),
    ("runtime",),
    ("formats",),
)
ROW_OF = {folder: row for row, folders in enumerate(ROWS) for folder in folders}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"].*?[>"])')
STANDARD_HEADER = re.compile(r"<[a-z_]+>")


def objection(header: Path, included: str) -> str | None:
    if included.startswith('"'):
        return "write it as <coppice/...>"
    if header.parts[0] == "transports":
        return None
    folder = header.parts[2]
    if folder not in ROW_OF:
        return f"{folder} has no place in the order of folders"
    if included.startswith("<coppice/"):
        other = included.split("/")[1]
        allowed = other == folder or ROW_OF.get(other, len(ROWS)) < ROW_OF[folder]
        return None if allowed else f"{other} is not above {folder}"
    if folder == "formats" or STANDARD_HEADER.fullmatch(included):
        return None
    return f"{folder} may use only the standard library"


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

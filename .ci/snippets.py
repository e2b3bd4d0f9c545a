"""Writes one C++ file with every C++ snippet of some pages. See docs/internals/testing.md.

Usage: snippets.py PAGE... >FILE
"""

import json
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PRELUDE = Path(__file__).with_name("snippets.hpp").resolve()
OPENING = re.compile(r"^ *```(?:cpp|c\+\+)\s*$", re.MULTILINE)
SNIPPET = re.compile(
    r"(?:<!-- given:(?P<given>(?:(?!-->).)*)-->\s*?)?"
    r"^(?P<indent> *)```(?:cpp|c\+\+) *\n(?P<code>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)
INCLUDE = re.compile(r"^ *#include .*", re.MULTILINE)
SHORTHAND = re.compile(r"^(?:using namespace [\w:]+|namespace \w+ = [\w:]+);", re.MULTILINE)
DEFINES_FUNCTION = re.compile(
    r"^(?:template\b|(?!if|for|while)[\w:][\w:<>,*& ]* \w+\([^;{]*\) (?:try )?\{)", re.MULTILINE
)


@dataclass
class Snippet:
    origin: str  # a #line directive, so that errors point into the page
    given: str
    code: str


def snippets_of(page: Path) -> Iterator[Snippet]:
    text = page.read_text()
    matches = list(SNIPPET.finditer(text))
    if len(matches) != len(OPENING.findall(text)):
        sys.exit(f"{page}: a snippet is not closed")
    earlier: list[str] = []
    for match in matches:
        line = text.count("\n", 0, match.start("code")) + 1
        code = textwrap.dedent(match["code"])
        given = "\n".join([*earlier, match["given"] or ""])
        yield Snippet(f"#line {line} {json.dumps(str(page))}", given, code)
        earlier += SHORTHAND.findall(code)


def wrapped(snippet: Snippet, number: int) -> str:
    code = f"{snippet.origin}\n{INCLUDE.sub('', snippet.code)}"
    if not DEFINES_FUNCTION.search(snippet.code):
        result = "boost::asio::awaitable<void>" if "co_await" in code else "auto"
        code = f"{result} body() {{\n{code}}}"
    given = f"{snippet.origin}\n{INCLUDE.sub('', snippet.given)}"
    return f"namespace snippets::number{number} {{\n{given}\n{code}\n}}"


def main(pages: list[str]) -> None:
    snippets = [snippet for page in pages for snippet in snippets_of(Path(page))]
    if not snippets:
        sys.exit("there is no snippet")
    print(f'#include "{PRELUDE}"')
    for snippet in snippets:
        for include in INCLUDE.findall(f"{snippet.given}\n{snippet.code}"):
            print(snippet.origin, include, sep="\n")
    for number, snippet in enumerate(snippets):
        print(wrapped(snippet, number))
    print(f"{len(snippets)} snippets", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])

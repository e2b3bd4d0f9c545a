"""Counts the test cases of a build's last `meson test`, whose own tests each run many."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

DOCTEST_SUMMARY = re.compile(r"test cases: +\d+ \| +(\d+) passed \| +(\d+) failed")


def pytest_cases(report: Path) -> Counter[str]:
    cases: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        if (skip := case.find("skipped")) is not None:
            print(f"skipped {case.get('name')}: {skip.get('message')}")
            cases["skipped"] += 1
        elif case.find("failure") is not None or case.find("error") is not None:
            cases["failed"] += 1
        else:
            cases["passed"] += 1
    return cases


def unit_cases_in_all(build: Path) -> int:
    listing = subprocess.check_output([build / "tests/unit", "--count", "--no-skip"], text=True)
    return int(listing.split()[-1])


def main(build: Path) -> int:
    total: Counter[str] = Counter()
    not_run = unit_cases_in_all(build)
    report = build / "tests/pytest.xml"
    for line in (build / "meson-logs/testlog.json").read_text().splitlines():
        test = json.loads(line)
        cases: Counter[str] = Counter()
        if test["name"].endswith("processes") and report.exists():
            cases = pytest_cases(report)
        elif summary := DOCTEST_SUMMARY.search(test.get("stdout", "")):
            cases = Counter(passed=int(summary[1]), failed=int(summary[2]))
            if Path(test["command"][0]).name == "unit":
                not_run -= cases.total()
        elif test["result"] == "OK":
            cases["passed"] = 1
        # A crash, a leak, a time-out and a filter that matches nothing fail no case of their own.
        if test["result"] != "OK" or not cases.total():
            cases["failed"] = max(cases["failed"], 1)
        total += cases
    total["skipped"] += not_run
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

"""Asio's completion tokens among real ranks, and the benchmark of overlap."""

import pytest
from jobs import run_job


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_asio(build_dir, transport):
    for outcome in run_job(3, build_dir / "tests/embed/asio", COPPICE_TRANSPORT=transport):
        assert outcome.code == 0, outcome.text
        assert "Status: SUCCESS" in outcome.text


def test_the_overlap_benchmark_reports_both_settings(build_dir):
    outcomes = run_job(2, build_dir / "bench/overlap/overlap", "64K", 1)
    assert [outcome.code for outcome in outcomes] == [0, 0], outcomes
    rows = [line.split() for line in outcomes[0].text.splitlines()[1:]]
    assert [(row[0], len(row)) for row in rows] == [("off", 5), ("on", 5)]

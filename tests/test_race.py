"""The race, with coppice alone: the other libraries need not be installed."""

import csv

from test_testbed import BENCH, emulated, run


@emulated
def test_coppice_races_with_correct_data(tmp_path):
    options = ["--against", "none", "--congestion", "cubic", "--repetitions", "1"]
    network = BENCH / "networks/three-levels.toml"
    result = run("race/race.py", network, "--sizes", "8,96K", *options, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [row["correct"] for row in rows] == ["True"] * 6
    # Under the bound, the data would have gone around the emulator, or the bound would be wrong.
    assert all(float(row["median_seconds"]) > 0.9 * float(row["bound_seconds"]) > 0 for row in rows)
    assert "| three-levels | allreduce | 96 KiB |" in (tmp_path / "results.md").read_text()

"""The race, with coppice alone: the other libraries need not be installed."""

import csv
import json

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


@emulated
def test_a_stock_race_without_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("COPPICE_TRACE", str(tmp_path / "trace.json"))
    conditions = "--queue-ms 50 --rotate 3 --stock --no-file"
    options = f"{conditions} --ops allreduce --sizes 64K --against none --repetitions 1".split()
    result = run("race/race.py", BENCH / "networks/shifting4.toml", *options, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    [row] = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert (row["correct"], row["congestion"], row["conditions"]) == ("True", "cubic", conditions)
    assert float(row["first_seconds"]) > float(row["bound_seconds"]) > 0
    assert conditions in (tmp_path / "results.md").read_text()

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "rank 1 in b" not in [e["args"]["name"] for e in events if e["name"] == "process_name"]
    *_, first, second = [e for e in events if e["name"] == "allreduce" and e["pid"] == 0]
    assert "float" in second["args"]["call"]
    assert second["ts"] - first["ts"] - first["dur"] >= 1e6


def test_a_race_on_one_host():
    options = ["--against", "--rounds", "2", "--sizes", "8", "96K", "--loop", "1 ms"]
    result = run("race/one_host.py", "--ops", "ping-pong", "iallreduce", *options)
    assert result.returncode == 0, result.stderr
    rows = [line.strip("| ").split(" | ") for line in result.stdout.splitlines()[2:]]
    calls = [[call, size] for call in ("ping-pong", "iallreduce") for size in ("8 B", "96 KiB")]
    assert [row[:2] for row in rows] == calls
    assert all(float(row[2].replace(",", "")) > 0 for row in rows)

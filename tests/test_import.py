"""Other programs' formats, wherever a network file is accepted."""

import json
import subprocess
from pathlib import Path

import pytest
from jobs import Job

FILES = Path(__file__).parent / "import/files"
FOREIGN = sorted(path for path in FILES.iterdir() if path.suffix != ".toml")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("path", FOREIGN, ids=lambda path: path.name)
def test_a_file_plans_as_its_conversion_does(coppice, tmp_path, path):
    plan = [coppice, "plan", "allreduce", "--size", "1M", "--verify", "--format", "json"]
    original = run(*plan, "--network", path)
    assert original.stderr.startswith(f"{path}: assumed: ")
    assert json.loads(original.stdout)["predicted_seconds"] > 0

    converted = tmp_path / "network.toml"
    run(coppice, "plan", "--network", path, "--format", "toml", "-o", converted)
    assert converted.read_text().count("# Assumed: ") == len(original.stderr.splitlines())
    again = run(*plan, "--network", converted)
    assert (again.stdout, again.stderr) == (original.stdout, "")


def bench(coppice, name, places):
    command = [coppice, "bench", "allreduce", "--sizes", "1K", "--iterations", "2"]
    with Job(len(places), *command, COPPICE_NETWORK=str(FILES / name)) as job:
        for rank, place in enumerate(places):
            job.start(rank, **({"COPPICE_PLACE": place} if place else {}))
        return [job.outcome(rank) for rank in range(len(places))]


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("hostfile", [None, None]),
        ("topology.conf", ["spine/rack1", "spine/rack2"]),
        ("topology.yaml#gpu", ["cluster/b1", "cluster/b2"]),
        ("pairs.csv", ["Zürich", "New York", "Lyon"]),
        ("ring.graphml", ["R&D", "Zürich"]),
    ],
)
def test_a_job_runs_on_an_imported_network(coppice, name, places):
    for outcome in bench(coppice, name, places):
        assert outcome.code == 0, outcome.text


def test_a_rank_with_no_site_is_told_what_to_set(coppice):
    for outcome in bench(coppice, "pairs.csv", ["Lyon", None]):
        assert outcome.code != 0
        assert "no place lists rank 1" in outcome.text
        assert "COPPICE_PLACE" in outcome.text

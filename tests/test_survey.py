"""Discovery, measurement and adaptation, in real jobs. How exact they are is in tests/survey."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jobs import Job, clean_environment, run_job

TESTBED = Path(__file__).resolve().parents[1] / "bench/testbed"
sys.path.insert(0, str(TESTBED))

import testbed  # noqa: E402

OBSTACLE = testbed.obstacle()
emulated = pytest.mark.skipif(OBSTACLE is not None, reason=f"no testbed here: {OBSTACLE}")

TWO_SITES = """
place = [{ name = "a", ranks = "0,2" }, { name = "b", ranks = "1,3" }]
link = [{ from = "a", to = "b", latency = "15 ms", bandwidth = "10 Mbit/s" }]
"""
TRIANGLE = """
place = [{ name = "a", ranks = 0 }, { name = "b", ranks = 1 }, { name = "c", ranks = 2 }]
link = [
  { from = "a", to = "b", latency = "2 ms", bandwidth = "40 Mbit/s" },
  { from = "a", to = "c", latency = "2 ms", bandwidth = "40 Mbit/s" },
  { from = "b", to = "c", latency = "2 ms", bandwidth = "40 Mbit/s" },
]
"""
NO_FILE = ("env", "-u", "COPPICE_NETWORK")
CUT = ("--scale", "0", "link a -> b", "0.1")


@pytest.fixture
def surveyor(build_dir):
    return build_dir / "tests/survey/surveyor"


@pytest.fixture
def emulate(tmp_path, build_dir):
    """Runs the testbed on a network's text."""

    def run(network, *arguments):
        (tmp_path / "truth.toml").write_text(network)
        result = subprocess.run(
            [sys.executable, TESTBED / "testbed.py", tmp_path / "truth.toml", *arguments],
            env={**clean_environment(), "COPPICE_BUILD_DIR": str(build_dir)},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run


def agreed(text, ranks):
    """The words that every rank printed after its number."""
    lines = sorted(line.split() for line in text.splitlines())
    assert lines == [[str(rank), *lines[0][1:]] for rank in range(ranks)]
    return lines[0][1:]


def test_an_application_hands_in_a_network(surveyor):
    for rank, outcome in enumerate(run_job(3, surveyor, "hand-in")):
        assert outcome.code == 0, outcome.text
        assert outcome.text.splitlines() == [
            f"{rank} use_network: the network at rank 2 differs from rank 0's",
            f"{rank} 7000000000",
        ]


def test_every_kind_of_call_works_while_adapting(surveyor):
    with Job(3, surveyor, "mix") as job:
        job.start(0, COPPICE_PLACE="a", COPPICE_ADAPT="1")  # rank 0's wish counts for all
        job.start(1, COPPICE_PLACE="b")
        job.start(2, COPPICE_PLACE="c")
        assert [job.outcome(rank).text for rank in range(3)] == [f"{r} done\n" for r in range(3)]


@pytest.mark.parametrize("name", ["COPPICE_ADAPT", "COPPICE_DISCOVER", "COPPICE_MEASURE_TIME"])
def test_a_wrong_setting_is_named(surveyor, name):
    (outcome,) = run_job(1, surveyor, **{name: "perhaps"})
    assert outcome.code == 1
    assert name in outcome.text
    assert "perhaps" in outcome.text


def test_a_probe_with_no_budget_says_what_it_assumed(coppice):
    with Job(2, coppice, "probe", "--quiet", "--bytes", "0") as job:
        job.start(0, COPPICE_PLACE="here")
        job.start(1, COPPICE_PLACE="there")
        first, second = job.outcome(0), job.outcome(1)
    assert (first.code, second.code, second.text) == (0, 0, "")
    assert "assumed = true" in first.text
    assert "2 of 2 links are marked as assumed" in first.text


def test_a_probe_refuses_a_path_that_it_cannot_write(coppice, tmp_path):
    (outcome,) = run_job(1, coppice, "probe", "-o", tmp_path / "absent/net.toml")
    assert outcome.code == 1
    assert "cannot write" in outcome.text
    assert "No such file or directory" in outcome.text


@emulated
def test_sites_are_discovered_without_loading_the_link(emulate, surveyor):
    result = emulate(TWO_SITES, "--", *NO_FILE, surveyor, "places")
    sites = [place.split("/")[0] for place in agreed(result.stdout, 4)]
    assert sites[0] == sites[2] != sites[1] == sites[3]
    broadcast = 1 << 18
    assert int(result.stderr.split(" bytes between")[0].split()[-1]) < 1.5 * broadcast


@emulated
def test_slurm_names_places_and_coppice_place_overrides_it(emulate, surveyor):
    script = """
        export SLURM_TOPOLOGY_ADDR=spine.leaf$((RANK / 2)).node$RANK.example
        export SLURM_TOPOLOGY_ADDR_PATTERN=switch.switch.node
        [ "$RANK" = 3 ] && export COPPICE_PLACE=mine
        exec "$0" places
    """
    result = emulate(TWO_SITES, "--", *NO_FILE, "sh", "-c", script, surveyor)
    assert agreed(result.stdout, 4) == ["spine/leaf0", "spine/leaf0", "spine/leaf1", "mine"]


@emulated
def test_a_probe_writes_a_file_by_host_that_plans(emulate, coppice, tmp_path):
    path = tmp_path / "measured.toml"
    result = emulate(TWO_SITES, "--", *NO_FILE, coppice, "probe", "--bytes", "64M", "-o", path)
    assert "site1 -> site2: " in result.stderr
    places = tomllib.loads(path.read_text())["place"]
    assert not any("ranks" in place for place in places)
    assert any("b-" in place.get("hosts", "") for place in places)
    command = [coppice, "plan", "broadcast", "--network", path, "--size", "1M", "--format", "json"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert plan["bound_seconds"] > 0.2  # 0.85 s in truth, and 0.02 s at the assumed rate


@emulated
def test_a_job_measures_at_the_start(emulate, surveyor):
    settings = ("COPPICE_NETWORK=measure", "COPPICE_MEASURE_BYTES=64M")
    result = emulate(TWO_SITES, "--", "env", *settings, surveyor, "rate")
    assert int(agreed(result.stdout, 4)[0]) < 40e6


@emulated
@pytest.mark.parametrize(("setting", "scenario"), [("", "learn"), ("0", "adapt")])
def test_all_ranks_learn_of_a_cut_together(emulate, surveyor, setting, scenario):
    result = emulate(TRIANGLE, *CUT, "--", "env", f"COPPICE_ADAPT={setting}", surveyor, scenario)
    assert int(agreed(result.stdout, 3)[1]) <= 20e6


@emulated
def test_nothing_is_learnt_with_fixed_plans(emulate, surveyor):
    result = emulate(TRIANGLE, *CUT, "--", "env", "COPPICE_ADAPT=0", surveyor, "learn")
    assert agreed(result.stdout, 3) == ["12", "40000000"]

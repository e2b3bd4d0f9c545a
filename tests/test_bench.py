"""`coppice bench`. No test depends on how fast anything is."""

import contextlib
import csv
import json
import os
import pty
import subprocess

import pytest

BRIEF = "--warmup 1 --iterations 3"


@pytest.fixture
def bench(coppice):
    """Runs a job. `arguments` and `before` pass through each rank's shell, so may use $RANK."""

    def run(ranks, arguments, code=0, before="", stderr=subprocess.PIPE, **variables):
        script = f'exec {before} "$0" bench {arguments}'
        done = subprocess.run(
            [coppice, "run", "-n", str(ranks), "sh", "-c", script, coppice],
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            timeout=300,
            env=os.environ | variables,
        )
        assert done.returncode == code, done.stderr
        return done

    return run


@pytest.fixture
def rows(bench):
    def run(ranks, arguments, **options):
        done = bench(ranks, f"{arguments} {BRIEF} --format json", **options)
        return json.loads(done.stdout)["results"]

    return run


@pytest.mark.parametrize(
    ("ranks", "options"), [(1, ""), (3, "--root 2"), (4, "--root 1 --in-place")]
)
def test_every_collective(rows, ranks, options):
    found = rows(ranks, f"all --sizes 0,96,120000 {options}")
    assert len({row["collective"] for row in found}) == 10
    assert [row["size_bytes"] for row in found] == [0] + 9 * [0, 96, 120000]
    others = (ranks - 1) / ranks
    factors = {"allreduce": 2 * others, "broadcast": 1, "multicast": 1, "reduce": 1}
    for row in found:
        assert (row["wrong"], row["iterations"]) == (0, 3)
        assert 0 < row["min_seconds"] <= row["median_seconds"] <= row["p99_seconds"]
        algbw = row["size_bytes"] / row["median_seconds"]
        assert row["algbw_bytes_per_second"] == pytest.approx(algbw)
        busbw = algbw * factors.get(row["collective"], others)
        assert row["busbw_bytes_per_second"] == pytest.approx(busbw)
    assert any(row["in_place"] for row in found) == ("--in-place" in options)


@pytest.mark.parametrize("options", ["--root 2", "--root 1 --in-place"])
@pytest.mark.parametrize(
    "call",
    [
        "scatterv",
        "gatherv --shares 5,0,1",
        "allgatherv",
        "alltoallv",
        "reduce_scatterv --type bfloat16",
        "inclusive_scan --type float16",
        "exclusive_scan --op max",
        "allreduce --type float16 --op avg",
    ],
)
def test_uneven_calls_scans_and_half_floats(rows, call, options):
    found = rows(4, f"{call} --sizes 0,308,616000 {options}")
    assert [(row["size_bytes"], row["wrong"]) for row in found] == [(0, 0), (308, 0), (616000, 0)]


@pytest.mark.parametrize("element", ["uint8", "int32", "int64", "float", "double"])
@pytest.mark.parametrize("op", ["sum", "prod", "min", "max"])
def test_types_and_operators(rows, element, op):
    (row,) = rows(3, f"allreduce --sizes 40000 --type {element} --op {op}")
    assert (row["type"], row["op"], row["wrong"]) == (element, op, 0)


def test_wrong_data_fails_the_job(bench):
    """The library cannot see how ranks read a broadcast's bytes, so only the check can."""
    element = "$([ $RANK = 0 ] && echo int32 || echo float)"
    done = bench(2, f"broadcast --sizes 4000 {BRIEF} --type {element} --format json", code=1)
    assert json.loads(done.stdout)["results"][0]["wrong"] > 0
    assert "wrong elements" in done.stderr


@pytest.mark.parametrize(("name", "ways"), [("latency", 1), ("bandwidth", 1), ("bibandwidth", 2)])
def test_pairs(rows, name, ways):
    window = "" if name == "latency" else "--window 4"
    found = rows(3, f"{name} --sizes 0,3M --root 2 --peer 1 {window}")
    assert [(row["size_bytes"], row["wrong"]) for row in found] == [(1, 0), (3 << 20, 0)]
    for row in found:
        expected = ways * row["size_bytes"] / row["median_seconds"]
        assert row["algbw_bytes_per_second"] == pytest.approx(expected)


def test_size_ranges_and_rounding(rows):
    found = rows(2, "allgather --type int32 --sizes 1,8:40,1K:16K:4,100")
    assert [row["size_bytes"] for row in found] == [8, 8, 16, 32, 1024, 4096, 16384, 96]


def test_the_budget_bounds_the_calls(bench):
    done = bench(2, "barrier --budget 1ns --format json")
    assert json.loads(done.stdout)["results"][0]["iterations"] == 3


def test_what_ran_is_reported(rows):
    (row,) = rows(3, "broadcast --sizes 64K --algorithm chain --segment 5K")
    assert (row["algorithm"], row["segment_bytes"]) == ("chain", 5120)
    (row,) = rows(3, "multicast --sizes 8 --root 1 --members 2", COPPICE_ALGORITHM="fnf")
    assert (row["algorithm"], row["wrong"]) == ("fnf", 0)


def test_refusals_are_reported_and_skipped(bench, tmp_path):
    network = tmp_path / "three.toml"
    network.write_text(
        "version = 1\n" + "".join(f'[[place]]\nname = "s{i}"\nranks = "{i}"\n' for i in range(3))
    )
    arguments = f"allgather --sizes 300 --algorithm all {BRIEF} --format csv"
    done = bench(3, arguments, COPPICE_NETWORK=str(network))
    found = {row["requested"]: row for row in csv.DictReader(done.stdout.splitlines())}
    assert all(None not in row and None not in row.values() for row in found.values())
    assert found["two-switch"]["refusal"]
    assert found["link-scheduling"]["wrong"] == "0"
    assert all(row["refusal"] or row["wrong"] == "0" for row in found.values())


def test_links_between_sites_in_json(bench):
    place = 'a "b\\, %s'
    arguments = f"alltoall --sizes 400K {BRIEF} --format json"
    two_sites = {
        "before": 'env "COPPICE_PLACE=$NAME$((RANK / 2))"',
        "NAME": place,
        "COPPICE_TRANSPORT": "tcp",
    }
    assert "links" not in json.loads(bench(4, arguments, **two_sites).stdout)
    links = json.loads(bench(4, f"{arguments} --links", **two_sites).stdout)["links"]
    far = [(a, b) for a in range(4) for b in range(4) if a // 2 != b // 2]
    assert sorted((link["from"], link["to"]) for link in links) == far
    sent = [link["bytes_sent"] for link in links]
    assert sent == sorted(sent, reverse=True) and sent[0] > 400_000
    for link in links:
        assert link["from_place"] == f"{place}{link['from'] // 2}"
        assert link["to_place"] == f"{place}{link['to'] // 2}"
        assert link["connections"] >= 1 and link["round_trip_seconds"] > 0
        assert link["congestion_control"].isalnum() and link["detour"] is None


def test_the_table_of_links_is_bounded(bench):
    done = bench(7, f"alltoall --sizes 700K {BRIEF} --links", COPPICE_TRANSPORT="tcp")
    _, _, _, result, _, names, _, *links, rest = done.stdout.splitlines()
    assert result.startswith("alltoall")
    assert {"rate", "trip", "loss", "connections"} <= set(names.split())
    assert [line[:2] for line in links] == ["# "] * 32
    assert rest.startswith("# and 10 more")


def test_links_where_none_can_be_shown(bench):
    assert bench(2, f"barrier {BRIEF} --links").stdout.endswith("# no TCP links between sites\n")
    assert "--links needs" in bench(1, "barrier --links --format csv", code=1).stderr


def test_table(bench):
    done = bench(2, f"reduce-scatter --sizes 8,1K {BRIEF}")
    heading, names, _, *lines = done.stdout.splitlines()
    assert heading.startswith("# 2 ranks on 1 host over shm")
    assert {"median", "p99", "algbw", "busbw", "wrong", "first", "segment"} <= set(names.split())
    assert [line.split()[:2] for line in lines] == [["reduce_scatter", n] for n in ("8", "1024")]
    assert done.stderr == ""


def test_progress_on_a_terminal(bench):
    reader, terminal = pty.openpty()
    done = bench(2, f"broadcast --sizes 1K {BRIEF}", stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal ends
        while more := os.read(reader, 4096):
            shown += more
    os.close(reader)
    assert b"\rbroadcast of 1 KiB: " in shown
    assert shown.endswith(b"\r\x1b[K")
    assert "\x1b" not in done.stdout


def test_clocks_that_differ_by_days(bench):
    shift = "unshare --time --fork --monotonic"
    if subprocess.run(f"{shift} 1 true", shell=True, capture_output=True).returncode != 0:
        pytest.skip("time namespaces are not allowed here")
    done = bench(4, f"broadcast --sizes 8 {BRIEF} --format json", before=f"{shift} ${{RANK}}00000")
    found = json.loads(done.stdout)
    assert 0 < found["clock_error_seconds"] < 1000
    assert 0 < found["results"][0]["p99_seconds"] < 1000


@pytest.mark.parametrize(
    ("ranks", "arguments", "code", "cause"),
    [
        (1, "", 2, "COLLECTIVE is required"),
        (1, "bcast", 1, 'unknown collective "bcast"'),
        (1, "broadcast --sizes 8,,1", 2, "--sizes"),
        (1, "broadcast --sizes 1M:8", 2, "does not rise"),
        (1, "broadcast --sizes 8:1M:1", 2, "does not rise"),
        (1, "broadcast --iterations 0", 2, "--iterations"),
        (1, "reduce --type half", 1, 'unknown type "half"'),
        (1, "reduce --op xor", 1, 'unknown operator "xor"'),
        (1, "broadcast --in-place", 1, "--in-place does not apply to broadcast"),
        (1, "gather --shares 1,2", 1, "--shares does not apply to gather"),
        (1, "gatherv --shares 1,,2", 1, 'the share "" is no whole number'),
        (1, "reduce --type int32 --op avg", 1, "needs a floating-point type"),
        (1, "latency", 1, "needs two different ranks"),
        (1, "broadcast --sizes 4000P", 1, "no memory"),
        (2, "broadcast --root 2", 1, "root 2 is not among 2 ranks"),
        (2, "multicast --members 5", 1, "member 5 is not among 2 ranks"),
        (2, "alltoall --algorithm fnf", 1, "fnf cannot do alltoall"),
    ],
)
def test_bad_input(bench, ranks, arguments, code, cause):
    assert cause in bench(ranks, arguments, code).stderr

"""`coppice plan`."""

import json
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest

COLLECTIVES = [
    "barrier",
    "broadcast",
    "scatter",
    "gather",
    "allgather",
    "alltoall",
    "reduce",
    "allreduce",
    "reduce_scatter",
]

# A byte takes 1 us on the link, and nothing else takes any time.
PAIR = """
version = 1
place = [
  {name = "a", ranks = "0-1", port = "unlimited", startup = "0 s"},
  {name = "b", ranks = "2-3", port = "unlimited", startup = "0 s"},
]
link = [{from = "a", to = "b", latency = "10 ms", bandwidth = "8 Mbit/s"}]
"""

ODD_NAME = 'q"\\N<b>&lt;\x9b\u202eé中'
ODD_NAME_SHOWN = 'q"\\N<b>&lt;\\xc2\\x9b\\xe2\\x80\\xaeé中'

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture
def plan(coppice, tmp_path):
    """Runs the command on a network's text, and returns its output, or its complaint."""

    def run(network, arguments, code=0):
        command = [coppice, "plan", *arguments.split()]
        if network:
            path = tmp_path / "network.toml"
            path.write_bytes(network.encode(errors="surrogateescape"))
            command += ["--network", path]
        done = subprocess.run(command, capture_output=True, timeout=300, cwd=tmp_path)
        assert done.returncode == code, done.stderr
        return (done.stderr if code else done.stdout).decode()

    return run


@pytest.fixture
def report(plan):
    return lambda network, arguments: json.loads(plan(network, arguments + " --format json"))


@pytest.fixture
def das4(source_dir):
    return (source_dir / "examples/networks/das4.toml").read_text()


def sites(count, ranks, extra=lambda site: ""):
    return "version = 1\n" + "".join(
        f'[[place]]\nname = "s{i}"\nranks = "{i * ranks}-{(i + 1) * ranks - 1}"\n{extra(i)}\n'
        for i in range(count)
    )


def texts_of(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def through_dot(source):
    done = subprocess.run(["dot", "-Tsvg"], input=source.encode(), capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("name", "time"), [("binomial", 700), ("spoc", 500), ("fnf", 400)])
def test_unequal_senders(report, name, time):
    startups = [100, 300, 300, 300, 300, 100, 300, 300]
    network = sites(8, 1, lambda i: f'port = "unlimited"\nstartup = "{startups[i]} us"')
    found = report(network, f"broadcast --size 1 --algorithm {name} --verify")
    assert found["predicted_seconds"] == time / 1e6
    assert (found["algorithm"], found["verified"]) == (name, True)


def test_a_flat_broadcast_crosses_the_link_twice(report):
    found = report(PAIR, "broadcast --size 1MB --algorithm flat")
    assert found["predicted_seconds"] == 2.01
    assert (found["bound_seconds"], found["bound_set_by"]) == (1, "link a -> b")
    assert found["loads"][0] == {
        "resource": "link a -> b",
        "bytes": 2_000_000,
        "busy_seconds": 2,
        "utilisation": 2 / 2.01,
    }
    last = found["critical_path"][-1]
    assert (last["from"], last["to"], last["end_seconds"]) == (0, 3, 2.01)


@pytest.mark.parametrize(
    ("arguments", "bound"),
    [
        ("barrier", 0.01),
        ("broadcast --size 8", 0.01),
        ("scatter --size 4MB", 2),
        ("gather --size 4MB --root 3", 2),
        ("allgather --size 4MB", 2),
        ("alltoall --size 4MB", 4),
        ("reduce --size 4MB", 4),
        ("allreduce --size 4MB", 4),
        ("reduce-scatter --size 4MB", 2),
        ("broadcast --size 2TB", 2e6),
    ],
)
def test_bounds_and_the_default_plan(report, arguments, bound):
    found = report(PAIR, arguments + " --verify")
    assert found["bound_seconds"] == pytest.approx(bound)
    assert found["bound_seconds"] <= found["predicted_seconds"] <= 1.1 * bound
    chosen = [entry for entry in found["candidates"] if entry["chosen"]]
    assert [entry["predicted_seconds"] for entry in chosen] == [found["predicted_seconds"]]


@pytest.mark.parametrize("collective", COLLECTIVES[1:])
def test_nothing_takes_no_time(plan, report, collective):
    found = report(PAIR, f"{collective} --size 0")
    assert (found["predicted_seconds"], found["bound_seconds"], found["transfers"]) == (0, 0, [])
    assert texts_of(plan(PAIR, f"{collective} --size 0 --format svg"))[0].startswith(collective)


def test_the_explained_plan_is_the_default_planners(report, das4):
    found = report(das4, "broadcast --size 1M --algorithm all")
    times = {entry["algorithm"]: entry["predicted_seconds"] for entry in found["algorithms"]}
    assert times["auto"] == found["predicted_seconds"] == min(times.values())
    assert times["grow"] < times["binomial"] < times["flat"]
    alone = report(das4, "broadcast --size 1M --algorithm grow")
    assert alone["predicted_seconds"] == times["grow"]
    assert not any(entry["estimated"] for entry in found["candidates"])


def test_all_lists_refusals(plan, report, das4):
    found = report(das4, "allgather --size 16K --algorithm all")
    listed = report(None, "allgather --list")
    assert {e["algorithm"] for e in found["algorithms"]} == {e["algorithm"] for e in listed}
    refusals = {e["algorithm"]: e["refusal"] for e in found["algorithms"] if "refusal" in e}
    assert refusals["two-switch"] in plan(das4, "allgather --size 16K --algorithm two-switch", 1)


@pytest.mark.parametrize(
    ("call", "crossing"),
    [
        ("scatterv", 4000),
        ("gatherv --shares 1,1,0,5", 5000),
        ("allgatherv", 7000),
        ("reduce_scatterv", 7000),
        ("alltoallv", 12000),
        ("inclusive_scan", 7000),
        ("exclusive_scan", 7000),
    ],
)
def test_uneven_calls_and_scans(plan, report, call, crossing):
    found = report(PAIR, f"{call} --size 7000 --verify --algorithm all")
    assert (found["size_bytes"], found["verified"]) == (7000, True)
    far = [hop["bytes"] for hop in found["transfers"] if hop["from"] // 2 != hop["to"] // 2]
    assert sum(far) >= crossing
    assert found["predicted_seconds"] >= 0.01 + crossing / 2e6
    assert texts_of(plan(PAIR, f"{call} --size 7000 --format svg"))[0].startswith(call.split()[0])


def test_list(plan):
    assert {"fnf", "ring"} <= set(plan(None, "--list").split())
    assert "ring" not in plan(None, "broadcast --list").split()


def test_multicast_keeps_the_jobs_rank_numbers(report, das4):
    found = report(das4, "multicast --size 100K --members 12,4-5 --root 9")
    assert (found["members"], found["root"]) == ([4, 5, 9, 12], 9)
    received = Counter()
    for hop in found["transfers"]:
        received[hop["to"]] += hop["bytes"]
    assert received == {4: 102400, 5: 102400, 12: 102400}


def test_segment_and_ranks_per_host(report):
    network = 'version = 1\n[[place]]\nname = "a"\nhosts = "n[1-3]"'
    found = report(network, "broadcast --size 1M --segment 10K --ranks-per-host 2")
    assert (found["ranks"], found["segment_bytes"]) == (6, 10240)


def test_text_and_output_file(plan, tmp_path):
    assert plan(PAIR, "broadcast --size 1MB --algorithm flat -o out.txt") == ""
    text = " ".join((tmp_path / "out.txt").read_text().split())
    assert "predicted 2.01 s, 2.01x the bound bound 1 s, set by link a -> b" in text
    assert "link a -> b 1.907 MiB 2 s 100%" in text


def test_many_ranks_are_estimated_and_drawn_by_place(plan, report):
    network = sites(5, 200)
    found = report(network, "broadcast --size 8")
    assert {entry["estimated"] for entry in found["candidates"] if not entry["chosen"]} == {True}
    texts = texts_of(plan(network, "broadcast --size 8 --format svg"))
    assert {"s0", "s4"} <= set(texts)
    assert texts.count("200") == 5


def test_100000_ranks_in_50_sites_are_predicted(report):
    places = [f'{{name = "s{i}", hosts = "s{i}n[1-250]", slots = 8}}' for i in range(50)]
    found = report(f"place = [{', '.join(places)}]", "broadcast --size 8")
    assert (found["ranks"], found["estimated"]) == (100_000, True)
    # Doubling reaches all in 17 steps, and each takes two overheads and next to no latency.
    assert 17 * 8e-6 < found["predicted_seconds"] < 2 * 17 * 12e-6


def test_a_relay_s_gateway_and_a_limit_set_the_time(report):
    network = """
place = [
  {name = "a", ranks = 0, gateway.inside = "head:7400"},
  {name = "b", ranks = 1, gateway.inside = "head:7400"},
  {name = "hub", gateway = {address = "hub.example:7400", port = "16 Mbit/s"}},
]
link = [{from = "a", to = "b"}, {from = "a", to = "hub"}, {from = "b", to = "hub", limit = "%s"}]
"""
    for limit, seconds, cause in [("1 Gbps", 1, "gateway of hub"), ("8 Mbps", 2, "link hub -> b")]:
        found = report(network % limit, "broadcast --size 2MB")
        assert found["bound_set_by"] == cause
        assert found["bound_seconds"] == pytest.approx(seconds)
        assert seconds <= found["predicted_seconds"] < 1.02 * seconds


def test_a_plan_too_large_to_build_is_estimated(plan, report):
    network = sites(1, 1024)
    found = report(network, "alltoall --size 1G")
    assert (found["estimated"], found["transfers"]) == (True, [])
    assert found["loads"][0]["bytes"] == 1023 << 20
    assert found["predicted_seconds"] == pytest.approx(found["bound_seconds"], rel=0.1)
    assert "too many to verify" in plan(network, "alltoall --size 1G --verify", 1)


@needs_dot
@pytest.mark.parametrize("collective", ["broadcast", "alltoall"])
def test_dot_has_each_edge(plan, report, das4, collective):
    arguments = f"{collective} --size 1M --algorithm packed"
    drawn = ElementTree.fromstring(through_dot(plan(das4, arguments + " --format dot")))
    edges = {edge.text for edge in drawn.findall(".//{*}g[@class='edge']/{*}title")}
    assert edges == {
        f"n{hop['from']}->n{hop['to']}" for hop in report(das4, arguments)["transfers"]
    }


def named(name):
    return PAIR.replace('"a"', json.dumps(name, ensure_ascii=name.isascii()))


def test_names_stay_text(plan, report):
    network = named(ODD_NAME)
    assert report(network, "broadcast --size 1M")["bound_set_by"] == f"link {ODD_NAME} -> b"
    assert f"link {ODD_NAME_SHOWN} -> b" in plan(network, "broadcast --size 1M")
    svg = plan(network, "broadcast --size 1M --format svg")
    assert any(ODD_NAME_SHOWN in text for text in texts_of(svg))


@needs_dot
def test_names_stay_text_in_dot(plan):
    source = plan(named(ODD_NAME), "broadcast --size 1M --format dot")
    assert ODD_NAME_SHOWN in texts_of(through_dot(source))


def test_complaints_are_printable(plan):
    complaint = plan(named("x\x1b[2J"), "barrier", 1)
    assert "control character" in complaint
    assert "\x1b" not in complaint


def test_a_name_that_is_not_utf8_is_read_as_windows_1252(plan):
    assert "ÿ" in plan(named("\udcff"), "broadcast --size 1M")
    assert "\\x1b\\xff\\xed\\xa0\\x80" in plan(
        None, "barrier --network \x1b\udcff\udced\udca0\udc80", 1
    )


@pytest.mark.parametrize(
    ("network", "arguments", "code", "cause"),
    [
        (PAIR, "--size 1", 2, "COLLECTIVE is required"),
        (None, "barrier", 2, "--network is required"),
        (PAIR, "broadcast", 2, "--size is required"),
        (PAIR, "broadcast --size 8Q", 2, "8Q"),
        (PAIR, "broadcast --size 8 --segment 0", 2, "at least one byte"),
        (PAIR, "broadcast --size 8 --format png", 2, "png"),
        (PAIR, "bcast --size 8", 1, 'unknown collective "bcast"'),
        (PAIR, "broadcast --size 8 --root 4", 1, "root 4 is not among 4 ranks"),
        (PAIR, "broadcast --size 8 --algorithm best", 1, 'unknown algorithm "best"'),
        (PAIR, "alltoall --size 8 --algorithm fnf", 1, "fnf cannot do alltoall"),
        (PAIR, "broadcast --size 8000P", 1, "too many"),
        (PAIR, "multicast --size 8", 1, "needs --members"),
        (PAIR, "multicast --size 8 --members 1,7", 1, "rank 7 is not among"),
        (PAIR, "gather --size 8 --members 1", 1, "--members is for a multicast"),
        (PAIR, "barrier -o missing/plan.txt", 1, "cannot write missing/plan.txt"),
        (PAIR.replace("latency", "latncy"), "barrier", 1, "line 7"),
        (PAIR.replace("8 Mbit", "0 bit"), "barrier", 1, "unreachable"),
        (None, "barrier --network missing.toml", 1, "missing.toml"),
        (None, "--list --format svg", 1, "text or json"),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_bad_input(plan, network, arguments, code, cause):
    assert cause in plan(network, arguments, code)


def test_a_steered_call_goes_round_a_link_that_the_file_overstates(plan, report, tmp_path):
    def triangle(first):
        return f"""
        version = 1
        place = [{{name = "a", ranks = 0}}, {{name = "b", ranks = 1}}, {{name = "c", ranks = 2}}]
        link = [
          {{from = "a", to = "b", latency = "2 ms", bandwidth = "{first} Mbit/s"}},
          {{from = "a", to = "c", latency = "2 ms", bandwidth = "80 Mbit/s"}},
          {{from = "b", to = "c", latency = "2 ms", bandwidth = "80 Mbit/s"}},
        ]"""

    (tmp_path / "actual.toml").write_text(triangle(8))
    arguments = "broadcast --size 11MB --steer --actual actual.toml"
    found = report(triangle(80), arguments)
    assert found["steered_by_default"]
    assert 1 < found["steered"]["predicted_seconds"] < 1.2
    carried = {link["from"] + link["to"]: link["bytes"] for link in found["steered"]["links"]}
    assert carried["ab"] + carried["cb"] == 11_000_000
    assert carried["ab"] < 1_300_000
    assert "Links when steered" in plan(triangle(80), arguments)
    assert not report(triangle(80), "broadcast --size 1K")["steered_by_default"]
    assert "cannot be steered" in plan(triangle(80), "barrier --steer", code=1)
    assert "other sites" in plan(PAIR, arguments, code=1)

"""Requests, groups, threads, the host's own parts and the trace, between real processes."""

import json
import os
from collections import Counter

import pytest
from jobs import run_job
from test_jobs import assert_right


def assert_silent(outcomes):
    assert [(each.code, each.text) for each in outcomes] == [(0, "")] * len(outcomes)


def skip_if_sanitized(program):
    if b"__asan_init" in program.read_bytes():
        pytest.skip("a sanitizer's own memory would be counted")


@pytest.mark.parametrize("name", ["forms", "groups", "own-parts"])
def test_the_forms_of_a_call(programs, name):
    assert_silent(run_job(2 if name == "own-parts" else 4, programs / "requests", name))


@pytest.mark.parametrize("with_thread", [0, 1])
def test_callbacks_start_calls(programs, forced, with_thread):
    assert_silent(run_job(3, programs / "requests", "callbacks", with_thread, **forced))


@pytest.mark.parametrize("y_count", [1, 1_000_000])
def test_a_large_call_does_not_hold_up_a_later_one(programs, forced, y_count):
    assert_silent(run_job(2, programs / "requests", "crossing", y_count, **forced))


def test_eight_threads_make_keyed_calls_in_any_order(programs, forced):
    assert_right(run_job(4, programs / "threads", **forced))


def test_every_call_is_right_when_checked_and_with_a_thread(programs):
    env = {"COPPICE_CHECK": "on", "COPPICE_PROGRESS_THREAD": "on"}
    assert_right(run_job(3, programs / "collectives", 1001, **env))


@pytest.mark.parametrize(
    ("name", "size", "count"), [("many-groups", 3, 10_000), ("many-sizes", 2, 100_000)]
)
def test_memory_and_descriptors_stay_flat(programs, name, size, count):
    skip_if_sanitized(programs / "requests")
    for outcome in run_job(size, programs / "requests", name, count):
        assert outcome.code == 0, outcome.text
        assert outcome.number("descriptors") <= 0  # those of the rendezvous close meanwhile
        assert outcome.number("heap") < 4 * count


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_count_past_two_to_the_32(programs, transport):
    skip_if_sanitized(programs / "requests")
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 16 << 30:
        pytest.skip("it needs a machine with 16 GiB")
    assert_silent(run_job(2, programs / "requests", "huge", COPPICE_TRANSPORT=transport))


def test_a_trace_accounts_for_all_time_and_bytes(programs, tmp_path):
    path = tmp_path / "trace.json"
    place = 'a "quoted\\ place'
    env = {"COPPICE_TRACE": str(path), "COPPICE_PLACE": place}
    assert_silent(run_job(3, programs / "requests", "thrice", **env))
    events = json.loads(path.read_text())["traceEvents"]
    assert list(tmp_path.iterdir()) == [path]
    names = [each["args"]["name"] for each in events if each["name"] == "process_name"]
    assert [name.endswith(place) for name in names] == [True] * 3

    calls = [each for each in events if each["name"] == "allreduce"]
    assert Counter(call["pid"] for call in calls) == {0: 3, 1: 3, 2: 3}
    for call in calls:
        parts = [time for name, time in call["args"].items() if name.endswith("(us)")]
        assert len(parts) == 4
        assert sum(parts) == pytest.approx(call["dur"], abs=0.01)

    totals = {each["pid"]: each["args"] for each in events if each["name"] == "totals"}
    assert sum(args["reducing (us)"] for args in totals.values()) > 0
    last = {(e["pid"], e["name"]): e["args"]["bytes"] for e in events if e["ph"] == "C"}
    assert sum(last.values()) >= 3 * 4 * 1_600_000
    assert all(totals[rank][link] == count for (rank, link), count in last.items())


def test_a_trace_has_the_readings_of_the_links(programs, tmp_path):
    path = tmp_path / "trace.json"
    place = 'a "quoted\\ place'
    env = {"COPPICE_TRACE": str(path), "COPPICE_PLACE": place, "COPPICE_TRANSPORT": "tcp"}
    assert_silent(run_job(3, programs / "requests", "thrice", **env))
    events = json.loads(path.read_text())["traceEvents"]
    links = {(e["pid"], e["name"]): e["args"] for e in events if e.get("cat") == "link"}
    sent = {(e["pid"], e["name"]): e["args"]["bytes"] for e in events if e["ph"] == "C"}
    assert {rank for rank, _ in sent} == {0, 1, 2}
    for (rank, name), count in sent.items():
        link = links[rank, name.replace("bytes", "link")]
        assert name.startswith(f"bytes to rank {link['peer']} in ") and name.endswith(place)
        assert link["bytes sent"] >= count
        assert link["connections"] >= 1 and link["round trip (us)"] > 0
        assert link["rate (Mbit/s)"] >= 0 and 0 <= link["loss (%)"] <= 100


def test_a_trace_that_cannot_be_written_is_an_error_at_close(programs, tmp_path):
    path = tmp_path / "missing" / "trace.json"
    [outcome] = run_job(1, programs / "threads", COPPICE_TRACE=str(path))
    assert outcome.code == 3
    assert "cannot write the trace" in outcome.text

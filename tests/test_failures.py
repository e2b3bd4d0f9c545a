"""Ranks that die, freeze or disagree, on each transport, and how the others go on."""

import re

import pytest
from jobs import Job, run_job, short_timeout
from test_jobs import MISMATCH, PEER_FAILED, TIMED_OUT, assert_error

HOW = {
    "killed": (PEER_FAILED, {"COPPICE_TIMEOUT": "none"}),
    "frozen": (TIMED_OUT, {**short_timeout("3s"), "FREEZE": "1"}),
}


def survivors_of(size, victims, *command, **env):
    with Job(size, *command, **env) as job:
        job.start_all()
        return [job.outcome(rank) for rank in range(size) if rank not in victims]


def assert_went_on(outcomes, size, victims):
    assert [each.code for each in outcomes] == [0] * len(outcomes), outcomes
    members = sum(1 << rank for rank in range(size) if rank not in victims)
    assert {each.number("members") for each in outcomes} == {members}


@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize(("when", "victim"), [("first-contact", 0), ("mid-transfer", 2)])
def test_survivors_name_the_lost_rank_and_go_on(programs, forced, when, victim, how):
    code, env = HOW[how]
    outcomes = survivors_of(5, {victim}, programs / "failures", when, victim, **env, **forced)
    for outcome in outcomes:
        assert re.search(rf"error {code} about {victim}: \w+: rank {victim} \(", outcome.text)
    assert_went_on(outcomes, 5, {victim})


def test_a_forked_child_does_not_hide_a_death(programs, forced):
    outcomes = survivors_of(
        3, {2}, programs / "failures", "with-a-child", 2, **HOW["killed"][1], **forced
    )
    assert all(f"error {PEER_FAILED} about 2" in each.text for each in outcomes), outcomes
    assert_went_on(outcomes, 3, {2})


def test_the_root_dies_in_mid_transfer(programs, forced):
    outcomes = survivors_of(4, {0}, programs / "failures", "mid-transfer", 0, **forced)
    assert all(f"error {PEER_FAILED} about 0" in each.text for each in outcomes), outcomes
    assert_went_on(outcomes, 4, {0})


@pytest.mark.parametrize("how", HOW)
def test_the_next_leader_falls_during_a_shrink(programs, how):
    outcomes = survivors_of(5, {0, 1}, programs / "failures", "during-shrink", **HOW[how][1])
    assert_went_on(outcomes, 5, {0, 1})


def test_a_cancelled_group_frees_its_buffers_and_harms_no_other(programs, forced):
    for outcome in run_job(3, programs / "failures", "cancel", 12, **forced):
        assert outcome.text == "rounds 12\n"


@pytest.mark.parametrize("checked", ["off", "on"])
@pytest.mark.parametrize(
    ("aspect", "values"),
    [
        (0, ("of 10 elements", "of 11 elements")),
        (1, ("broadcast of", "allreduce of")),
        (2, ("of 4 bytes", "of 8 bytes")),
        (3, ("root 0", "root 1")),
        (4, ("(pipelined", "plan ")),
    ],
    ids=["count", "collective", "element size", "root", "planner"],
)
def test_a_disagreement_shows_both_values(programs, aspect, values, checked):
    for outcome in run_job(4, programs / "failures", "differ", aspect, COPPICE_CHECK=checked):
        assert_error(outcome, MISMATCH, *values)
        assert len(set(re.findall(r"called (.*?plan \d+)", outcome.text))) == 2
        assert checked == "off" or "returned" not in outcome.text


@pytest.mark.parametrize(
    ("sent", "words"), [(4, "sends 16 bytes where"), (6, "expects 20"), (0, "other counts")]
)
def test_uneven_counts_that_do_not_meet(programs, sent, words):
    for outcome in run_job(3, programs / "failures", "unequal-counts", sent):
        assert_error(outcome, MISMATCH, words)

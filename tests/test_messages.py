"""Wildcards, probes and withdrawals between real processes."""

import signal

import pytest
from jobs import run_job
from test_requests import assert_silent


@pytest.mark.parametrize("with_thread", [0, 1])
def test_messages_from_any_rank_keep_their_order(programs, forced, with_thread):
    assert_silent(run_job(3, programs / "messages", "in-order", with_thread, **forced))


def test_threads_share_messages_among_deadlines(programs):
    assert_silent(run_job(3, programs / "messages", "threads"))


def test_very_many_requests_are_pending(programs):
    assert_silent(run_job(2, programs / "messages", "many", 20_000))


def test_wait_any_serves_two_jobs(programs):
    assert_silent(run_job(2, programs / "messages", "two-jobs"))


def test_a_wait_for_any_rank_ends_when_all_others_have_closed(programs):
    assert_silent(run_job(5, programs / "messages", "desertion", 0))


def test_a_wait_for_any_rank_ends_when_one_dies(programs):
    *survivors, victim = run_job(5, programs / "messages", "desertion", 1)
    assert victim.code == -signal.SIGKILL
    assert_silent(survivors)

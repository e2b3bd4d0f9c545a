"""Forks, closing, and steps among random kills, between real processes."""

import random

import pytest
from jobs import Job, run_job
from test_requests import assert_silent


@pytest.mark.parametrize("with_thread", [0, 1])
def test_a_forked_child_gets_errors_and_harms_nobody(programs, forced, with_thread):
    # LeakSanitizer cannot stop the threads that a child has only heard of.
    env = {"LSAN_OPTIONS": "detect_leaks=0"}
    assert_silent(run_job(2, programs / "life_cycle", "fork", with_thread, **forced, **env))


def test_threads_and_callbacks_close_at_once(programs):
    assert_silent(run_job(3, programs / "life_cycle", "close", 100))


def test_ranks_may_differ_in_the_form_of_a_call_while_they_adapt(programs, source_dir):
    network = str(source_dir / "examples/networks/two-sites.toml")
    assert_silent(run_job(4, programs / "life_cycle", "mixed-forms", COPPICE_NETWORK=network))


@pytest.mark.parametrize("seed", range(8))
def test_a_step_counts_at_all_survivors_or_at_none(programs, seed):
    dice = random.Random(seed)
    victims = {rank: dice.randrange(1, 30_000) for rank in dice.sample(range(5), 2)}
    with Job(
        5, programs / "life_cycle", "train", COPPICE_TRANSPORT=["shm", "tcp"][seed % 2]
    ) as job:
        for rank in range(5):
            job.start(rank, **({"KILL_AFTER": str(victims[rank])} if rank in victims else {}))
        outcomes = [job.outcome(rank) for rank in range(5) if rank not in victims]
    assert [each.code for each in outcomes] == [0] * 3, outcomes
    assert len({each.text for each in outcomes}) == 1
    assert outcomes[0].number("size") == 3

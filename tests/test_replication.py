"""Replication among real processes, by examples/publish.cpp."""

import time

import pytest
from jobs import Job

CHUNK = 65536
BLOB = 32 * CHUNK


@pytest.fixture
def program(build_dir):
    return build_dir / "examples/publish"


def publish(job, text):
    """Returns once all who take the version have it."""
    publisher = job.ranks[0]
    publisher.stdin.write(text + "\n")
    publisher.stdin.flush()
    assert publisher.stdout.readline().endswith(f": {text}\n")


def lines_of(job, rank):
    outcome = job.outcome(rank)
    assert outcome.code == 0, outcome.text
    return outcome.text.splitlines()


def start(job, rank, *arguments, **env):
    job.command[1:] = arguments
    job.start(rank, **env)


def test_subscribers_skip_versions_leave_and_die(program, source_dir):
    network = str(source_dir / "examples/networks/two-sites.toml")
    with Job(4, program, COPPICE_NETWORK=network) as job:
        start(job, 0)
        start(job, 1, "2")
        start(job, 2, "1", "2")
        start(job, 3)
        publish(job, "one")
        job.ranks[3].kill()
        for text in ("two", "three", "four"):
            publish(job, text)
        assert lines_of(job, 0) == []
        skipping, leaving = ([line.split() for line in lines_of(job, rank)] for rank in (1, 2))
    assert [words[-2:] for words in skipping] == [["2:", "two"], ["4:", "four"]]
    assert [words[-2:] for words in leaving] == [["1:", "one"], ["2:", "two"]]
    # On a busy machine, a chunk that is late may come twice.
    for first, second in (skipping, leaving):
        assert CHUNK <= int(second[3]) < BLOB <= int(first[3])


def test_a_subscriber_joins_and_catches_up(program):
    with Job(2, program) as job:
        job.start_all()
        publish(job, "before")
        start(job, 2, "1", "1", COPPICE_JOIN="on")
        limit = time.monotonic() + 120
        while job.ranks[2].poll() is None:
            assert time.monotonic() < limit
            publish(job, "meanwhile")
            job.ranks[1].stdout.readline()  # so that its pipe never fills
        publish(job, "after")
        assert lines_of(job, 0) == []
        assert job.ranks[1].wait(timeout=120) == 0
        assert job.ranks[1].stdout.readlines()[-1].endswith(": after\n")
        [line] = lines_of(job, 2)
    assert line.endswith(": meanwhile")
    assert int(line.split()[3]) >= BLOB


def test_subscribers_say_that_the_publisher_has_gone(program):
    with Job(2, program) as job:
        job.start_all()
        publish(job, "one")
        job.ranks[0].kill()
        outcome = job.outcome(1)
    assert outcome.code == 1
    assert outcome.text.splitlines()[-1] == "the publisher has gone"

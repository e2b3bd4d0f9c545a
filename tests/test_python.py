"""The Python package, as pip has installed it for the interpreter that COPPICE_PYTHON names."""

import re
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import clean_environment, run_job

PROGRAMS = Path(__file__).with_name("python")
ENV = {
    "COPPICE_INTERFACE": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}


def run(*command, **options):
    return subprocess.run(
        [str(word) for word in command],
        env={**clean_environment(), **ENV},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
        **options,
    )


def assert_all_pass(ranks, *command):
    done = run(*command)
    assert done.returncode == 0, done.stdout
    assert len(re.findall(r"passed [1-9]\d* checks", done.stdout)) == ranks, done.stdout


def test_calls_on_buffers(coppice, python_with):
    assert_all_pass(3, coppice, "run", "-n", 3, python_with("numpy"), PROGRAMS / "buffer_calls.py")


def test_a_program_may_end_with_calls_under_way(python_with):
    for outcome in run_job(2, python_with(), PROGRAMS / "endings.py", "busy", **ENV):
        assert outcome.code == 0, outcome.text
        assert re.fullmatch("<Future .* state=finished .*>\n", outcome.text)


@pytest.mark.parametrize(
    ("ending", "code", "last_words"),
    [("raises", 1, "LookupError"), ("interrupted", -signal.SIGINT, "KeyboardInterrupt")],
)
def test_the_others_hear_of_a_rank_that_ends_badly(python_with, ending, code, last_words):
    survivor, lost = run_job(2, python_with(), PROGRAMS / "endings.py", ending, **ENV)
    assert (survivor.code, survivor.text) == (0, "PEER_FAILED 1\nleft 1\n")
    assert lost.code == code and lost.text.splitlines()[-1].startswith(last_words), lost.text


def test_a_rank_that_multiprocessing_forked_says_goodbye(python_with, tmp_path):
    done = run(python_with(), PROGRAMS / "forked_ranks.py", tmp_path / "meeting")
    assert done.returncode == 0 and "closed" in done.stdout, done.stdout


def test_a_type_checker_sees_the_installed_types(python_with, tmp_path):
    (tmp_path / "app.py").write_text(
        "import coppice\n"
        "comm = coppice.connect()\n"
        "comm.allreduce(bytearray(1), 'max', key=1)\n"
        "comm.allreduce(bytearray(1), 'most')\n"
        "comm.ibroadcast([1.0]).wait()\n"
        "comm.barrier(tag=1)\n"
    )
    done = run(python_with("mypy"), "-m", "mypy", "--strict", "app.py", cwd=tmp_path)
    assert re.findall(r"app.py:(\d+): error", done.stdout) == ["4", "5", "6"], done.stdout


def test_torch_calls_under_coppice_run(coppice, python_with):
    assert_all_pass(3, coppice, "run", "-n", 3, python_with("torch"), PROGRAMS / "torch_calls.py")


def test_training_under_torchrun_gives_gloos_weights(torchrun):
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert_all_pass(2, *torchrun, *options, PROGRAMS / "training.py")

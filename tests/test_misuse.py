"""Calls that must not compile, and what the compiler says of each."""

import os
import shlex
import subprocess

WRONG = {
    "comm.broadcast(pointer, 0);": "a pointer is no buffer",
    "comm.send(static_cast<const char*>(nullptr), 10, 1);": "a pointer is no buffer",
    "comm.allgather(floats, ints);": "different element types",
    "comm.allgatherv(floats, floats, ints);": "counts are a contiguous range of std::uint64_t",
    "comm.multicast(floats, 0, std::vector<long>{});": "ranks are a contiguous range of int",
    "comm.receive(std::vector<int>(3), 0);": "the result would be lost",
    "comm.isend(std::vector<char>(3), 0).wait();": "would be gone while the call runs",
    "comm.broadcast(std::as_const(ints), 0);": "the output is const",
    "comm.allreduce(floats, std::plus<int>{});": "would narrow the elements",
    "comm.allreduce(ints, coppice::average{});": "an average is of floating-point numbers",
    "comm.allreduce(floats, floats);": "the operator is missing",
}


def compile_only(source_dir, lines):
    text = "\n".join(
        [
            "#include <coppice/communicator.hpp>",
            "void f(coppice::communicator& comm, double* pointer, std::vector<float>& floats,",
            "       std::vector<int>& ints) {",
            *lines,
            "}",
        ]
    )
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20", "-fsyntax-only"]
    command += [f"-I{source_dir / 'include'}", "-x", "c++", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False).stderr


def test_each_wrong_call_gives_one_error_that_says_why(source_dir):
    said = compile_only(source_dir, WRONG)
    errors = [line for line in said.splitlines() if "error:" in line]
    assert len(errors) == len(WRONG), said
    for words in set(WRONG.values()):
        assert sum(words in line for line in errors) == list(WRONG.values()).count(words), said
    assert len(said.splitlines()) < 20 * len(WRONG)


def test_a_dropped_request_is_warned_of(source_dir):
    assert "nodiscard" in compile_only(source_dir, ["comm.ibroadcast(ints, 0);"])

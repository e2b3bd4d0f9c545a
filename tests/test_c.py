"""Programs in C and Fortran, built through the pkg-config file of libcoppice-c."""

import os
import re

import pytest
from jobs import Job, run_job
from native import SOURCES, build, exported_by, output_of


@pytest.fixture(scope="module")
def library(build_dir):
    path = build_dir / "examples/bindings/c/libcoppice-c.so"
    return path if path.exists() else pytest.skip("libcoppice-c was not built")


@pytest.fixture(scope="module")
def built(build_dir, library, tmp_path_factory):
    env = os.environ | {"PKG_CONFIG_PATH": str(build_dir / "meson-uninstalled")}
    flags = output_of("pkg-config", "--cflags", "--libs", "coppice-c", env=env).split()
    flags += [f"-Wl,-rpath,{library.parent}"]
    return lambda source: build(build_dir, tmp_path_factory.mktemp("c"), SOURCES / source, flags)


@pytest.fixture(scope="module")
def c_program(built):
    return built("c_program.c")


def assert_silent(outcomes):
    assert [(each.code, each.text) for each in outcomes] == [(0, "")] * len(outcomes)


def test_every_call(c_program):
    assert_silent(run_job(3, c_program))


def test_a_lost_rank_is_replaced(c_program):
    with Job(3, c_program, "recover") as job:
        job.start_all()
        assert job.ranks[0].stdout.readline() == "shrunk\n"
        assert job.outcome(2).code == 0
        job.command[-1] = "join"
        job.start(2)
        assert_silent([job.outcome(rank) for rank in range(3)])


def test_fortran(built):
    assert_silent(run_job(3, built("fortran_program.f90")))


def test_it_exports_what_its_header_declares(library, source_dir):
    header = (source_dir / "examples/bindings/c/coppice.h").read_text()
    declared = re.findall(r"^(?:int|size_t|const char\*) (coppice_\w+)\(", header, re.M)
    assert sorted(exported_by(library)) == sorted(declared)

"""Builds programs in C and Fortran against the shared libraries, as their users would."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parent / "bindings"
STRICT_C = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def installed(name: str) -> str:
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def output_of(*command: object, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def exported_by(library: Path) -> list[str]:
    return output_of("nm", "-D", "--defined-only", "--format=just-symbols", library).split()


def sanitizing_linker(build_dir: Path) -> list[str] | None:
    """A library that was built with sanitizers needs their runtime in the program."""
    options = json.loads((build_dir / "meson-info/intro-buildoptions.json").read_text())
    sanitizers = next(each["value"] for each in options if each["name"] == "b_sanitize")
    if sanitizers == "none":
        return None
    targets = json.loads((build_dir / "meson-info/intro-targets.json").read_text())
    archive = next(each for each in targets if each["filename"][0].endswith("/libcoppice.a"))
    return [*archive["target_sources"][0]["compiler"], f"-fsanitize={sanitizers}"]


def build(build_dir: Path, folder: Path, source: Path, flags: list[str]) -> Path:
    is_c = source.suffix == ".c"
    compiler = installed("cc" if is_c else "gfortran")
    output_of(
        compiler, *(STRICT_C if is_c else []), *flags, "-c", source, "-o", "main.o", cwd=folder
    )
    linker = sanitizing_linker(build_dir) or [compiler]
    runtime = ["-pthread", "-lm"] if is_c else ["-lgfortran"]
    linking = [flag for flag in flags if not flag.startswith("-f")]
    output_of(*linker, "main.o", *linking, *runtime, "-o", source.stem, cwd=folder)
    return folder / source.stem

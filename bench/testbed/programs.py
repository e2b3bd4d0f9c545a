"""Builds the project's programs when they are first needed."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Not the usual build folder, because the testbed runs as root.
BUILD = Path(os.environ.get("COPPICE_BUILD_DIR", ROOT / "build-testbed")).resolve()


class TestbedError(Exception):
    """A failure whose message is all that the user needs."""


def output_of(command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> str:
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, env={**os.environ, **(env or {})}, check=False
        )
    except OSError as error:
        raise TestbedError(f"cannot run {command[0]}: {error.strerror}") from error
    if result.returncode != 0:
        said = (result.stdout + result.stderr).strip()
        raise TestbedError(said or f"{command[0]} ended with status {result.returncode}")
    return result.stdout


def built(target: str) -> Path:
    """The up-to-date program of that path in the build folder."""
    if not (BUILD / "build.ninja").exists():
        output_of(["meson", "setup", "-Dbenchmarks=enabled", "-Dtests=disabled", BUILD, ROOT])
    output_of(["ninja", "-C", BUILD, target])
    return BUILD / target

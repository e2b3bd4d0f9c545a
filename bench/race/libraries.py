"""Finds the libraries that race, builds their benchmarks, and starts them on a testbed."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from programs import BUILD, ROOT, TestbedError, built, output_of
from settings import mca
from testbed import DEVICE, Testbed

HERE = Path(__file__).resolve().parent
COMPILER = os.environ.get("CXX", "c++")
MPI_VERSIONS = {
    "openmpi": re.compile(r"\((?:Open MPI|OpenRTE)\) (\S+)"),
    "mpich": re.compile(r"HYDRA.*?Version:\s+(\S+)", re.DOTALL),
}

# Stands in for ssh when an MPI launcher starts its daemons.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec {enter} "$host" sh -c "$*"
"""


def pinned(number: str, ranks: int) -> list[str]:
    """Gives each rank a core of its own, if there are enough. `number` is its rank's variable."""
    cores = sorted(os.sched_getaffinity(0))
    if ranks > len(cores):
        return []
    script = f'cores=({" ".join(map(str, cores))}); exec taskset -c "${{cores[{number}]}}" "$@"'
    return ["bash", "-c", script, "bash"]


@dataclass(frozen=True)
class Library:
    """One whose ranks find each other through the testbed's variables."""

    version: str
    program: Path
    # One that waits for a thread of its own would lose a time slice in each call on one core.
    may_be_pinned: bool = field(default=True, kw_only=True)

    def commands(
        self, bed: Testbed, env: Mapping[str, str], arguments: Sequence[str]
    ) -> list[list[str]]:
        return bed.on_every_rank(self._rank(env, arguments))

    def on_this_host(
        self, ranks: int, env: Mapping[str, str], arguments: Sequence[str]
    ) -> list[str]:
        launch = [str(built("bench/command/coppice")), "run", "-n", str(ranks)]
        pinning = pinned("RANK", ranks) if self.may_be_pinned else []
        return [*launch, *pinning, *self._rank(env, arguments)]

    def _rank(self, env: Mapping[str, str], arguments: Sequence[str]) -> list[str]:
        """An empty value removes the variable."""
        removed = [word for name, value in env.items() if not value for word in ("-u", name)]
        variables = [f"{name}={value}" for name, value in env.items() if value]
        return ["env", *removed, *variables, str(self.program), *arguments]


@dataclass(frozen=True)
class Mpi(Library):
    kind: str
    launcher: Path

    def commands(
        self, bed: Testbed, env: Mapping[str, str], arguments: Sequence[str]
    ) -> list[list[str]]:
        hosts = bed.layout.rank_hosts
        hostfile = bed.write("hostfile", "".join(f"{host.name}\n" for host in hosts))
        shell = bed.write("remote", REMOTE_SHELL.format(enter=shlex.quote(bed.enter)))
        rank = shlex.join(self._rank({**self._on_the_wire(), **env}, arguments))
        launch = [str(self.launcher), "-n", str(len(hosts)), *self._options(hostfile, shell)]
        script = bed.write("rank", f"#!/bin/sh\nexec {rank}\n")
        return [bed.on(hosts[0], ["env", f"TMPDIR={bed.folder}", *launch, script])]

    def on_this_host(
        self, ranks: int, env: Mapping[str, str], arguments: Sequence[str]
    ) -> list[str]:
        launch = [str(self.launcher), "-n", str(ranks)]
        if self.kind == "openmpi":
            launch += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        number = "PMI_RANK" if self.kind == "mpich" else "OMPI_COMM_WORLD_RANK"
        local = {"UCX_TLS": "sm,self", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
        return [*launch, *pinned(number, ranks), *self._rank({**local, **env}, arguments)]

    def _options(self, hostfile: str, shell: str) -> list[str]:
        if self.kind == "mpich":
            return ["-f", hostfile, "-launcher", "rsh", "-launcher-exec", shell]
        options = ["--allow-run-as-root", "--hostfile", hostfile, "--bind-to", "none"]
        old = int(self.version.split(".")[0]) < 5
        options += ["--mca", "rmaps", "seq"] if old else ["--map-by", "seq"]
        flag, part = ("--mca", "plm_rsh") if old else ("--prtemca", "plm_ssh")
        return [*options, flag, f"{part}_agent", shell, flag, f"{part}_no_tree_spawn", "1"]

    def _on_the_wire(self) -> dict[str, str]:
        """Keeps MPI on the emulated network, and lets it sleep while it waits."""
        env = {"LD_PRELOAD": str(built("bench/race/idle.so"))}
        env |= {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": DEVICE}
        if self.kind == "mpich":
            return env | {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": DEVICE}
        return env | mca(
            pml="ob1", btl="tcp,self", btl_tcp_if_include=DEVICE, osc="^ucx", mpi_yield_when_idle=0
        )


def rows_in(output: str) -> list[list[str]]:
    """The harness's results, among what else was printed."""
    lines = output.replace("\0", "").splitlines()
    return [line.split(",")[1:] for line in lines if line.startswith("result,")]


def _compile(compiler: str | Path, source: str, name: str, *libraries: str) -> Path:
    program = BUILD / "bench/race" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-std=c++20", "-O2", f"-I{ROOT / 'include'}", "-o", str(program)]
    wrapped = {"OMPI_CXX": COMPILER, "MPICH_CXX": COMPILER}
    output_of([compiler, *flags, HERE / source, *libraries], wrapped)
    return program


def _beside(launcher: Path, name: str) -> Path:
    """Debian names both MPIs' tools apart, as in mpicxx.mpich."""
    suffixed = launcher.with_name(name + launcher.suffix)
    return suffixed if suffixed.exists() else launcher.with_name(name)


def _mpi(kind: str, prefix: Path | None) -> Mpi:
    folders = str(prefix / "bin") if prefix else os.environ.get("PATH", os.defpath)
    for folder in folders.split(os.pathsep):
        for name in (f"mpiexec.{kind}", "mpiexec"):
            if not (found := shutil.which(name, path=folder)):
                continue
            if version := MPI_VERSIONS[kind].search(output_of([found, "--version"])):
                launcher = Path(found).absolute()
                wrapper = _beside(launcher, "mpicxx")
                run_path = f"-Wl,-rpath,{launcher.parents[1] / 'lib'}"  # not every wrapper adds it
                program = _compile(wrapper, "mpi_bench.cpp", f"{kind}_bench", run_path)
                return Mpi(version[1], program, kind, launcher)
    raise TestbedError(f"its mpiexec is not in {prefix / 'bin' if prefix else 'PATH'}")


class Libraries:
    """Each is looked for once, when it is first wanted."""

    def __init__(self, prefixes: Mapping[str, Path | None]) -> None:
        self._prefixes = prefixes
        self.found: dict[str, Library | None] = {}

    def get(self, name: str) -> Library | None:
        if name not in self.found:
            try:
                self.found[name] = self._find(name)
            except TestbedError as error:
                if name == "coppice" or self._prefixes.get(name):
                    raise TestbedError(f"{name}: {error}") from error
                print(f"skipping {name}: {str(error).splitlines()[0]}", file=sys.stderr)
                self.found[name] = None
        return self.found[name]

    def _find(self, name: str) -> Library:
        if name == "coppice":
            return Library("", built("bench/race/coppice_bench"))
        if name == "gloo":
            program = _compile(COMPILER, "gloo_bench.cpp", "gloo_bench", "-lgloo", "-pthread")
            return Library("", program, may_be_pinned=False)
        if name != "ucc":
            return _mpi(name, self._prefixes.get(name))
        host = self.get("openmpi")
        if not isinstance(host, Mpi):
            raise TestbedError("it runs through Open MPI")
        if "coll: ucc" not in output_of([_beside(host.launcher, "ompi_info")]):
            raise TestbedError(f"Open MPI {host.version} was built without it")
        return host

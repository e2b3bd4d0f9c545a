"""The other libraries' defaults, and the hand-tuned settings that are tried for them."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

MAIN_COLLECTIVES = ("broadcast", "allreduce", "allgather")
COLLECTIVES = (*MAIN_COLLECTIVES, "scatter", "gather", "reduce", "alltoall", "barrier")
DEFAULTS = ("openmpi", "mpich", "ucc", "gloo")


@dataclass(frozen=True)
class Setting:
    library: str
    collectives: tuple[str, ...] = COLLECTIVES
    env: dict[str, str] = field(default_factory=dict)


def mca(**values: object) -> dict[str, str]:
    return {f"OMPI_MCA_{key}": str(value) for key, value in values.items()}


# Without these, every message over 64 KiB waits a round trip before it is sent.
EAGER = mca(btl_tcp_eager_limit=1100000, btl_tcp_max_send_size=1100000)
UCX_EAGER = {"UCX_RNDV_THRESH": "inf"}


def _openmpi(segment: int = 0, fanout: int = 4, **algorithms: str) -> Setting:
    env = EAGER | mca(coll_tuned_use_dynamic_rules=1)
    for collective, algorithm in algorithms.items():
        key = f"OMPI_MCA_coll_tuned_{collective.replace('broadcast', 'bcast')}_algorithm"
        env[key] = algorithm
        if segment and collective in ("broadcast", "reduce", "allreduce"):
            env[f"{key}_segmentsize"] = str(segment)
        if algorithm == "chain":
            env[f"{key}_chain_fanout"] = str(fanout)
    return Setting("openmpi", tuple(algorithms), env)


def _mpich(radix: int, allreduce: str, allgather: str) -> Setting:
    variables = {
        "DEVICE_COLLECTIVES": "none",
        "BCAST_INTRA_ALGORITHM": "nb",
        "IBCAST_INTRA_ALGORITHM": "tsp_scatterv_recexch_allgatherv",
        "IBCAST_SCATTERV_KVAL": radix,
        "IBCAST_ALLGATHERV_RECEXCH_KVAL": radix,
        "ALLREDUCE_INTRA_ALGORITHM": allreduce,
        "ALLREDUCE_RECEXCH_KVAL": radix,
        "ALLREDUCE_RECURSIVE_MULTIPLYING_KVAL": radix,
        "ALLGATHER_INTRA_ALGORITHM": allgather,
        "ALLGATHER_RECEXCH_KVAL": radix,
        "BARRIER_INTRA_ALGORITHM": "k_dissemination",
        "BARRIER_DISSEM_KVAL": radix,
    }
    env = UCX_EAGER | {f"MPIR_CVAR_{key}": str(value) for key, value in variables.items()}
    return Setting("mpich", (*MAIN_COLLECTIVES, "barrier"), env)


def _ucc(radix: int | None = None, allgather: str = "knomial") -> Setting:
    env = mca(coll_ucc_enable=1, coll_ucc_priority=100) | {"UCC_TLS": "ucp,self"}
    if radix:
        large = "bcast:4k-inf:@sag_knomial#allreduce:4k-inf:@sra_knomial#reduce:4k-inf:@srg"
        env |= UCX_EAGER | {"UCC_TL_UCP_TUNE": f"{large}#allgather:0-inf:@{allgather}"}
        # UCC_TL_UCP_KN_RADIX alone does not reach the large-message algorithms.
        names = ("BCAST", "BCAST_SAG", "ALLREDUCE", "ALLREDUCE_SRA", "ALLGATHER", "REDUCE")
        env |= {f"UCC_TL_UCP_{name}_KN_RADIX": str(radix) for name in (*names, "REDUCE_SRG")}
    return Setting("ucc", (*MAIN_COLLECTIVES, "reduce"), env)


def settings(ranks: int, sites: int) -> dict[str, Setting]:
    def segmented(algorithm: str, segment: int) -> Setting:
        steps = {"broadcast": algorithm, "reduce": algorithm, "allreduce": "nonoverlapping"}
        return _openmpi(segment, min(sites, 7), **steps)

    split = "k_reduce_scatter_allgather"
    return {
        "openmpi": Setting("openmpi"),
        "mpich": Setting("mpich"),
        "ucc": _ucc(),
        "gloo": Setting("gloo"),
        "mpich-radix-n": _mpich(ranks, split, "recexch_doubling"),
        "mpich-radix-4": _mpich(4, split, "recexch_doubling"),
        "mpich-radix-4h": _mpich(4, "recursive_multiplying", "recexch_halving"),
        "ucc-radix-4": _ucc(4),
        "ucc-radix-n": _ucc(ranks, "linear"),
        "openmpi-linear": _openmpi(
            broadcast="basic_linear",
            allreduce="basic_linear",
            reduce="linear",
            scatter="linear_nb",
            gather="basic_linear",
            alltoall="linear",
            barrier="linear",
        ),
        "openmpi-pipeline-8k": segmented("pipeline", 8192),
        "openmpi-pipeline-64k": segmented("pipeline", 65536),
        "openmpi-chain-16k": segmented("chain", 16384),
        "openmpi-binomial-16k": segmented("binomial", 16384),
        "openmpi-knomial-16k": _openmpi(
            16384, broadcast="knomial", allgather="sparbit", gather="linear_sync"
        ),
        "openmpi-split-16k": _openmpi(16384, broadcast="split_binary_tree", allgather="bruck"),
        "openmpi-ring": _openmpi(
            broadcast="scatter_allgather_ring", allreduce="ring", allgather="ring"
        ),
        "openmpi-halving": _openmpi(
            broadcast="scatter_allgather",
            allreduce="rabenseifner",
            allgather="recursive_doubling",
            reduce="rabenseifner",
        ),
    }


def recorded_winners(network: str, collective: str) -> list[str]:
    recorded = tomllib.loads(Path(__file__).with_name("winners.toml").read_text())
    return list(recorded.get(network, {}).get(collective, []))

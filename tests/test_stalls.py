"""After a cut, TCP may wait for longer than the timeout before it sends again, while packets pass
both ways. Here some connections lose their data for ever, one way, and nothing else is lost."""

import contextlib
import os
import re
import shutil
import time

import pytest
from chaos import HOSTS, KEY, start_gateways
from hosts import Hosts, obstacle, outcome_of

NFT = shutil.which("nft", path=f"{os.environ['PATH']}:/usr/sbin")
LINK_BYTES = 100_000  # far more than any other connection carries
CONNECTION = re.compile(r"\S+:(\d+) +\S+:(\d+) *\n.* bytes_received:(\d+)")


def connections(hosts, host, source):
    """For the ports of each, the bytes that have come on it."""
    listing = outcome_of(hosts.start(host, "ss", "-Htni", "dst", f"10.0.0.{source + 1}")).text
    return {f"{b} . {a}": int(got) for a, b, got in CONNECTION.findall(listing)}


def stall(hosts, host, ports):
    rules = (
        "add table ip cut; add chain ip cut in { type filter hook input priority 0; };"
        f"add rule ip cut in tcp sport . tcp dport {{ {', '.join(ports)} }} tcp flags psh drop"
    )
    hosts.shell(host, f"{NFT} '{rules}'")


@contextlib.contextmanager
def two_ranks(build_dir, folder, gateways, mode, until):
    if obstacle() or not NFT:
        pytest.skip(obstacle() or "nftables is not installed")
    env = {"WORLD_SIZE": "2", "MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "29500"}
    # The timeout is shorter than a gateway's patience with a silent chain.
    env |= {"COPPICE_KEY": KEY, "COPPICE_TIMEOUT": "25s", "COPPICE_DISCOVER": "off"}
    env |= {"COPPICE_NETWORK": "sites.toml"} if gateways else {"COPPICE_TRANSPORT": "tcp"}
    with Hosts(HOSTS + 1, folder) as hosts:
        hosts.wire_plainly()
        start_gateways(hosts, build_dir)
        # Short messages, so that a pool seldom grows its way round the stall.
        command = (build_dir / "tests/secure/steady", mode, 1000, until)
        yield hosts, [hosts.start(rank, *command, RANK=str(rank), **env) for rank in range(2)]


@pytest.mark.parametrize(
    ("gateways", "host", "source", "only_links"),
    [
        pytest.param(False, 1, 0, True, id="direct"),
        pytest.param(True, 1, HOSTS, True, id="chain to a rank"),
        pytest.param(True, 1, HOSTS, False, id="all to a rank"),
        pytest.param(True, HOSTS, 1, False, id="all from a rank"),
        pytest.param(True, HOSTS, HOSTS, True, id="chain between gateways"),
        pytest.param(True, HOSTS, HOSTS, False, id="all between gateways"),
    ],
)
def test_a_stalled_connection_is_replaced(build_dir, tmp_path, gateways, host, source, only_links):
    with two_ranks(build_dir, tmp_path, gateways, "exchange", tmp_path / "stop") as (hosts, ranks):

        def await_traffic(since):
            while True:
                assert ranks[0].poll() is None, outcome_of(ranks[0]).text
                found = connections(hosts, host, source)
                if any(got - since.get(ports, 0) > LINK_BYTES for ports, got in found.items()):
                    return found

        found = await_traffic({})
        stall(hosts, host, [at for at, got in found.items() if got > LINK_BYTES or not only_links])
        await_traffic(connections(hosts, host, source))
        (tmp_path / "stop").touch()
        for outcome in map(outcome_of, ranks):
            assert outcome.code == 0, outcome.text


@pytest.mark.parametrize(("gateways", "source"), [(False, 0), (True, HOSTS)])
def test_a_rank_stays_until_its_stalled_goodbye_has_come(build_dir, tmp_path, gateways, source):
    with two_ranks(build_dir, tmp_path, gateways, "pause", 200) as (hosts, ranks):
        for rank in ranks:
            assert any(line.startswith("paused") for line in rank.stdout)
        found = connections(hosts, 1, source)
        stall(hosts, 1, [at for at, got in found.items() if got > LINK_BYTES])
        for rank in reversed(ranks):
            print(file=rank.stdin, flush=True)
        for outcome in map(outcome_of, ranks):
            assert outcome.code == 0, outcome.text


@pytest.mark.parametrize("gateways", [False, True])
def test_a_cut_that_heals_within_the_timeout_does_no_harm(build_dir, tmp_path, gateways):
    with two_ranks(build_dir, tmp_path, gateways, "exchange", tmp_path / "stop") as (hosts, ranks):
        for rank in ranks:
            assert any(line.startswith("ready") for line in rank.stdout)
        with hosts.cut(1):
            time.sleep(15)  # TCP's own next try would come after 26 s
        (tmp_path / "stop").touch()
        for outcome in map(outcome_of, ranks):
            assert outcome.code == 0, outcome.text

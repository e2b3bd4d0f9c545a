"""Jobs that run through real gateways."""

import ctypes.util
import os
import re
import signal
import socket
import subprocess
import time
from functools import partial

import pytest
from gateway_sites import KEY, Sites, wait_for
from jobs import clean_environment, until_in_time

TRAFFIC = "gateway/traffic"
SCENARIO = "programs/scenario"
MIB = 1 << 20
BRIEF = "3s"  # for a wait that is to run out, but in which the ranks must also meet
LONG_FAT = '[[link]]\nfrom = "a"\nto = "b"\nlatency = "20 ms"\nbandwidth = "1 Gbit/s"\n'


@pytest.fixture
def sites(build_dir, tmp_path):
    return partial(Sites, build_dir, tmp_path)


def finish(job, ranks=None):
    outcomes = [job.outcome(rank) for rank in ranks or list(job.ranks)]
    assert [outcome.code for outcome in outcomes] == [0] * len(outcomes), outcomes
    return outcomes


def run(job):
    with job:
        job.start_all()
        return finish(job)


def await_done(job, rank):
    assert "done\n" in (job.ranks[rank].stdout.readline() for _ in range(2))


def test_every_collective_crosses_five_sites(sites):
    with sites(a="outbound", b="open", c="outbound", d="bare", e="open") as net:
        with net.job("programs/collectives", 20_003) as job:
            job.start_all()  # before their gateways
            net.start()
            finish(job)
        relay = {peer["place"]: peer for peer in net.status("b")["peers"]}
        assert min(relay[site]["bytes_received"] for site in "acde") > 0
        assert [peer["place"] for peer in net.status("a")["peers"] if peer["connected"]] == [
            "b",
            "e",
        ]


def test_sites_without_gateways_meet_through_one_and_talk_directly(sites):
    with sites(2, a="bare", b="open", c="bare") as net:
        net.start()
        routes = [outcome.text.splitlines()[0] for outcome in run(net.job(TRAFFIC, 64))]
        assert routes == ["by gateway: through b", "by tcp", "by gateway: through b"] * 2


def test_a_gateway_serves_jobs_at_once_and_again_under_one_name(sites):
    with sites(a="open", b="outbound") as net:
        net.start()
        with net.job(SCENARIO, "again", 4) as one, net.job(SCENARIO, "again", 4) as other:
            one.start_all()
            other.start_all()
            assert [outcome.number("sum") for outcome in finish(one) + finish(other)] == [2] * 4


def test_a_job_can_move_to_a_fabric_inside_its_sites(sites):
    with sites(2, a="open", b="outbound") as net:
        net.start()
        env = {"COPPICE_TRANSPORT": "ofi", "COPPICE_PROVIDER": "tcp;ofi_rxm", "FI_TCP_IFACE": "lo"}
        with net.job(SCENARIO, "stay", **env) as job:
            job.start_all()
            outcomes = [job.outcome(rank) for rank in range(4)]
        if "cannot use it" in outcomes[0].text:
            pytest.skip("libfabric's TCP provider is missing")
        assert [outcome.number("sum") for outcome in outcomes] == [4] * 4
        assert len(net.status("a")["ranks"]) == 4, "each rank attaches anew"


@pytest.mark.parametrize("first", ["outbound", "bare"])
def test_no_payload_shows_between_sites(sites, first):
    with sites(a=first, b="proxied") as net:
        net.start()
        run(net.job(TRAFFIC, 256))
        assert len(net.proxies["b"].capture) > 256 << 10
        assert net.proxies["b"].capture.count(b"kram") < 2


@pytest.mark.parametrize("asker", ["nobody", "rank", "gateway"])
def test_the_way_to_the_gateway_is_encrypted_if_either_end_asks(sites, asker):
    with sites(a="open", b="proxied") as net:
        net.start(**({"COPPICE_ENCRYPT": "all"} if asker == "gateway" else {}))
        # The rank of b now dials the proxy too.
        proxy = net.proxies["b"]
        net.network.write_text(
            net.network.read_text().replace(f":{net.ports['b']}", f":{proxy.port}")
        )
        run(net.job(TRAFFIC, 256, **({"COPPICE_ENCRYPT": "all"} if asker == "rank" else {})))
        assert (proxy.capture.count(b"kram") > 1000) == (asker == "nobody")


def test_a_wrong_key_is_refused_and_the_job_goes_on(sites):
    with sites(a="open", b="open") as net:
        net.start()
        with net.job(TRAFFIC, 64) as job:
            job.start(0)
            job.start(1, COPPICE_KEY="another key")
            refused = job.outcome(1)
            assert refused.code == 3
            assert re.search(r'gateway of "b" \(.*\) has another key', refused.text)
            job.start(1)
            finish(job)
        assert "has another key" in net.log("b")
        assert "another key\n" not in net.log("b") and KEY not in net.log("b") + net.log("a")


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_arrives_twice_is_named(sites, rank):
    with sites(a="open", b="open", c="open") as net:
        net.start()
        with (
            net.job(TRAFFIC, 1, COPPICE_JOB="j") as job,
            net.job(TRAFFIC, 1, COPPICE_JOB="j") as twin,
        ):
            job.start(0)
            job.start(1)
            twin.start(rank)
            both = [f"process {each.ranks[rank].pid} on host" for each in (job, twin)]
            for outcome in (job.outcome(0), twin.outcome(rank)):
                assert all(words in outcome.text for words in [f"rank {rank} arrived twice", *both])


@pytest.mark.parametrize("rank", [0, 1])
@until_in_time
def test_a_rank_that_is_claimed_again_just_after_the_start_ends_the_job(sites, rank):
    with sites(a="open", b="open") as net:
        net.start()
        with (
            net.job("start/attend", 1, "hold", COPPICE_JOB="j") as job,
            net.job("start/attend", 1, "hold", COPPICE_JOB="j") as twin,
        ):
            job.start_all()
            assert all(" sum 1" in each.stdout.readline() for each in job.ranks.values())
            twin.start(rank)
            twin.await_refusal(rank)
            both = [f"process {each.ranks[rank].pid} on host" for each in (job, twin)]
            for each in job.ranks.values():
                each.wait(60)
            for outcome in (job.outcome(0), job.outcome(1), twin.outcome(rank)):
                assert all(words in outcome.text for words in [f"rank {rank} arrived twice", *both])


@pytest.mark.parametrize("transport", ["tcp", "ofi"])
@until_in_time
def test_a_claim_counts_from_when_it_began_even_if_rank_0_was_computing(sites, transport):
    if transport == "ofi" and not ctypes.util.find_library("fabric"):
        pytest.skip("libfabric is not installed")
    env = {"COPPICE_TRANSPORT": transport, "COPPICE_PROVIDER": "tcp;ofi_rxm", "FI_TCP_IFACE": "lo"}
    with sites(a="open", b="open") as net:
        net.start()
        with (
            net.job("start/attend", 1, "hold", COPPICE_JOB="j", **env) as job,
            net.job("start/attend", COPPICE_JOB="j", **env) as twin,
        ):
            job.start_all()
            assert all(" sum 1" in each.stdout.readline() for each in job.ranks.values())
            job.ranks[0].send_signal(signal.SIGSTOP)
            twin.start(1)
            time.sleep(3.1)
            job.ranks[0].send_signal(signal.SIGCONT)
            twin.await_refusal(1)
            assert "rank 1 arrived twice" in twin.outcome(1).text
            assert "rank 1 arrived twice" in job.outcome(0).text


@pytest.mark.parametrize(
    ("first", "second", "links"),
    [("outbound", "proxied", ""), ("proxied", "outbound", LONG_FAT), ("bare", "proxied", "")],
    ids=["dialled", "called back, several connections", "no gateway"],
)
def test_a_transfer_survives_dropped_connections(sites, first, second, links):
    with sites(links=links, a=first, b=second) as net, net.job(TRAFFIC, 24 << 10) as job:
        (proxy,) = net.proxies.values()
        proxy.hold_after(MIB)
        net.start()
        job.start_all()
        for _ in range(4):
            proxy.await_hold()
            proxy.cut()
            proxy.hold_after(3 * MIB + 12345)
        proxy.release()
        finish(job)


@pytest.mark.parametrize("victim", ["a", "b", "relay"])
def test_a_transfer_survives_a_gateways_restart(sites, victim):
    with sites(a="outbound", b="outbound", relay="proxied") as net:
        net.size = 2
        proxy = net.proxies["relay"]
        proxy.hold_after(4 * MIB)
        net.start()
        with net.job(TRAFFIC, 16 << 10) as job:
            job.start_all()
            proxy.await_hold()
            net.kill(victim)
            proxy.release()
            net.start(victim)
            assert finish(job)[0].text.startswith("by gateway: through a, relay, b\n")
        assert net.status(victim)["bytes_forwarded"] > MIB


def test_a_rank_that_computes_is_not_needed_for_its_bytes_to_arrive(sites):
    with sites(a="open", b="open") as net, net.job(TRAFFIC, 4096, 600_000) as job:
        net.start()
        job.start_all()
        await_done(job, 1)


def test_a_rank_that_has_left_loses_nothing(sites):
    with sites(a="open", b="proxied") as net, net.job(TRAFFIC, 8) as job:
        net.proxies["b"].hold_at = 0
        net.start()
        job.start(0, COPPICE_TIMEOUT=BRIEF)
        job.start(1)
        await_done(job, 0)
        job.ranks[1].send_signal(signal.SIGSTOP)
        assert job.outcome(0).code == 3, "it gave up waiting for the farewell"
        net.proxies["b"].release()
        job.ranks[1].send_signal(signal.SIGCONT)
        finish(job)


@pytest.mark.parametrize("victim", [1, 2])
def test_a_dead_rank_is_reported_without_a_timeout(sites, victim):
    with sites(a="open", b="outbound", c="bare") as net:
        net.start()
        with net.job(SCENARIO, "kill", victim, COPPICE_TIMEOUT="none") as job:
            job.start_all()
            for rank in {0, 1, 2} - {victim}:
                assert f"error 7 about {victim}" in job.outcome(rank).text


def test_the_cause_of_a_failure_reaches_other_sites(sites):
    with (
        sites(a="outbound", b="open", c="outbound") as net,
        net.job(SCENARIO, "disagree", 2) as job,
    ):
        net.start()
        job.start_all()
        assert all(job.outcome(rank).text.startswith("error 9") for rank in range(3))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_a_gateway_that_stays_away_is_named(sites, how):
    with (
        sites(a="open", b="proxied") as net,
        net.job(TRAFFIC, 16 << 10, COPPICE_TIMEOUT=BRIEF) as job,
    ):
        net.proxies["b"].hold_after(MIB)
        net.start()
        job.start_all()
        net.proxies["b"].await_hold()
        net.gateways["b"].send_signal(how)
        for rank in range(2):
            assert re.search(r'error 8 .*the gateway of "b" \(127', job.outcome(rank).text)


def test_a_gateway_that_never_starts_is_named(sites):
    with sites(a="open", b="open") as net, net.job(TRAFFIC, 1, COPPICE_TIMEOUT=BRIEF) as job:
        net.start("a")
        job.start_all()
        for rank in range(2):
            assert re.search(r'error 8 .*the gateway of "b" \(127', job.outcome(rank).text)


def test_a_stopped_rank_stalls_nobody(sites):
    with sites(2, a="open", b="proxied") as net, net.job(TRAFFIC, 48 << 10) as job:
        proxy = net.proxies["b"]
        proxy.hold_after(MIB)
        net.start()
        job.start_all()
        proxy.await_hold()
        wait_for(lambda: min(r["bytes_sent"] for r in net.status("a")["ranks"]) > 4096, "both")
        job.ranks[2].send_signal(signal.SIGSTOP)
        proxy.release()
        await_done(job, 3)
        job.ranks[2].send_signal(signal.SIGCONT)
        finish(job)


@pytest.mark.parametrize(
    ("first", "old", "new"),
    [
        ("open", 'name = "a"\n', 'name = "a"\nuplink_limit = "16 Mbit/s"\n'),
        ("open", 'to = "b"\n', 'to = "b"\nlimit = "16 Mbit/s"\n'),
        ("bare", 'to = "b"\n', 'to = "b"\nlimit = "16 Mbit/s"\n'),
    ],
    ids=["uplink", "link", "link from a site without a gateway"],
)
def test_a_limit_holds_for_ranks_that_do_not_know_of_it(sites, first, old, new):
    with sites(2, '[[link]]\nfrom = "a"\nto = "b"\n', a=first, b="open") as net:
        unlimited = net.network.read_text()
        net.network.write_text(unlimited.replace(old, new))
        net.start()
        net.network.write_text(unlimited)
        began = time.monotonic()
        run(net.job(TRAFFIC, 1024))
        assert 2 * MIB / (time.monotonic() - began) < 2e6 * 1.05


def test_strangers_are_few_and_short_lived(sites):
    with sites(a="open", b="open") as net:
        net.start()
        address = ("127.0.0.1", net.ports["b"])
        silent = [socket.create_connection(address) for _ in range(300)]
        for noise in b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01" + os.urandom(4000), b"\x16":
            silent.append(socket.create_connection(address))
            silent[-1].sendall(noise)
        run(net.job(TRAFFIC, 64))
        assert net.status("b")["unauthenticated"] <= 128
        wait_for(lambda: net.status("b")["refused"] >= len(silent), "strangers to be dropped")
        # The flood may have pushed out the other gateway's call too, which counts as refused.
        wait_for(lambda: net.status("b")["unauthenticated"] == 0, "the last stranger")
        assert len(net.log("b").splitlines()) < 40
        for stranger in silent:
            stranger.close()


def test_it_reports_as_json_and_stops_on_sigterm(sites):
    name = 'a "job"\n\udcff'
    with sites(a="open", b="outbound") as net:
        net.start()
        net.gateways["a"].send_signal(signal.SIGHUP)  # which it survives
        run(net.job(TRAFFIC, 1024, COPPICE_JOB=name))
        wait_for(lambda: net.status("a")["chains"] == 0, "the chains to close")
        net.gateways["a"].terminate()
        assert net.gateways["a"].wait(timeout=60) == 0
        report = net.status("a")
        (peer,) = report["peers"]
        (rank,) = report["ranks"]
        assert (peer["place"], peer["connected"]) == ("b", True)
        assert MIB < peer["bytes_sent"] == rank["bytes_sent"] < 1.01 * MIB
        assert peer["connections"] == 0 and 0 <= peer["loss"] < 1 and peer["round_trip_seconds"] > 0
        assert report["bytes_forwarded"] == peer["bytes_sent"] + peer["bytes_received"]
        assert (rank["job"], rank["rank"], rank["state"]) == ('a "job"\n\ufffd', 0, "closed")
        assert all(re.match(r"\d{4}-.*Z \w", line) for line in net.log("a").splitlines())


@pytest.mark.parametrize(
    ("arguments", "key", "code", "complaint"),
    [
        (["--place", "a"], "none", 1, "needs a key"),
        (["--place", "a"], "hunter2", 1, "too short to be a secret"),
        (["--place", "b"], KEY, 1, 'no gateway at "b"; these sites have gateways: "a"'),
        (["--place", "x"], KEY, 1, 'no place "x"'),
        (["--place", "a", "--listen", "host:0"], KEY, 1, "must be like"),
        (["--place", "a", "--status", "/nowhere/status"], KEY, 1, "cannot write /nowhere/status"),
        ([], KEY, 2, "--place is required"),
    ],
)
def test_the_command_says_why_it_cannot_start(sites, build_dir, arguments, key, code, complaint):
    command = build_dir / "transports/gateway/coppice-gateway"
    with sites(a="open", b="bare") as net:
        result = subprocess.run(
            [command, "--network", net.network, *arguments],
            env={**clean_environment(), "COPPICE_KEY": key},
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert (result.returncode, complaint in result.stderr) == (code, True), result.stderr


def test_a_job_can_start_without_a_site(sites):
    with sites(a="open", b="outbound", c="outbound") as net:
        net.start("a", "c")
        with net.job(SCENARIO, "stay", COPPICE_START_AFTER=BRIEF) as job:
            job.start(2)
            wait_for(lambda: net.status("c")["ranks"], "rank 2")
            job.start(0)
            assert [outcome.number("sum") for outcome in finish(job)] == [2, 2]


def test_threads_and_groups_share_the_pipes(sites):
    with sites(a="open", b="outbound") as net:
        net.start()
        run(net.job("programs/threads"))


def test_a_rank_that_cannot_read_the_network_says_so(sites):
    with sites(a="open", b="open") as net, net.job(TRAFFIC, 1, COPPICE_JOB="j") as job:
        job.start(1, COPPICE_NETWORK="missing.toml", MASTER_ADDR="")
        assert 'at this rank: cannot read "missing.toml"' in job.outcome(1).text


def test_gateways_can_be_turned_off(sites):
    with sites(a="open", b="open") as net:
        first, _ = run(net.job(TRAFFIC, 1, COPPICE_GATEWAYS="off", MASTER_ADDR="127.0.0.1"))
        assert first.text.startswith("by tcp")


def test_a_job_without_a_key_goes_directly_and_says_so(sites):
    with sites(a="open", b="open") as net:
        first, _ = run(net.job(TRAFFIC, 1, COPPICE_KEY="none", MASTER_ADDR="127.0.0.1"))
        assert "gateways are not used" in first.text
        assert "by tcp" in first.text

"""coppice-cp across cuts and through gateways."""

import pytest
from copies import (
    COMPLETE,
    NOTE_VERSION,
    Copy,
    await_version,
    make_version,
    picture,
    wait_for,
)
from gateway_sites import KEY, Sites
from hosts import Hosts, obstacle, outcome_of

pytestmark = pytest.mark.usefixtures("copying")


@pytest.mark.parametrize(
    "timeouts", [["2s", "2s"], ["200s", "2s"]], ids=["both notice", "one notices"]
)
def test_a_standing_receiver_that_was_cut_off_catches_up_by_itself(timeouts, tmp_path):
    if why := obstacle():
        pytest.skip(why)
    size = len(timeouts)
    tops = [f"copy{host}" for host in range(size)]
    env = {"MASTER_ADDR": ",".join(f"node{host}" for host in range(size)), "MASTER_PORT": "29500"}
    env |= {"COPPICE_KEY": KEY, "COPPICE_TRANSPORT": "tcp", "WORLD_SIZE": str(size)}
    with Hosts(size, tmp_path) as hosts:

        def publish(version):
            """On a busy machine, such short timeouts may cost a try."""
            make_version(version)
            words = [Copy.program, "--publish", "src"]
            wait_for(lambda: outcome_of(hosts.start(1, *words, **env)).code == COMPLETE)

        hosts.wire_plainly()
        for host, timeout in enumerate(timeouts):
            words = [Copy.program, "--stay", "--start-after=120", NOTE_VERSION, "-", tops[host]]
            hosts.start(host, *words, RANK=str(host), COPPICE_TIMEOUT=timeout, **env)
        publish("1")
        await_version("1", *tops)
        hosts.shell(size, "ip link set eth0-0 nomaster")
        publish("2")
        hosts.shell(size, "ip link set eth0-0 master eth0")
        await_version("2", *tops)
    assert picture(tops[0]) == picture("src")


def through(sites, job):
    job.env |= {"COPPICE_KEY": KEY, "COPPICE_NETWORK": str(sites.network)}
    job.env["MASTER_ADDR"] = "127.9.9.9"  # only a name
    sites.start()
    return job


def test_a_copy_goes_through_gateways(build_dir, tmp_path):
    make_version("1")
    tops = ["one", "two", "two", "three", "four"]
    sites = Sites(build_dir, tmp_path, 2, a="open", b="proxied", c="outbound")
    with sites, through(sites, Copy("src", *tops, options=["--atomic", "--delete"])) as job:
        for rank in range(job.size):
            job.launch(rank)
        job.finish().assert_complete()
        assert sites.proxies["b"].passed > job.summary["bytes"]
    assert all(picture(top) == picture("src") for top in tops)


def test_a_standing_job_takes_versions_and_receivers_through_gateways(build_dir, tmp_path):
    sites = Sites(build_dir, tmp_path, a="open", b="outbound")
    with sites, through(sites, Copy("-", "two", options=["--stay", NOTE_VERSION])) as job:
        job.destinations[0] = "one"
        job.launch(0)
        job.launch(1)
        make_version("1")
        job.command = [str(job.program), "--publish", "src"]
        job.start(2, COPPICE_PLACE="b")
        assert job.outcome(2).code == COMPLETE
        job.command = [*job.words, "-", "three"]
        job.start(2, COPPICE_PLACE="a", COPPICE_JOIN="on")
        await_version("1", "one", "two", "three")
    assert all(picture(top) == picture("src") for top in ("one", "two", "three"))

"""A gateway as a service: teams, reloading, keys that rotate, metrics and the systemd unit."""

import contextlib
import http.client
import os
import re
import shutil
import socket
import subprocess
import time
from functools import partial

import pytest
from gateway_sites import KEY, Sites, reserve_port, wait_for, write_key
from jobs import clean_environment

TRAFFIC = "gateway/traffic"
COMMAND = "transports/gateway/coppice-gateway"
MIB = 1 << 20
NEW = "a newer key for the tests"
OTHER = "the key of another team"
UNCHANGED = "warning: not reloaded, so the old network and keys stay in force: "


@pytest.fixture
def sites(build_dir, tmp_path):
    return partial(Sites, build_dir, tmp_path)


def finish(job):
    outcomes = [job.outcome(rank) for rank in list(job.ranks)]
    assert [outcome.code for outcome in outcomes] == [0] * job.size, outcomes


def run(net, key):
    with net.job(TRAFFIC, 64, COPPICE_KEY=key) as job:
        job.start_all()
        finish(job)


def refusal(net, key):
    with net.job(TRAFFIC, 64, COPPICE_KEY=key) as job:
        job.start(0)
        return job.outcome(0).text


@contextlib.contextmanager
def transfer_under_way(net, proxy, **env):
    """It stands still inside the block, and must then end well."""
    with net.job(TRAFFIC, 8 << 10, **env) as job:
        proxy.hold_after(MIB)
        job.start_all()
        proxy.await_hold()
        yield
        proxy.release()
        finish(job)


def connected(net, name):
    return {
        (peer["team"], peer["place"]) for peer in net.status(name)["peers"] if peer["connected"]
    }


def test_teams_run_jobs_of_one_name_at_once(sites):
    with sites(a="outbound", b="outbound", relay="open") as net:
        net.size = 2
        net.give_keys("a", ours=[KEY], theirs=[OTHER], only_here=[NEW])
        net.give_keys("b", ours=[KEY], theirs=[OTHER])
        net.give_keys("relay", second=[KEY], first=[OTHER])
        net.start()
        with (
            net.job(TRAFFIC, 64, COPPICE_JOB="j") as ours,
            net.job(TRAFFIC, 1024, COPPICE_JOB="j", COPPICE_KEY=OTHER) as theirs,
        ):
            # In one team, these two would make a job, and the next two would arrive twice.
            ours.start(0)
            theirs.start(1)
            wait_for(lambda: net.status("a")["ranks"] and net.status("b")["ranks"], "both")
            theirs.start(0)
            ours.start(1)
            finish(ours)
            finish(theirs)
        forwarded = {team["team"]: team["bytes_forwarded"] for team in net.status("relay")["teams"]}
        assert 64 << 10 < forwarded["second"] < MIB < forwarded["first"]
        wait_for(lambda: re.search('"only_here": .* has another key', net.log("a")), "a complaint")
        assert ("only_here", "relay") not in connected(net, "a")


@pytest.mark.parametrize(
    ("first", "second"), [("outbound", "proxied"), ("proxied", "outbound"), ("bare", "proxied")]
)
def test_a_job_outlasts_the_rotation_of_its_key(sites, first, second):
    with sites(a=first, b=second) as net:
        (proxy,) = net.proxies.values()
        for name in net.ports:
            net.give_keys(name, ours=[KEY])
        net.start()
        with transfer_under_way(net, proxy):
            for keys in [NEW, KEY], [NEW]:
                for name in net.ports:
                    net.give_keys(name, ours=keys)
                    assert net.reload(name).startswith(f"reloaded the network and {len(keys)} key")
            assert "no longer takes this key" in refusal(net, KEY)
            proxy.cut()  # so that the job must dial again
        run(net, NEW)
        for name in net.ports:
            wait_for(lambda n=name: net.status(n)["teams"][0]["removed_keys"] == 0, "its end")
        assert "has another key" in refusal(net, KEY)


def test_no_two_handshakes_name_a_key_alike(sites):
    with sites(a="open", b="proxied") as net:
        net.start()
        run(net, KEY)
        # TLS's extension pre_shared_key, with one identity of any length.
        sent = bytes(net.proxies["b"].capture)
        found = re.finditer(rb"\0\x29\0.\0.\0(.)(?=(.{1,64}?)\0{5}\x21\x20)", sent, re.DOTALL)
        names = [match[2] for match in found]
        assert len(set(names)) == len(names) > 1


def test_gateways_find_the_key_that_they_share(sites):
    with sites(a="open", b="open") as net:
        net.give_keys("a", ours=[NEW, OTHER, KEY])
        net.give_keys("b", ours=["a key that only b has", KEY])
        net.start()
        run(net, KEY)


def test_a_team_that_is_removed_is_cut_off_and_no_other(sites):
    with sites(a="open", b="proxied") as net:
        for name in "ab":
            net.give_keys(name, ours=[KEY], theirs=[OTHER])
        net.start()
        with transfer_under_way(net, net.proxies["b"]):
            wait_for(lambda: ("theirs", "a") in connected(net, "b"), "the other team")
            net.give_keys("a", ours=[KEY], theirs=[])
            assert net.reload("a") == 'reloaded the network and 1 key of team "ours"'
            wait_for(lambda: ("theirs", "a") not in connected(net, "b"), "the other team's end")
            assert "has another key" in refusal(net, OTHER)


@pytest.mark.parametrize("source", ["COPPICE_KEY_FILE", "HOME"])
def test_one_key_file_is_read_again(sites, tmp_path, source):
    path = tmp_path / ".coppice.key"
    write_key(path, KEY)
    with sites(a="open", b="proxied") as net:
        net.start(COPPICE_KEY="", **{source: str(tmp_path if source == "HOME" else path)})
        with transfer_under_way(net, net.proxies["b"]):
            path.unlink()
            assert net.reload("a").startswith(f"{UNCHANGED}the key file {path}: No such file")
            write_key(path, f"\ufeff{NEW}\r")
            assert all(net.reload(name).startswith("reloaded") for name in "ab")
        run(net, NEW)


def test_sites_come_and_go_while_a_job_runs(sites):
    with sites(a="open", b="proxied", c="open") as net:
        head, a, b, c = net.network.read_text().split("[[place]]")
        net.network.write_text("[[place]]".join([head, a, b]))
        net.size = 2
        net.start("a", "b")
        with transfer_under_way(net, net.proxies["b"]):
            limited = a + 'uplink_limit = "400 Mbit/s"\n'
            net.network.write_text("[[place]]".join([head, c, b, limited]))
            net.start("c")
            assert all(net.reload(name).startswith("reloaded") for name in "ab")
            wait_for(lambda: len(connected(net, "c")) == 2, "the new site")
            net.network.write_text("[[place]]".join([head, b, limited]))
            assert net.reload("a").startswith("reloaded")
            assert [peer["place"] for peer in net.status("a")["peers"]] == ["b"]
            assert net.status("a")["chains"] > 0
        run(net, KEY)
        assert net.status("a")["peers"][0]["bytes_sent"] > 8 * MIB


def test_a_bad_file_or_key_changes_nothing(sites, tmp_path):
    with sites(a="open", b="open") as net:
        net.give_keys("a", ours=[KEY])
        net.start()
        good = net.network.read_text()
        keys = tmp_path / "a.keys"
        file = keys / "ours/0.key"
        moved = good.replace(f":{net.ports['a']}", ":1")
        for spoil, complaint in [
            (lambda: net.network.write_text(good + "[[pla"), "sites.toml: line"),
            (lambda: net.network.write_text(good.replace('"a"', '"z"')), 'no place "a"'),
            (lambda: net.network.write_text(moved), "must be restarted"),
            (net.network.unlink, "cannot read"),
            (lambda: write_key(file, "hunter2"), "0.key is too short"),
            (lambda: file.chmod(0o644), "any user can read it"),
            (lambda: file.parent.chmod(0o777), "any user can put a key in it"),
            (lambda: file.rename(f"{file}.old"), "has no file like TEAM/NAME.key"),
            (lambda: write_key(keys / "stray.key", OTHER), "in a folder with its team's name"),
            (lambda: os.mkfifo(keys / "ours/pipe.key"), "pipe.key is no plain file"),
            (lambda: net.give_keys("a", x=[NEW], y=[NEW]), '"x" and "y" have the same key'),
        ]:
            net.network.write_text(good)
            net.give_keys("a", ours=[NEW])
            spoil()
            line = net.reload("a")
            assert line.startswith(UNCHANGED) and complaint in line
        run(net, KEY)
        assert net.status("a")["reloads"] == 0
        assert not any(secret in net.log("a") for secret in (KEY, NEW, OTHER, "hunter2"))


@pytest.fixture
def monitored(sites):
    with sites(a="open", b="outbound") as net, reserve_port() as holder:
        port = holder.getsockname()[1]
        net.give_keys("a", **{'the "best"\\\nteam': [KEY]})
        net.options["a"] += ["--metrics", str(port)]
        net.start()
        yield net, port


def fetch(port, path, method="GET"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request(method, path)
        response = client.getresponse()
        return response.status, response.read().decode()


def test_metrics_have_the_figures_of_the_report(monitored):
    net, port = monitored
    assert f"serves http://127.0.0.1:{port}/metrics" in net.log("a")
    assert "http" not in net.log("b")
    with net.job(TRAFFIC, 64, COPPICE_JOB="a private name") as job:
        job.start_all()
        finish(job)
    wait_for(lambda: net.status("a")["chains"] == 0, "the chains to close")
    wait_for(lambda: net.status("a")["ranks"][0]["state"] == "closed", "the rank to close")
    report = net.status("a")
    code, text = fetch(port, "/metrics?x=1")
    assert code == 200 and "private" not in text
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    samples = {name.removeprefix("coppice_gateway_"): float(value) for name, value in lines}
    team = r'place="a",team="the \"best\"\\\nteam"'
    assert samples[f"forwarded_bytes_total{{{team}}}"] == report["bytes_forwarded"] > 64 << 10
    assert samples[f'peer_sent_bytes_total{{{team},peer="b"}}'] == report["peers"][0]["bytes_sent"]
    assert samples[f'ranks{{{team},state="closed"}}'] == 1
    assert "# TYPE coppice_gateway_refused_total counter\n" in text


def test_http_callers_are_bounded_and_stall_nothing(monitored):
    net, port = monitored
    assert fetch(port, "/healthz", "HEAD") == (200, "")
    assert fetch(port, "/status")[0] == 404
    assert fetch(port, "/metrics", "POST")[0] == 405
    with contextlib.ExitStack() as stack:

        def say(words):
            caller = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            caller.sendall(words)
            return caller

        assert say(b"\x16\x03\x01 hello\r\n\r\n").recv(12) == b"HTTP/1.1 400"
        assert say(b"GET / HTTP/1.1\r\nX: ".ljust(8192, b"x")).recv(12) == b"HTTP/1.1 431"
        began = time.monotonic()
        halting = say(b"GET /healthz HTTP/1.1\r\nHo")
        assert fetch(port, "/healthz") == (200, "ok\n")
        halting.sendall(b"st: x\r\n\r\n")
        assert halting.recv(12) == b"HTTP/1.1 200" or time.monotonic() - began >= 5
        silent = [say(b"") for _ in range(64)]
        run(net, KEY)
        assert fetch(port, "/healthz") == (200, "ok\n")
        assert silent[0].recv(1) == b""


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--metrics", "127.0.0.1"], 'must be like "9400"'),
        (["--metrics", "70000"], 'must be like "9400"'),
        (["--keys", "missing"], "the key folder missing: No such file"),
    ],
)
def test_a_bad_option_is_named(sites, build_dir, tmp_path, arguments, complaint):
    with sites(a="open", b="bare") as net:
        result = subprocess.run(
            [build_dir / COMMAND, "--network", net.network, "--place", "a", *arguments],
            env={**clean_environment(), "COPPICE_KEY": KEY},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


def test_systemd_takes_the_unit(build_dir, tmp_path):
    if not (shutil.which("systemd-analyze") and shutil.which("kill")):
        pytest.skip("systemd-analyze or kill is not installed")
    text = (build_dir / f"{COMMAND}@.service").read_text()
    unit = tmp_path / "coppice-gateway@lab.service"
    unit.write_text(re.sub('(?<=ExecStart=)"[^"]*"', f'"{build_dir / COMMAND}"', text))
    result = subprocess.run(
        ["systemd-analyze", "verify", unit], capture_output=True, text=True, timeout=60, check=False
    )
    assert result.returncode == 0 and "coppice-gateway@" not in result.stderr, result.stderr

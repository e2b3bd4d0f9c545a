"""Links between emulated hosts: what they measure, and how they get round a cut."""

import re
import subprocess

from test_between_sites import Run, bed_for, either, layout, pytestmark  # noqa: F401

BOTH_WAYS = """table ip cut {{
  chain in {{ type filter hook input priority -10; ip saddr {0} drop; }}
  chain out {{ type filter hook output priority -10; ip daddr {0} drop; }}
}}"""


def triangle(folder, gateways=False, link='latency = "3 ms", bandwidth = "100 Mbit/s"'):
    text = ""
    for rank, (site, other) in enumerate(("ab", "bc", "ca")):
        text += f'[[place]]\nname = "{site}"\nranks = "{rank}"\n'
        text += f'gateway = "{site}.example"\n' if gateways else ""
        text += f'[[link]]\nfrom = "{site}"\nto = "{other}"\n{link.replace(", ", chr(10))}\n'
    (folder / "triangle.toml").write_text(text)
    return layout.load(folder / "triangle.toml")


def steady(build_dir, *words):
    return ["env", "COPPICE_TIMEOUT=20s", str(build_dir / "tests/secure/steady"), *map(str, words)]


@either
def test_a_dark_link_is_routed_around_and_used_again(build_dir, tmp_path, gateways):
    network = triangle(tmp_path, gateways)
    doors = {host.site: host for host in network.hosts if host.outside}
    with bed_for(network) as bed:
        stop = bed.folder / "stop"
        run = Run(bed, bed.on_every_rank(steady(build_dir, "exchange", 200_000, stop)))
        run.await_lines("ready", 3)
        cut = bed.on(doors["b"], ["nft", BOTH_WAYS.format(doors["c"].outside)])
        subprocess.check_call(cut)
        run.await_lines("log: .* rank [12] is dark, and goes by way of rank 0", 2)
        subprocess.check_call(bed.on(doors["b"], ["nft", "delete table ip cut"]))
        run.await_lines("log: .* is direct again", 2)
        subprocess.check_call(cut)
        run.await_lines("log: .* rank [12] is dark", 4)
        stop.touch()  # so the relay closes while it is needed
        text = run.text()
    assert text.count("rounds") == 3
    assert re.search("link 1 to 2: .* detour 0", text) and re.search("link 0 to 1: .* -1", text)
    # Through gateways too, no round trip is shorter than the wire's.
    assert float(re.findall(r"link 0 to 1: .*, (\S+) ms", text)[0]) >= 6


def test_a_small_send_buffer_is_named_once(build_dir, tmp_path):
    network = triangle(tmp_path, link='latency = "25 ms", bandwidth = "1 Gbit/s"')
    with bed_for(network) as bed:
        shrink = "echo 4096 16384 32768 >/proc/sys/net/ipv4/tcp_wmem"
        subprocess.check_call(bed.on(network.hosts[1], ["sh", "-c", shrink]))
        stop = bed.folder / "stop"
        run = Run(bed, bed.on_every_rank(steady(build_dir, "exchange", 4_000_000, stop)))
        run.await_lines("log: .* limited", 1)
        stop.touch()
        (line,) = re.findall("log: .* limited.*", run.text())
    assert re.search("from rank 1 .*net.ipv4.tcp_wmem.* 32768 ", line)

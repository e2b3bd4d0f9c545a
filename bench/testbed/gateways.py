"""The hosts that stand between a site and the others: their firewall, and what they run."""

import os
import subprocess
from pathlib import Path

from layout import Gateway, Host, Layout

PROGRAM = "transports/gateway/coppice-gateway"

# The host has only its inside address. Other sites know it by the outside one.
RULES = """
table ip site {{
  set members {{ type ipv4_addr; elements = {{ {members} }}; }}
  chain arriving {{
    type nat hook prerouting priority dstnat;
    ip saddr @members tcp dport {gateway.inside_port} dnat to {inside}:{gateway.listen_port}
    {forward_port}
  }}
  chain leaving {{
    type nat hook postrouting priority srcnat;
    oif != lo ip daddr != @members snat to {gateway.outside}
  }}
  chain input {{
    type filter hook input priority filter; policy drop;
    ip saddr @members accept
    iif lo accept
    ct state established,related accept
    {open_port}
  }}
  chain forward {{ type filter hook forward priority filter; policy drop; }}
}}
"""


def firewall(layout: Layout, host: Host, gateway: Gateway) -> str:
    """The nftables rules of a gateway's host."""
    port = gateway.outside_port
    target = f"{host.address}:{gateway.listen_port}"
    return RULES.format(
        members=", ".join(other.address for other in layout.hosts if other.site == host.site),
        gateway=gateway,
        inside=host.address,
        forward_port=f"ip daddr {gateway.outside} tcp dport {port} dnat to {target}"
        if port
        else "",
        open_port=f"meta l4proto tcp ct original proto-dst {port} accept" if port else "",
    )


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    """In user and kernel mode together, for a process that has not been waited for."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

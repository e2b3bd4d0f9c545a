#!/usr/bin/env python3
"""A BitTorrent swarm of aria2c on the testbed. Run as a program, this is its tracker."""

import hashlib
import os
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qs, urlsplit

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "testbed"))

from testbed import Testbed

PORT = 6969
PIECE = 256 << 10
# It meets only those whom the tracker names, and seeds until the run ends.
ARIA2 = [
    *("aria2c", "--no-conf", "--quiet", "--enable-dht=false", "--enable-dht6=false"),
    *("--bt-enable-lpd=false", "--enable-peer-exchange=false", "--disable-ipv6=true"),
    *("--seed-ratio=0.0", "--file-allocation=none", "--bt-tracker-interval=1"),
    "--bt-request-peer-speed-limit=1000M",
]


def bencoded(value: object) -> bytes:
    if isinstance(value, dict):
        pairs = (bencoded(key) + bencoded(value[key]) for key in sorted(value))
        return b"d" + b"".join(pairs) + b"e"
    if isinstance(value, int):
        return b"i%de" % value
    text = value if isinstance(value, bytes) else str(value).encode()
    return b"%d:%s" % (len(text), text)


class Tracker(BaseHTTPRequestHandler):
    peers: frozenset[bytes] = frozenset()

    def do_GET(self) -> None:
        port = int(parse_qs(urlsplit(self.path).query)["port"][0])
        caller = socket.inet_aton(self.client_address[0]) + struct.pack(">H", port)
        Tracker.peers |= {caller}
        body = bencoded({"interval": 1, "peers": b"".join(Tracker.peers - {caller})})
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def with_aria2(bed: Testbed, source: Path, copies: Sequence[Path]) -> list[list[str]]:
    """Each command ends once its host has the source's one file, and leaves it seeding."""
    root, *others = bed.layout.rank_hosts
    (file,) = source.iterdir()
    with file.open("rb") as data:
        pieces = b"".join(hashlib.sha1(p).digest() for p in iter(lambda: data.read(PIECE), b""))
    info = {"name": file.name, "length": file.stat().st_size, "piece length": PIECE}
    torrent = bed.folder / "copy.torrent"
    announce = f"http://{root.address}:{PORT}/announce"
    torrent.write_bytes(bencoded({"announce": announce, "info": {**info, "pieces": pieces}}))
    subprocess.run(bed.on(root, [sys.executable, __file__, root.address]), check=True)
    seed = [*ARIA2, "--daemon", "--bt-seed-unverified", f"--dir={source}", str(torrent)]
    subprocess.run(bed.on(root, seed), stdin=subprocess.DEVNULL, check=True)
    hook = Path(bed.write("complete", '#!/bin/sh\necho >"$DONE"\n'))
    hook.chmod(0o700)
    waits = 'mkfifo "$DONE"; "$@" & read -r _ <"$DONE"'
    return [
        bed.on(
            host,
            [
                *("env", f"DONE={bed.folder / host.name}.done", "sh", "-c", waits, "sh", *ARIA2),
                *("--disk-cache=0", f"--on-bt-download-complete={hook}", f"--dir={copy}"),
                str(torrent),
            ],
        )
        for host, copy in zip(others, copies, strict=True)
    ]


if __name__ == "__main__":
    server = ThreadingTCPServer((sys.argv[1], PORT), Tracker)
    if os.fork() == 0:  # the caller goes on once the port is open
        server.serve_forever()

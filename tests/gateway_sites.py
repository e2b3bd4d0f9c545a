"""Sites with gateways on loopback, and a proxy that stands for the network between them."""

import contextlib
import json
import re
import shutil
import signal
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jobs import Job, clean_environment

KEY = "the key of the gateways' tests"


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.01)


def reserve_port() -> socket.socket:
    """Bound but not listening, it keeps a port for whoever is told of it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def write_key(path: Path, key: str) -> None:
    path.touch(0o600)
    path.write_text(key + "\n", encoding="utf-8")


class Proxy:
    """Passes connections on to a port. It holds all bulk once `hold_at` bytes have passed."""

    def __init__(self, target: int) -> None:
        self.passed = 0
        self.hold_at = float("inf")
        self.capture = bytearray()
        self._target = target
        self._sockets: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def hold_after(self, more: int) -> None:
        self.hold_at = self.passed + more

    def await_hold(self) -> None:
        wait_for(lambda: self.passed >= self.hold_at, "bytes to pass the proxy")

    def release(self) -> None:
        self.hold_at = float("inf")

    def cut(self) -> None:
        """Drops every connection, with whatever it holds."""
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.release()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.socket()
                if far.connect_ex(("127.0.0.1", self._target)) != 0:
                    near.close()
                    far.close()
                    continue
                self._sockets += [near, far]
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                while len(data) > 4096 and self.passed >= self.hold_at and sink.fileno() >= 0:
                    time.sleep(0.01)
                self.passed += len(data)
                if len(self.capture) < 1 << 20:
                    self.capture += data
                sink.sendall(data)  # last, since the job may end at once
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


class Sites:
    """A context manager that leaves no gateway running.

    Each site is "open" (its gateway can be dialled), "proxied" (by way of a proxy), "outbound"
    (it only dials out) or "bare" (it has none).
    """

    def __init__(
        self, build: Path, folder: Path, ranks_each: int = 1, links: str = "", **kinds: str
    ) -> None:
        self.build = build
        self.folder = folder
        self.size = ranks_each * len(kinds)
        self.network = folder / "sites.toml"
        self.gateways: dict[str, subprocess.Popen[bytes]] = {}
        self.options: dict[str, list[str | Path]] = {name: [] for name in kinds}
        self._holders = {name: reserve_port() for name, kind in kinds.items() if kind != "bare"}
        self.ports: dict[str, int] = {n: s.getsockname()[1] for n, s in self._holders.items()}
        self.proxies = {n: Proxy(self.ports[n]) for n, kind in kinds.items() if kind == "proxied"}
        text = "version = 1\n"
        for index, (name, kind) in enumerate(kinds.items()):
            first = index * ranks_each
            text += f'[[place]]\nname = "{name}"\nranks = "{first}-{first + ranks_each - 1}"\n'
            own = f'"127.0.0.1:{self.ports.get(name)}"'
            if kind == "open":
                text += f"gateway = {own}\n"
            elif kind == "outbound":
                text += f"gateway = {{ inside = {own} }}\n"
            elif kind == "proxied":
                outside = f'"127.0.0.1:{self.proxies[name].port}"'
                text += f"gateway = {{ address = {outside}, inside = {own} }}\n"
        self.network.write_text(text + links)

    def __enter__(self) -> "Sites":
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.gateways):
            self.kill(name)
            print(f"gateway {name}:\n{self.log(name)}")
        for proxy in self.proxies.values():
            proxy.close()
        for holder in self._holders.values():
            holder.close()

    def start(self, *names: str, **env: str) -> None:
        for name in names or self.ports:
            command = self.build / "transports/gateway/coppice-gateway"
            report = self._report(name)
            report.unlink(missing_ok=True)
            options: list[str | Path] = ["--status", report, *self.options[name]]
            with (self.folder / f"{name}.log").open("a") as log:
                self.gateways[name] = subprocess.Popen(
                    [command, "--network", self.network, "--place", name, *options],
                    env={**clean_environment(), "COPPICE_KEY": KEY, **env},
                    stderr=log,
                )
        for name in names or self.ports:
            wait_for(self._report(name).exists, f"the gateway of {name}")

    def give_keys(self, name: str, **teams: list[str]) -> None:
        """Replaces the gateway's folder of keys."""
        folder = self.folder / f"{name}.keys"
        if folder.exists():
            shutil.rmtree(folder)
        else:
            self.options[name] += ["--keys", folder]
        folder.mkdir(0o700)
        for team, keys in teams.items():
            (folder / team).mkdir(0o700)
            for index, key in enumerate(keys):
                write_key(folder / team / f"{index}.key", key)

    def reload(self, name: str) -> str:
        """Returns the line that says how it went."""

        def outcomes() -> list[str]:
            return re.findall(r"Z ((?:warning: not )?reloaded.*)\n", self.log(name))

        before = len(outcomes())
        self.gateways[name].send_signal(signal.SIGHUP)
        wait_for(lambda: len(outcomes()) > before, f"{name} to reload")
        return outcomes()[-1]

    def kill(self, name: str) -> None:
        self.gateways[name].kill()
        self.gateways[name].wait()

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def status(self, name: str) -> dict[str, Any]:
        if self.gateways[name].poll() is None:
            self._report(name).unlink()
            self.gateways[name].send_signal(signal.SIGUSR1)
            wait_for(self._report(name).exists, f"a report from {name}")
        return dict(json.loads(self._report(name).read_text()))

    def job(self, program: str, *arguments: object, **env: str) -> Job:
        """Its MASTER_ADDR is only a name: nothing listens there."""
        ours = {
            "COPPICE_KEY": KEY,
            "COPPICE_NETWORK": str(self.network),
            "MASTER_ADDR": "127.9.9.9",
        }
        return Job(self.size, self.build / "tests" / program, *arguments, **{**ours, **env})

    def _report(self, name: str) -> Path:
        return self.folder / f"{name}.json"

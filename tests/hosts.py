"""Several hosts on one machine: namespaces with their own names, joined by switches."""

import contextlib
import functools
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from jobs import Outcome, clean_environment


@functools.cache
def obstacle() -> str | None:
    """Why there can be no hosts here, if so."""
    if os.geteuid() != 0:
        return "namespaces need root"
    probe = "ip link add type bridge && ip link add type veth && mount --bind /etc/hosts{,}"
    command = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "bash", "-c", probe]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"no namespaces with bridges: {done.stderr.strip()}" if done.returncode else None


def sshd() -> str | None:
    return shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


class Hosts:
    """A context manager. Hosts node0, node1 and so on have only loopback until they are wired."""

    def __init__(self, count: int, folder: Path) -> None:
        self.count = count
        self.folder = folder
        self._undo = contextlib.ExitStack()
        self._pids: list[int] = []

    def __enter__(self) -> "Hosts":
        with self._undo:
            for host in range(self.count + 1):  # the last holds the switches
                names = self.folder / f"hosts{host}"
                names.write_text("127.0.0.1 localhost\n")
                script = (
                    f"hostname node{host}; ip link set lo up; "
                    f"mount --bind {shlex.quote(str(names))} /etc/hosts; echo up; read _"
                )
                holder = self._popen(["unshare", "--net", "--uts", "--mount", "sh", "-ec", script])
                assert holder.stdout
                assert holder.stdout.readline() == "up\n"
                self._pids.append(holder.pid)
            self._undo = self._undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _popen(self, command: list[str], **env: str) -> "subprocess.Popen[str]":
        process = subprocess.Popen(
            command,
            env={**clean_environment(), **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._undo.enter_context(process)
        self._undo.callback(process.kill)
        return process

    def prefix(self, host: int) -> list[str]:
        return ["nsenter", "-t", str(self._pids[host]), "-n", "-u", "-m", f"--wdns={self.folder}"]

    def processes(self, host: int) -> dict[int, list[str]]:
        """The command lines of all that has been started on a host."""
        network = os.readlink(f"/proc/{self._pids[host]}/ns/net")
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(folder / "ns/net") == network:
                    found[int(folder.name)] = (folder / "cmdline").read_text().split("\0")
        del found[self._pids[host]]
        return found

    def start(self, host: int, *command: object, **env: str) -> "subprocess.Popen[str]":
        return self._popen([*self.prefix(host), *map(str, command)], **env)

    def start_family(self, host: int, *command: object, **env: str) -> "subprocess.Popen[str]":
        """For a program whose descendants would outlive it."""
        wrapper = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        return self.start(host, *wrapper, *command, **env)

    def shell(self, host: int, script: str) -> None:
        done = outcome_of(self.start(host, "sh", "-ec", script))
        assert done.code == 0, done.text

    def wire(self, device: str, addresses: dict[int, str]) -> None:
        """Gives these hosts a device on a new switch, with addresses separated by spaces."""
        script = [f"ip link add name {device} up type bridge"]
        for host in addresses:
            script.append(
                f"ip link add name {device}-{host} master {device} up type veth"
                f" peer name {device} netns {self._pids[host]}"
            )
        self.shell(self.count, "\n".join(script))
        for host, own in addresses.items():
            script = [
                f"ip address add {one} dev {device} {'nodad' if ':' in one else ''}"
                for one in own.split()
            ]
            script.append(f"ip link set {device} up")
            script.append(f"until ip link show {device} | grep -q 'state UP'; do sleep 0.01; done")
            self.shell(host, "\n".join(script))

    @contextlib.contextmanager
    def cut(self, host: int) -> Iterator[None]:
        """Takes a host off the plain switch, and tells nobody."""
        self.shell(self.count, f"ip link set eth0-{host} nomaster")
        yield
        self.shell(self.count, f"ip link set eth0-{host} master eth0")

    def name(self, host: int, lines: str) -> None:
        """Adds to a host's /etc/hosts."""
        with (self.folder / f"hosts{host}").open("a") as names:
            names.write(lines + "\n")

    def wire_plainly(self) -> None:
        """One switch, and names as Debian sets them up: a host's own stands for 127.0.1.1."""
        everyone = range(self.count)
        self.wire("eth0", {host: f"10.0.0.{host + 1}/24" for host in everyone})
        for host in everyone:
            for other in everyone:
                address = "127.0.1.1" if other == host else f"10.0.0.{other + 1}"
                self.name(host, f"{address} node{other}")

    def remote_shell(self) -> Path:
        """A stand-in for rsh."""
        cases = "".join(
            f'node{host}) exec {shlex.join(self.prefix(host))} sh -c "$*";;\n'
            for host in range(self.count)
        )
        path = self.folder / "enter"
        path.write_text(f"#!/bin/sh\nhost=$1\nshift\ncase $host in\n{cases}esac\nexit 255\n")
        path.chmod(0o755)
        return path

    def serve_ssh(self, *hosts: int) -> Path:
        """Starts sshd on these hosts, and returns a configuration for ssh that logs in there."""
        key = self.folder / "ssh-key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (self.folder / "known").write_text("* " + key.with_suffix(".pub").read_text())
        (self.folder / "sshd.conf").write_text(
            f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n"
            "LogLevel ERROR\nPort 22\nPort 2222\nPermitUserRC no\nPasswordAuthentication yes\n"
            f"SetEnv HOME={self.folder}\n"
        )
        config = self.folder / "ssh.conf"
        config.write_text(
            f"IdentityFile {key}\nIdentityAgent none\nKexAlgorithms curve25519-sha256\n"
            f"UserKnownHostsFile {self.folder}/known\nUpdateHostKeys no\n"
        )
        # sshd insists on an empty folder in /run, which is the host's own from here on.
        script = 'mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd; exec "$@"'
        server = ["sh", "-ec", script, "sh", sshd(), "-De", "-f", self.folder / "sshd.conf"]
        for host in hosts:
            self.start_family(host, *server)
        for host in hosts:
            self.shell(host, "until ss -Hltn | grep -q ':22 '; do sleep 0.01; done")
        return config


def outcome_of(process: "subprocess.Popen[str]") -> Outcome:
    """A process that hangs is killed, so that the test can show what it and the others said."""
    try:
        text, _ = process.communicate(timeout=120)
    except subprocess.TimeoutExpired:
        process.kill()
        text = process.communicate(timeout=10)[0] + "\nerror of the test: it hung\n"
    return Outcome(process.returncode, text)


def assert_whole_job(text: str, size: int, times: int = 1) -> None:
    """Checks what tests/start/attend printed at all ranks."""
    lines = sorted(line for line in text.splitlines() if line.startswith(("rank ", "error ")))
    right = [f"rank {rank} of {size} sum {sum(range(size))}" for rank in range(size)]
    assert lines == sorted(right * times), text

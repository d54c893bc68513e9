"""Two real SSH hosts on loopback, each behind a relay that stands for the network."""

import contextlib
import getpass
import os
import select
import socket
import struct
import subprocess
import threading
from pathlib import Path

from tests.support.servers import Server, free_ports, kill, listens, processes_with, program
from watchd.files import write_atomically
from watchd.remote import bundle

HOSTS = ("one", "two")


class Relay:
    """Carries connections from its own port to `target`, until the test resets or freezes them."""

    def __init__(self):
        self.target, self.links = 0, []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.flowing, self.closing = threading.Event(), threading.Event()
        self.flowing.set()
        self.acceptor = threading.Thread(target=self._accept, daemon=True)
        self.acceptor.start()

    def _accept(self):
        while not self.closing.is_set():
            if select.select([self.listener], [], [], 0.05)[0]:
                near, cut = self.listener.accept()[0], threading.Event()
                carrier = threading.Thread(target=self._carry, args=(near, cut), daemon=True)
                carrier.start()
                self.links.append((carrier, cut))

    def _carry(self, near, cut):
        with near, socket.socket() as far, contextlib.suppress(OSError):
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.connect(("127.0.0.1", self.target))
            # `owed` holds the bytes on their way to each end. Nothing blocks, so that a cut takes effect at once.
            other, owed = {near: far, far: near}, {near: b"", far: b""}
            while not cut.is_set():
                sources, sinks = [e for e in other if not owed[other[e]]], [e for e in other if owed[e]]
                readable, writable, _ = select.select(sources, sinks, [], 0.05)
                if not self.flowing.is_set():
                    cut.wait(0.05)
                    continue
                for end in writable:
                    with contextlib.suppress(BlockingIOError):
                        owed[end] = owed[end][end.send(owed[end], socket.MSG_DONTWAIT) :]
                for end in readable:
                    owed[other[end]] = end.recv(1 << 18)
                    if not owed[other[end]]:
                        return
            for end in other:  # closing without lingering sends a reset
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def reset(self):
        links = list(self.links)
        for _, cut in links:
            cut.set()
        for carrier, _ in links:
            carrier.join()

    def close(self):
        self.closing.set()
        self.acceptor.join()
        self.listener.close()
        self.reset()


class Sshd:
    """Hosts `one` and `two` for `ssh -F config`. Each has a home of its own, in which its commands start."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.config = self.folder / "ssh_config"
        self._servers, self._relays = {}, {}

    def __enter__(self):
        program("ssh")
        program("sshd")
        if os.geteuid() == 0:  # only root's sshd needs this empty folder, which the system's service would make
            with contextlib.suppress(OSError):
                Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._new_key(self.folder / "client_key")
        with contextlib.ExitStack() as stack:
            for host in HOSTS:
                self.home(host).mkdir(parents=True)
                self._new_key(self.folder / host / "host_key")
                self.restore_key(host)
                self._relays[host] = stack.enter_context(contextlib.closing(Relay()))
                stack.callback(self.stop, host)
                self.start(host)
            self.config.write_text("".join(map(self._client_settings, HOSTS)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def home(self, host):
        return self.folder / host / "home"

    def share_code(self, host, folder):
        """The host already has watchd, in a folder that outlasts it, so that its modules are compiled only once."""
        name, files = bundle.code()
        if not (folder / "bundles" / name).exists():
            for path, text in files.items():
                write_atomically(folder / path, text)
        (own := self.home(host) / ".cache/watchd").mkdir(parents=True)
        (own / "bundles").symlink_to(folder / "bundles")

    def processes(self, host):
        """What commands sent to this host have left running."""
        return processes_with(lambda env: env.get("WATCHD_TEST_HOST") == str(self.folder / host))

    def cut(self, host):
        """Resets the live connections at both ends. New ones work, and the host's processes are left alone."""
        self._relays[host].reset()

    def freeze(self, host):
        """Nothing gets through in either direction, not even the news that one end has closed."""
        self._relays[host].flowing.clear()

    def thaw(self, host):
        self._relays[host].flowing.set()

    def stop(self, host):
        """The host dies, with every process on it. Its files stay."""
        if server := self._servers.pop(host, None):
            server.end()
        while left := self.processes(host):
            kill(left)
        self.cut(host)

    def start(self, host):
        folder, (port,) = self.folder / host, free_ports(1)
        (folder / "sshd_config").write_text(self._server_settings(host, port))
        self._servers[host] = Server(folder, "sshd", "-D", "-e", "-f", folder / "sshd_config")
        self._servers[host].await_ready(lambda: listens("127.0.0.1", port))
        self._relays[host].target = port

    def spoil_key(self, host):
        """From now on the client expects another key than the host's."""
        self._expect_key(host, self.folder / "client_key.pub")

    def restore_key(self, host):
        self._expect_key(host, self.folder / host / "host_key.pub")

    def _expect_key(self, host, key):
        (self.folder / host / "known_hosts").write_text(f"{host} {key.read_text()}")

    def _new_key(self, path):
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True)

    def _server_settings(self, host, port):
        # StrictModes would refuse keys under /tmp. The cheap key exchange saves time at every connection.
        return f"""
ListenAddress 127.0.0.1:{port}
HostKey "{self.folder / host}/host_key"
AuthorizedKeysFile "{self.folder}/client_key.pub"
AuthenticationMethods publickey
KexAlgorithms curve25519-sha256
StrictModes no
PidFile none
PermitUserRC no
DisableForwarding yes
SetEnv "HOME={self.home(host)}" "WATCHD_TEST_HOST={self.folder / host}" OPENBLAS_NUM_THREADS=1
ForceCommand cd && exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND"
"""

    def _client_settings(self, host):
        return f"""
Host {host}
    HostName 127.0.0.1
    Port {self._relays[host].port}
    User {getpass.getuser()}
    IdentityFile "{self.folder}/client_key"
    IdentitiesOnly yes
    IdentityAgent none
    HostKeyAlias {host}
    UserKnownHostsFile "{self.folder / host}/known_hosts"
    GlobalKnownHostsFile /dev/null
    StrictHostKeyChecking yes
    UpdateHostKeys no
"""

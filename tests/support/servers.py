"""What the tests' own sshd and Slurm have in common: finding, starting and ending system programs."""

import contextlib
import os
import shutil
import socket
import subprocess
import time

import psutil
import pytest


def unavailable(reason):
    """Skips, except in CI, where a server that cannot start must fail."""
    if os.environ.get("WATCHD_TEST_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    # A plain user's PATH has no sbin.
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or unavailable(f"needs {name}")


def free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def listens(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def processes_with(matches):
    """The live processes whose environment matches, which finds them even after their parent has gone."""
    return [p for p in psutil.process_iter(["environ"]) if matches(p.info["environ"] or {})]


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Server:
    """A program in the foreground, with its output in folder/NAME.log."""

    def __init__(self, folder, name, *arguments, env=None):
        self.name, self.log = name, folder / f"{name}.log"
        argv = [program(name), *map(str, arguments)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder, env=os.environ | (env or {})
            )

    def await_ready(self, ready):
        deadline = time.monotonic() + 60
        while not ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                unavailable(f"{self.name} did not start: {self.log.read_text()[-1500:]}")
            time.sleep(0.05)

    def end(self):
        if self.process.poll() is None:
            root = psutil.Process(self.process.pid)
            kill([*root.children(recursive=True), root])
        self.process.wait()

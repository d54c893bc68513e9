"""Makes a new worker from this process, which has imported frameworks and nothing of any build."""

import ctypes
import gc
import os
import signal
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from watchd.worker.libc import libc
from watchd.worker.preloading import change


class Forked(BaseException):
    """Raised in the child, which goes on to serve these descriptors."""

    def __init__(self, requests: int, replies: int, link: int) -> None:
        self.descriptors = requests, replies, link


def fork(link: socket.socket, variables: Mapping[str, str | None], folder: str, mark: tuple[str, str]) -> int:
    """The child's descriptors arrive on `link`, and its exit status goes back on it."""
    _, (requests, replies, its_link, output), _, _ = socket.recv_fds(link, 1, 4)
    place = _first_place(mark[0])
    signal.signal(signal.SIGCHLD, lambda *_: _report_deaths(link))
    gc.freeze()  # a collection in the child would copy every page that holds an object
    if child := os.fork():
        for descriptor in (requests, replies, its_link, output):
            os.close(descriptor)
        return child
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    # /proc shows a process's first variables, and the guardian finds a worker's own forks by this one.
    ctypes.memmove(place, mark[1].encode(), len(mark[1]))
    change({**variables, mark[0]: mark[1]})
    os.chdir(folder)
    _follow_variables(variables)
    raise Forked(requests, replies, its_link)


@cache
def _first_place(variable: str) -> int:
    getenv = libc().getenv
    getenv.restype = ctypes.c_void_p
    return int(getenv(variable.encode()))


def _follow_variables(variables: Mapping[str, str | None]) -> None:
    """What was read once, before the child had a build."""
    if "jax" in sys.modules and (folder := variables.get("JAX_COMPILATION_CACHE_DIR")):
        sys.modules["jax"].config.update("jax_compilation_cache_dir", folder)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if paths := variables.get("PYTHONPATH"):  # its relative entries, which name folders of the build
        sys.path[:0] = [os.path.abspath(path) for path in paths.split(os.pathsep) if path[:1] != "/"]  # noqa: PTH100


def _report_deaths(link: socket.socket) -> None:
    with suppress(OSError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            link.sendall(f"{ended[0]} {os.waitstatus_to_exitcode(ended[1])}\n".encode())

"""Starts `python -m watchd` as a fork of a process that has imported it, which is half the cost of a short command.

A fork is a process like any other: it has its own id, folder, variables and streams, and signals reach it. Run as a
program, this file is the parent.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path

# What Python, the C library or an import reads only once. Each set of values gets a parent of its own.
EARLY = ("PYTHON", "LD_", "LANG", "LC_", "TZ", "OPENBLAS_", "MALLOC_")
PRELOADED = ("watchd.cli.main", "watchd.run.comparing", "httpx", "anyio._backends._asyncio")
STUDY = "import watchd\nstudy = watchd.Study(timed=False)\nstudy.variant(int)"
STARTING = threading.Lock()
STRETCH = "TEST_STRETCH_SECONDS"  # names the variable that shortens a fork's stretch of calls


class Fork(subprocess.Popen):
    """Takes the arguments of watchd, and `cwd`, `env`, `text` and the three streams as `Popen` does."""

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        ends = rest[3:9]
        streams = [own if own != -1 else usual for usual, own in enumerate((ends[0], ends[3], ends[5]))]
        early = tuple(sorted((name, value) for name, value in env.items() if name.startswith(EARLY)))
        self.link, theirs = socket.socketpair()
        with STARTING, theirs:
            socket.send_fds(_parent(early), [b"."], [theirs.fileno(), *streams])
        self._close_pipe_fds(*ends)
        self.link.sendall(json.dumps([args, str(cwd), env]).encode() + b"\n")
        self.pid = self._number()

    def _number(self):
        return int(self.link.recv(8, socket.MSG_WAITALL))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self.link], [], [], timeout)[0]:
            with self.link:
                self.returncode = self._number()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout and max(timeout, 0)) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


@cache
def _parent(early):
    ours, theirs = socket.socketpair()
    env = {"PATH": os.defpath, **dict(early)}
    with theirs:
        argv = [sys.executable, "-P", __file__, str(theirs.fileno())]
        process = subprocess.Popen(argv, env=env, cwd="/", stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


def _preload():
    """Imports are not all: a first command also compiles patterns and templates, and builds its parser."""
    import typer.main

    for name in PRELOADED:
        importlib.import_module(name)
    parser = typer.main.get_command(sys.modules["watchd.cli.main"].app)
    typer.main.get_command = lambda _: parser
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        os.environ.update(XDG_CACHE_HOME=folder, XDG_STATE_HOME=folder, WATCHD_LOCK=f"{folder}/lock")
        (studies := Path(folder, "project", "studies")).mkdir(parents=True)
        (studies / "one.py").write_text(STUDY)
        assert not parser.main(["trigger", "--project", str(studies.parent)], standalone_mode=False)
    tempfile.tempdir = None
    # What that command remembered of its variables must not reach a fork. The site remembers only its templates.
    for name, module in sys.modules.items():
        if name.startswith("watchd.") and not name.startswith("watchd.site."):
            for value in vars(module).values():
                getattr(value, "cache_clear", int)()
    gc.freeze()


def _serve(requests):
    """Returns only in a fork, with its link and its streams."""
    links = {}
    while True:
        for ready in select.select([requests, *links], [], [])[0]:
            if ready is not requests:
                pid, link = links.pop(ready)
                os.close(ready)
                with link:
                    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                    link.send(b"%8d" % status, socket.MSG_NOSIGNAL)
                continue
            if not (descriptors := socket.recv_fds(requests, 1, 4)[1]):
                sys.exit()
            link, streams = socket.socket(fileno=descriptors[0]), descriptors[1:]
            with link.makefile("rb") as lines:
                request = json.loads(lines.readline())
            if not (pid := os.fork()):
                for other in (requests, link, *(one for _, one in links.values())):
                    other.close()
                for descriptor in links:
                    os.close(descriptor)
                return streams, *request
            link.sendall(b"%8d" % pid)
            links[os.pidfd_open(pid)] = pid, link
            for descriptor in streams:
                os.close(descriptor)


def _become(streams, arguments, folder, env):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    if STRETCH in env:
        sys.modules["watchd.measure.checks"].STRETCH_SECONDS = float(env[STRETCH])
    status = 0
    try:
        runpy.run_module("watchd", run_name="__main__")
    except SystemExit as error:
        status = error.code or 0
    # All of an exit but taking the modules apart, which would copy every page that the fork shares.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    _preload()
    _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))

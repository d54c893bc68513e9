"""A machine reached with the system's OpenSSH client and the user's own settings."""

import shlex
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import IO, Any

from watchd.config.settings import MachineSettings
from watchd.errors import Failure
from watchd.host.context import RunContext
from watchd.remote.links import LOADER, Lost, converse

# These outrank the user's settings: nobody is there to answer a prompt, and the machine gets nothing of the daemon's.
OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "ControlMaster=no",
    "LogLevel=ERROR",
    "RemoteCommand=none",
    "RequestTTY=no",
)
# In ssh's own words: a login script's complaints come the same way.
_FINAL = {
    "Host key verification failed": "its host key is unknown or has changed. Check it with `ssh {host}`",
    "Permission denied (": "it accepts none of this user's keys; `ssh {host}` must work with no prompt",
    "Too many authentication failures": "it accepts none of this user's keys; `ssh {host}` must work with no prompt",
}


class Ssh:
    def __init__(self, context: RunContext, entry: MachineSettings) -> None:
        self.context, self.host, self.python = context, entry.host or entry.name, entry.python or "python3"
        self.folder, self.patience = entry.folder or "~/.cache/watchd", entry.timeout or 60
        self.config = entry.ssh_config and context.project.root / Path(entry.ssh_config).expanduser()

    def bootstrap(self, request: dict[str, Any], upload: IO[bytes] | None = None) -> Generator[bytes, None, None]:
        if shutil.which("ssh") is None:
            raise Failure("`ssh` is not on PATH; install the OpenSSH client")
        if self.config and not self.config.is_file():
            raise Failure(f"its ssh_config, {self.config}, is not a file")
        home = "~/" if self.python.startswith("~/") else ""  # quotes would keep it from being expanded
        command = home + shlex.join([self.python.removeprefix(home), "-c", LOADER])
        options = [*(["-F", str(self.config)] if self.config else []), *(f"-o{option}" for option in OPTIONS)]
        argv = ["ssh", *options, "--", self.host, command]
        status, lines = yield from converse(self.context, argv, request, upload, self.patience)
        said, ending = lines[-1], " ".join(lines[-2:])
        if final := next((advice for sign, advice in _FINAL.items() if status == 255 and sign in ending), None):
            raise Failure(final.format(host=self.host))
        if status in (126, 127):
            raise Failure(f"it has no {self.python} to run ({said}); name its Python with `python`")
        if status in (1, 2):
            raise Failure(f"watchd could not be started there: {said}")
        if status:
            raise Lost(
                f"the connection failed: {said}" if status == 255 else f"watchd ended there with status {status}"
            )

    run = bootstrap  # a task's answers come back on the same connection, and closing that stops the task

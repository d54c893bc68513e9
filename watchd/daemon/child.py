"""The daemon's child: runs the next request, with the settings that the daemon holds, and exits."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from watchd.config.project import Project
from watchd.config.settings_file import parse_settings
from watchd.errors import BadInput, Failure, Stopped
from watchd.host.control import Control, log_line
from watchd.host.streams import outlive_readers
from watchd.run.pipeline import run_next


def main() -> None:
    outlive_readers()
    if not (length := sys.stdin.buffer.readline()):
        return
    text = sys.stdin.buffer.read(int(length))
    project = Project(Path(sys.argv[1]), parse_settings(text), text)
    control = Control(log_line, lambda _: None)

    def await_daemon() -> None:
        while os.read(0, 1):
            pass
        control.signalled = True

    threading.Thread(target=await_daemon, daemon=True).start()
    try:
        with control.catching_signals(), suppress(Stopped):
            run_next(project, control)
    except (BadInput, Failure, OSError) as error:
        log_line(project.secrets.redact(f"the run could not be stored: {error}"))
        sys.exit(3)

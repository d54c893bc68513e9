"""The commands, and what an error means for the exit status."""

import atexit
import gc
import os
import sys
import traceback
from typing import Annotated

import typer

from watchd.alerts.outlets import outlive_readers
from watchd.cli import alerts, baseline, bisect, changes, data, demo, history, machine, measuring, site, watching
from watchd.cli.common import tell
from watchd.errors import BadInput, Failure, Stopped
from watchd.text.redaction import redacted

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(measuring.init)
app.command("list")(measuring.list_studies)
for command in (measuring.trigger, measuring.compare, watching.daemon, watching.status, watching.logs, watching.cancel):
    app.command()(command)
for chore in (machine.calibrate, machine.doctor, data.backup, data.restore, data.prune):
    app.command()(chore)
for group in (demo, site, changes, bisect, history):
    app.add_typer(group.app)
app.add_typer(baseline.app, name="baseline")
app.add_typer(alerts.app, name="alerts")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"watchd {version('watchd')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A regression watch for ML kernels and inference code.

    Exit status: 0 nothing is wrong; 1 a regression; 2 bad usage, settings or input; 3 something failed, or nothing
    was measured.
    """


def _project_last(arguments: list[str]) -> list[str]:
    """`--project DIR` may stand before the command, as git's -C does."""
    length = 2 if arguments[:1] == ["--project"] else 1 if arguments and arguments[0].startswith("--project=") else 0
    return arguments[length:] + arguments[:length]


def main() -> None:
    # Collecting the objects that imports make, over and over and once more at exit, is a tenth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    outlive_readers()
    try:
        app(_project_last(sys.argv[1:]), prog_name="watchd")
    except BadInput as error:
        _exit(2, str(error))
    except Stopped as error:
        _exit(3, f"{error.reason} before anything was measured")
    except (Failure, OSError) as error:
        _exit(3, str(error))
    except Exception as error:
        # Python's own status would be 1, which a script would take for a regression.
        for line in redacted("".join(traceback.format_exception(error))).splitlines():
            tell(line)
        _exit(3, "this is a fault in watchd itself")


def _exit(status: int, message: str) -> None:
    tell(f"watchd: {message.replace(f'{os.getcwd()}/', '')}")  # noqa: PTH109
    sys.exit(status)

"""The commands, and what an error means for the exit status."""

import atexit
import gc
import os
import sys
import traceback
from typing import Annotated

import typer

from watchd.cli.commands import alerts, baseline
from watchd.cli.commands.backup_restore_prune import backup, prune, restore
from watchd.cli.commands.bisect import bisect
from watchd.cli.commands.calibrate_doctor import calibrate, doctor
from watchd.cli.commands.changes import changes
from watchd.cli.commands.daemon_status import daemon, status
from watchd.cli.commands.demo import demo
from watchd.cli.commands.explain import explain
from watchd.cli.commands.import_export import export, import_
from watchd.cli.commands.init_list import init, list_studies
from watchd.cli.commands.logs_cancel import cancel, logs
from watchd.cli.commands.publish_serve import publish, serve
from watchd.cli.commands.run import run
from watchd.cli.commands.trigger_compare import compare, trigger
from watchd.cli.options import option
from watchd.cli.printing import tell
from watchd.errors import BadInput, Failure, Stopped
from watchd.host.streams import outlive_readers
from watchd.text.redaction import redacted

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(init)
app.command("list")(list_studies)
app.command()(run)
for command in (trigger, compare, daemon, status, logs, cancel, calibrate, doctor, backup, restore, prune):
    app.command()(command)
for other in (demo, publish, serve, changes, bisect, explain):
    app.command()(other)
app.command("import")(import_)
app.command()(export)
app.add_typer(baseline.app, name="baseline")
app.add_typer(alerts.app, name="alerts")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"watchd {version('watchd')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, option("--version", "Print the version.", callback=_version, is_eager=True)] = False,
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

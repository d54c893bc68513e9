"""watchd logs and cancel."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from watchd.cli.options import Json, ProjectOption, argument, option
from watchd.cli.printing import answer
from watchd.config.project import Project, find_root, open_project
from watchd.config.settings import Settings
from watchd.errors import BadInput, unknown
from watchd.files import children
from watchd.records.results import request_of
from watchd.scheduling import queue
from watchd.text.phrases import printable

CANCEL_SECONDS = 30


def _despite_settings(folder: Path | None) -> Project:
    """A daemon goes on with its old settings while watchd.toml is invalid, so its runs must stay within reach."""
    try:
        return open_project(folder)
    except BadInput:
        if root := find_root(folder):
            return Project(root, Settings())
        raise


def logs(
    run: Annotated[str | None, argument("[RUN]", "A run's id, or an end of it; by default the newest.")] = None,
    study: Annotated[str | None, option("--study NAME", "Only this study's workers.")] = None,
    follow: Annotated[bool, option("--follow -f", "Keep printing until the run ends.")] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Print a run's logs: its own, its builds' and its workers'."""
    opened = _despite_settings(project)
    names = [folder.name for folder in sorted(children(opened.logs), key=lambda folder: folder.stat().st_mtime)]
    waiting = [place.request.id for place in queue.places(opened) if place.request.id not in names]
    if run is None and not names + waiting:
        raise BadInput("there is no log yet")
    name = _named("run", run, names + waiting) if run else request_of(_newest(opened, names or waiting))
    shown: dict[Path, int] = {}
    while True:
        alive = (place.request.id for place in queue.places(opened) if not place.abandoned)
        running = follow and request_of(name) in alive
        folders = [one for one in children(opened.logs) if name in (one.name, request_of(one.name))]
        files = [path for folder in folders for path in children(folder) if study in (None, path.stem)]
        if not as_json:
            _print_more(files, shown)
        if not running:
            break
        time.sleep(0.25)
    if as_json:
        answer(True, {"run": name, "logs": {_log_name(path): path.read_text(errors="replace") for path in files}}, ())
    elif not files:
        print(f"Run {name} has no log{f' of {printable(study)}: its workers printed nothing' if study else ' yet'}.")


def _newest(project: Project, names: list[str]) -> str:
    with suppress(OSError, ValueError):
        if (name := project.last_log.read_text()) in names:
            return name
    return names[-1]


def _log_name(path: Path) -> str:
    """With its machine, where a request went to several."""
    return "/".join(filter(None, (path.parent.name.partition(".")[2], path.stem)))


def _print_more(files: list[Path], shown: dict[Path, int]) -> None:
    for path in files:
        if more := path.read_bytes()[shown.get(path, 0) :]:
            if path != next(reversed(shown), None):
                print(f"==> {printable(_log_name(path).replace('/_', '/').removeprefix('_'))} <==")
            shown[path] = shown.pop(path, 0) + len(more)
            print("\n".join(printable(text.expandtabs()) for text in more.decode(errors="replace").splitlines()))
            sys.stdout.flush()


def _named(what: str, name: str, known: list[str]) -> str:
    fitting = [one for one in known if one.startswith(name) or one.endswith(name)]
    fitting = [one for one in fitting if "." not in one or request_of(one) not in fitting]
    fitting = [name] if name in fitting else fitting
    if len(fitting) != 1:
        raise BadInput(f"{name!r} fits several runs" if fitting else unknown(what, name, known[-12:]))
    return fitting[0]


def cancel(
    run: Annotated[str | None, argument("[RUN]", "By default the first in the queue.")] = None,
    everything: Annotated[bool, option("--all", "Every run in the queue.")] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Stop a run or a bisection, or take it out of the queue. What it has finished is kept."""
    opened = _despite_settings(project)
    queued = [place.request.id for place in queue.places(opened) if not place.abandoned]
    chosen = [_named("queued run", request_of(run), queued)] if run else queued if everything else queued[:1]
    for name in reversed(chosen):
        queue.cancel(opened, name)
    deadline = time.monotonic() + CANCEL_SECONDS
    while time.monotonic() < deadline and any(one.owned and one.request.id in chosen for one in queue.places(opened)):
        time.sleep(0.1)
    answer(as_json, {"cancelled": chosen}, [f"Cancelled run {name}." for name in chosen] or ["The queue is empty."])

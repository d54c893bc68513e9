"""The process on another machine: it does one task, sends its answers, and ends. It stops when the daemon does."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NoReturn

import msgspec

from watchd.builds.caches import needed_blobs, tidy
from watchd.config.machines import unlisted_machine
from watchd.config.privacy import Secrets
from watchd.config.project import Project
from watchd.errors import BadInput, Failure, Stopped, Unbuilt
from watchd.files import children, remove, write_atomically
from watchd.host.context import RunContext
from watchd.host.control import Control, machine_turn
from watchd.host.diagnosis import Diagnosis, examine
from watchd.host.gpu import find_gpu
from watchd.host.processes import Guardian
from watchd.records.builds import Golden
from watchd.remote import keepalive, protocol
from watchd.remote.protocol import Answer, Diagnose, Diagnosed, Ended, Measure, Measured, RemoteTask, Said, Task
from watchd.remote.tasks import blobs_in, needs_of, perform

STALE_SECONDS = 30 * 86400
SIGNAL_LAG = 0.3


class Connection:
    """To the daemon. Several threads write to it."""

    def __init__(self, file: IO[bytes], secrets: Secrets) -> None:
        self.file, self.secrets, self.lock = file, secrets, threading.Lock()
        self.write(protocol.MAGIC)

    def write(self, data: bytes) -> None:
        with self.lock, suppress(BrokenPipeError):  # `stop_when_silent` has noticed too
            self.file.write(data)
            self.file.flush()

    def send(self, frame: protocol.Frame) -> None:
        self.write(msgspec.json.encode(self.secrets.cut_from(frame)) + b"\n")


def serve(path: Path, through_files: bool) -> NoReturn:
    """`path` is the task, in the project's folder on this machine. With Slurm, files beside it are the connection."""
    remote_task = msgspec.json.decode(path.read_bytes(), type=RemoteTask)
    project = Project(path.parents[2], remote_task.settings, cache_at=path.parents[1] / "cache")
    output = path.with_suffix(".out").open("ab") if through_files else os.fdopen(os.dup(1), "wb")
    daemon = Connection(output, project.secrets)
    os.dup2(2, 1)
    control = Control(lambda text: daemon.send(Said(text, True)), lambda text: daemon.send(Said(text, False)))
    keepalive.stop_when_silent(control, remote_task.patience, path.with_suffix(".alive") if through_files else None)
    try:
        with control.catching_signals(), keepalive.beating(lambda: daemon.write(b"\n")):
            try:
                _work(project, remote_task, control, daemon)
            except (BadInput, Failure, OSError):
                _unless_stopped(control.tick)
                raise
        ending = Ended()
    except Stopped:
        ending = None  # by a pre-emption or a reboot: with no ending, the daemon tries again
    except Unbuilt as error:
        ending = Ended(str(error), "Unbuilt")
    except (BadInput, Failure, OSError) as error:
        ending = Ended(str(error), "BadInput" if isinstance(error, BadInput) else "Failure")
    except Exception as error:
        daemon.send(protocol.Logged("_fault", traceback.format_exc()))
        ending = Ended(f"watchd itself failed there with {error!r}; `watchd logs` has the traceback")
    remove(path)
    if ending:
        daemon.send(ending)
    sys.stderr.flush()
    os._exit(0)


def _work(project: Project, remote_task: RemoteTask, control: Control, daemon: Connection) -> None:
    task, logs = remote_task.task, project.logs / remote_task.logs
    machine = replace(unlisted_machine(project.settings, remote_task.machine), bundled=True)
    if isinstance(task, Diagnose):  # it only reads, and would name the holder of the lock
        daemon.send(Diagnosed((*examine(project, machine), *_examine_data(project, remote_task.data))))
        return
    with (
        machine_turn(project, control, f"run {remote_task.id}", machine=machine) as locks,
        Guardian(project.secrets, [lock.fileno() for lock in locks]) as guardian,
        _sending_logs(daemon, logs) as send_logs,
    ):
        _link_data(project, remote_task.data)
        gpu = find_gpu(machine.device)
        context = RunContext(project, machine, guardian, gpu, logs, control.say, control.show, control.tick)
        sources, goldens = needs_of(task)
        known = needed_blobs(project, sources, goldens)
        for answer in _resumed_answers(context, remote_task):
            for digest in blobs_in(project, answer) - known:
                with suppress(FileNotFoundError):  # past the size limit, only digests are kept
                    daemon.send(protocol.Blob((project.blobs / digest).read_bytes()))
                    known.add(digest)
            send_logs()
            daemon.send(answer)
        tidy(project, sources, _last_goldens(project, task), also=known)


def _last_goldens(project: Project, task: Task) -> tuple[Golden, ...]:
    """Only a run brings them, but their builds and environments must outlast a comparison too."""
    path = project.state / "goldens.json"
    if isinstance(task, Measure) and task.workload.rival is None:
        write_atomically(path, msgspec.json.encode(task.workload.goldens))
        return task.workload.goldens
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=tuple[Golden, ...])
    return ()


def _resumed_answers(context: RunContext, remote_task: RemoteTask) -> Iterator[Answer]:
    """Each finished study waits on disk, so that a try after a lost connection need not measure it again."""
    task, outbox = remote_task.task, context.project.state / "outbox" / remote_task.id
    for other in set(children(outbox.parent)) - {outbox}:
        remove(other)
    for left in children(context.project.state / "tasks"):  # by a try that was killed
        with suppress(FileNotFoundError):
            if time.time() - left.stat().st_mtime > STALE_SECONDS:
                remove(left)
    if not isinstance(task, Measure):
        yield from perform(context, task)
        return
    done, opened = list(task.done), None
    for path in outbox.glob("*.json"):
        then, measured = msgspec.json.decode(path.read_bytes(), type=tuple[protocol.Opened, Measured])
        if measured.report.study not in done:
            done.append(measured.report.study)
            yield from (then, measured)
    for answer in perform(context, Measure(task.workload, tuple(done))):
        if isinstance(answer, Measured):
            _unless_stopped(context.tick)
            path = outbox / f"{len(children(outbox))}.json"
            write_atomically(path, msgspec.json.encode((opened, answer)), durable=True)
        else:
            opened = answer
        yield answer


def _unless_stopped(tick: Callable[[], None]) -> None:
    """A pre-emption or a shutdown signals the workers too, and perhaps first. Their death is then no finding."""
    time.sleep(SIGNAL_LAG)
    tick()


def _find_data(name: str, folder: str | None) -> Path:
    """Data is never sent: it lies on the machine."""
    if folder and (target := Path(folder).expanduser().absolute() / name).exists():
        return target
    where = f"{folder} does not hold it" if folder else "its [[machine]] entry has no `data`, the folder that holds it"
    raise BadInput(f"watchd.toml: source.data names {name}, but {where}")


def _examine_data(project: Project, folder: str | None) -> Iterator[Diagnosis]:
    for name in project.settings.source.data:
        try:
            yield Diagnosis("data", "ok", str(_find_data(name, folder)))
        except BadInput as error:
            yield Diagnosis("data", "missing", str(error))


def _link_data(project: Project, folder: str | None) -> None:
    for name in project.settings.source.data:
        link, target = project.root / name, _find_data(name, folder)
        link.parent.mkdir(parents=True, exist_ok=True)
        if link.is_symlink():
            link.unlink()
        if not link.exists():  # or it lies behind another of these links
            link.symlink_to(target)


@contextmanager
def _sending_logs(daemon: Connection, logs: Path) -> Iterator[Callable[[], None]]:
    """As they grow: the log of a study that never finishes is the one that is wanted."""
    sent, turn = dict[Path, int](), threading.Lock()

    def send(*, rest: bool = False) -> None:
        with turn:
            for path in children(logs):
                if path.stat().st_size > (start := sent.get(path, 0)):
                    more = path.read_bytes()[start:]
                    # Whole lines, so that neither a character nor a secret is cut in two.
                    if more := more if rest else more[: more.rfind(b"\n") + 1]:
                        sent[path] = start + len(more)
                        daemon.send(protocol.Logged(path.stem, more.decode(errors="replace")))

    remove(logs.parent)  # what a try that was killed has left
    try:
        with keepalive.beating(send):
            yield send
    finally:
        send(rest=True)
        remove(logs)

"""Sends a task to a machine, and takes its answers. A machine that is lost gets further tries."""

import re
import secrets
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgspec

from watchd.builds.caches import all_sources, needed_blobs
from watchd.builds.lockfile import requirement_texts
from watchd.config.machines import MachineConfig
from watchd.config.project import Project
from watchd.config.settings import MachineSettings, Settings, SourceSettings
from watchd.errors import BadInput, Failure, Unbuilt
from watchd.files import put_blob
from watchd.host.context import RunContext
from watchd.host.control import POLL
from watchd.remote import bundle, protocol
from watchd.remote.links import Lost
from watchd.remote.protocol import Answer, Diagnose, Measure, Measured, Opened, RemoteTask, Task
from watchd.remote.slurm import Slurm
from watchd.remote.ssh import Ssh
from watchd.remote.tasks import needs_of
from watchd.remote.validation import validated

OLDEST = (3, 11)
MOST_LINE = 256 << 20  # or an output of the largest size that is stored, if that is more
MOST_PREAMBLE = 1 << 20
LONGEST_PAUSE = 60
_ERRORS = {error.__name__: error for error in (Failure, BadInput, Unbuilt)}


def ask(context: RunContext, entry: MachineSettings, task: Task) -> Generator[Answer, None, None]:
    """A further try goes on with the same packages, from the studies that have come back."""
    name = secrets.token_hex(8) if not isinstance(task, Measure) or task.workload.rival else context.logs.name
    retries = 0 if isinstance(task, Diagnose) else entry.retries
    for tries in range(1, retries + 2):
        try:
            answers = _try(context, entry, task, name)
            # Only a measurement goes on from where it was; any other task's answers must all be one try's.
            for answer in answers if isinstance(task, Measure) else list(answers):
                if isinstance(task, Measure) and isinstance(answer, Opened):
                    task = Measure(replace(task.workload, candidate=answer.build.source), task.done)
                if isinstance(task, Measure) and isinstance(answer, Measured):
                    task = Measure(task.workload, (*task.done, answer.report.study))
                yield answer
            return
        except Lost as error:
            if tries > retries:
                after = f" in {tries} tries" if tries > 1 else ""
                raise Failure(f"machine {entry.name} could not be used{after}: {error}") from None
            pause = min(4**tries / 2, LONGEST_PAUSE)
            context.say(f"{error}; trying again in {pause:g} s")
            until = time.monotonic() + pause
            while time.monotonic() < until:
                context.tick()
                time.sleep(POLL)
        except (Failure, BadInput) as error:
            raise type(error)(f"machine {entry.name}: {error}") from None


def _try(context: RunContext, entry: MachineSettings, task: Task, name: str) -> Iterator[Answer]:
    project = context.project
    link = Ssh(context, entry) if entry.kind == "ssh" else Slurm(context, entry, hurried=isinstance(task, Diagnose))
    home = f"projects/{project.identity}-{entry.name}"
    task_file = f"{home}/.watchd/tasks/{secrets.token_hex(8)}.json"
    blobs = {digest for digest in needed_blobs(project, *needs_of(task)) if (project.blobs / digest).exists()}
    needs_uv = context.machine.environment.requirements or any(one.lock for one in all_sources(*needs_of(task)))
    wanted = [*bundle.MEASURING, *(["uv"] if needs_uv else [])]
    context.show("connecting")
    found = _probe(link, blobs=f"{home}/.watchd/cache/blobs", digests=sorted(blobs), packages=wanted)

    code, files = bundle.code()
    bundles, files = [code], {} if code in found.bundles else files
    if (entry.kind == "ssh" and entry.python is None) or bundle.lacking_packages(wanted, found.packages):
        bundles.append(bundle.packages_name(wanted, found.python, found.platform))
        files |= {} if bundles[1] in found.bundles else bundle.packages(context, wanted, found.python, found.platform)
    files |= {f"{home}/.watchd/cache/blobs/{digest}": project.blobs / digest for digest in blobs & set(found.lacking)}
    files |= {f"{home}/{path}": text for path, text in _requirements(project, context.machine).items()}
    settings = _for_machine(project.settings, context.machine)
    remote_task = RemoteTask(name, entry.name, context.logs.name, settings, task, link.patience, entry.data)
    files[task_file] = msgspec.json.encode(remote_task)
    with tempfile.TemporaryFile(dir=project.cache) as archive:
        bundle.pack(files, archive, context)
        context.show(f"sending {archive.tell() / 2**20:.1f} MiB")
        archive.seek(0)
        _reply(link, {"do": "put", "bundles": bundles}, archive)
    with closing(link.run({"do": "run", "folder": found.folder, "bundles": bundles, "task": task_file})) as stream:
        yield from _answers(context, task, stream)


class Probe(msgspec.Struct, frozen=True):
    python: str
    folder: str
    platform: tuple[str, str, str] = ("", "", "")
    bundles: tuple[str, ...] = ()
    packages: dict[str, str] = {}
    lacking: tuple[str, ...] = ()


def _probe(link: Ssh | Slurm, blobs: str, digests: list[str], packages: list[str]) -> Probe:
    request = {"do": "probe", "oldest": OLDEST, "blobs": blobs, "digests": digests, "packages": packages}
    try:
        found = msgspec.json.decode(_reply(link, request), type=Probe)
    except msgspec.MsgspecError as error:
        raise Failure(f"its answer could not be read: {error}") from None
    if not (version := re.match(r"(\d+)\.(\d+)", found.python)) or tuple(map(int, version.groups())) < OLDEST:
        raise Failure(f"its Python is {found.python}, and watchd needs 3.11 or later; name another with `python`")
    return found


def _reply(link: Ssh | Slurm, request: dict[str, Any], upload: IO[bytes] | None = None) -> bytes:
    with closing(link.bootstrap(request | {"folder": link.folder}, upload)) as stream:
        return next(_lines(stream, MOST_LINE), b"")


def _requirements(project: Project, machine: MachineConfig) -> dict[Path, bytes]:
    """The project folder's, for a source that has none."""
    name = machine.environment.requirements
    paths = requirement_texts(project.root / name) if name else {}
    return {path.relative_to(project.root): path.read_bytes() for path in paths if path.is_relative_to(project.root)}


def _for_machine(settings: Settings, machine: MachineConfig) -> Settings:
    """No webhook, repository URL or other secret."""
    measure = replace(settings.measure, device=machine.device, lock=machine.lock or None)
    return Settings(SourceSettings(data=settings.source.data), settings.build, machine.environment, measure)


def _answers(context: RunContext, task: Task, stream: Iterator[bytes]) -> Iterator[Answer]:
    project = context.project
    for line in _lines(stream, max(MOST_LINE, int(project.settings.measure.store_output_mb * 1.4 * 2**20))):
        try:
            frame = project.secrets.cut_from(protocol.decode_frame(line))
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise Failure(f"its answer could not be read: {error}") from None
        if isinstance(frame, protocol.Said):
            (context.say if frame.keep else context.show)(frame.text[:2000])
        elif isinstance(frame, protocol.Blob):
            put_blob(project.blobs, frame.data)  # under the digest of what came, whatever it was meant to be
        elif isinstance(frame, protocol.Logged):
            _add_to_log(context, frame)
        elif isinstance(frame, protocol.Ended):
            if frame.failure:
                raise _ERRORS[frame.kind](frame.failure[:2000])
            return
        else:
            yield validated(context.machine.name, task, frame)
    raise Lost("watchd was stopped there before it had finished")


def _add_to_log(context: RunContext, logged: protocol.Logged) -> None:
    name = re.sub(r"[/\0]", "_", logged.name)[:200]
    context.logs.mkdir(parents=True, exist_ok=True)
    with (context.logs / f"{'_machine' if name == '_run' else name}.log").open("a", encoding="utf-8") as file:
        file.write(logged.text)


def _lines(stream: Iterator[bytes], most: int) -> Generator[bytes, None, None]:
    """Whole lines after the magic one. Empty ones are signs of life."""
    pending, begun = bytearray(), False
    for data in stream:
        searched = len(pending)
        pending += data
        if not begun and protocol.MAGIC in pending:
            pending, begun, searched = pending.partition(protocol.MAGIC)[2], True, 0
        if begun and (end := pending.rfind(b"\n", searched)) >= 0:
            yield from filter(None, bytes(pending[:end]).split(b"\n"))
            del pending[: end + 1]
        if len(pending) > (most if begun else MOST_PREAMBLE):
            raise Failure(f"it sent over {len(pending) >> 20} MiB that are no answer")

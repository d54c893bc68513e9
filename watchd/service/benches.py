"""Sets up the bench for a piece of work, and tidies the caches after it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO

from watchd.measure import caches
from watchd.measure.bench import Bench
from watchd.measure.caches import source_blobs
from watchd.measure.gpu import find_gpu
from watchd.measure.processes import Guardian
from watchd.phrases import printable
from watchd.project import Project
from watchd.records.builds import Golden, Source
from watchd.service import queue
from watchd.service.control import Control, holding, machine_turn, new_id, now
from watchd.store.database import Store
from watchd.store.goldens import current_goldens


@contextmanager
def open_bench(project: Project, control: Control, run: str, locks: Sequence[IO[bytes]]) -> Iterator[Bench]:
    logs = project.logs / run

    def say(text: str) -> None:
        text = printable(project.secrets.redact(text))
        control.say(text)
        with suppress(OSError):
            if not (logs / "_run.log").exists():
                logs.mkdir(parents=True, exist_ok=True)
                project.last_log.write_text(run)
            with (logs / "_run.log").open("a", encoding="utf-8") as file:
                file.write(f"{now():%Y-%m-%d %H:%M:%S} {text}\n")

    project.blobs.mkdir(parents=True, exist_ok=True)
    with Guardian(project.secrets, [lock.fileno() for lock in locks]) as guardian:
        gpu = find_gpu(project.settings.measure.device) if project.measures_here else None
        yield Bench(
            project, guardian, gpu, logs, say, lambda text: control.show(project.secrets.redact(text)), control.tick
        )


@contextmanager
def machine_bench(
    machine: Project,
    control: Control,
    run: str,
    locks: Sequence[IO[bytes]],
    kind: str = "run",
    waiting: Callable[[], None] = lambda: None,
) -> Iterator[Bench]:
    """For one machine's part of a request. A project of several machines takes this one's lock only now.

    `waiting` is called before each try at that lock, and may raise Stopped.
    """
    wanted = [machine.machine_lock] if machine.entry and machine.measures_here else []
    with (
        holding(wanted, machine, control, f"{kind} {run}", waiting) as more,
        open_bench(machine, control, run, [*locks, *more]) as bench,
    ):
        yield bench


@contextmanager
def borrowed_bench(project: Project, control: Control, doing: str) -> Iterator[Bench]:
    """For work that is no stored run, but must not disturb one."""
    with (
        control.catching_signals(),
        machine_turn(project, control, doing) as locks,
        open_bench(project, control, new_id(), locks) as bench,
    ):
        yield bench


def fetch_sources(store: Store, sources: Sequence[Source]) -> set[str]:
    """Brings stored sources into the cache, and returns their blobs."""
    distinct = {(source.digest, source.lock): source for source in sources}.values()
    store.fetch_blobs({source.digest for source in distinct})
    present = [source for source in distinct if (store.project.blobs / source.digest).exists()]
    blobs = {digest for source in present for digest in source_blobs(store.project, source)}
    store.fetch_blobs(blobs)
    return blobs


def fetch_goldens(store: Store, goldens: Sequence[Golden]) -> None:
    fetch_sources(store, [golden.build.source for golden in goldens])
    store.fetch_blobs(
        {array.digest for golden in goldens if golden.capture.output for array in golden.capture.output.arrays}
    )


def tidy_caches(project: Project, goldens: Sequence[Golden], spare_builds: int = caches.SPARE_BUILDS) -> None:
    """Keeps what the queue and the goldens need. Those must be every machine's: see `every_golden`."""
    waiting = [place.request.source for place in queue.places(project) if place.request.source]
    here = next((machine for machine in project.machines() if machine.measures_here), None)
    own = [golden for golden in goldens if here and golden.machine.name == here.machine_name]
    # Other machines keep their builds themselves, but may ask for any blob again.
    others = [golden for golden in goldens if not here or golden.machine.name != here.machine_name]
    caches.tidy(here or project, waiting, own, spare_builds, caches.needed_blobs(project, [], others))
    caches.drop_abandoned(project)


def every_golden(store: Store) -> list[Golden]:
    return current_goldens(replace(store, project=replace(store.project, name=None)))

"""One machine's part of a request: its run, from the studies that an earlier try stored to the last."""

import traceback
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from typing import IO

from watchd.config.machines import MachineConfig
from watchd.errors import BadInput, Failure, Stopped, StopReason
from watchd.goldens.importing import adopt_exported
from watchd.goldens.renaming import renamed
from watchd.host import disk
from watchd.host.context import RunContext, machine_context
from watchd.host.control import Control, now
from watchd.host.environment import this_machine
from watchd.host.gpu import find_gpu
from watchd.host.processes import Log
from watchd.judge.causes import changes_between
from watchd.judge.selection import vanished
from watchd.measure.choosing import narrowed
from watchd.records.builds import Golden, Machine, Source
from watchd.records.requests import Request, Workload
from watchd.records.results import Coverage, Run, RunState, StudyReport
from watchd.remote.dispatch import answers_to
from watchd.remote.protocol import Measure, Measured, Opened
from watchd.report.headline import tally
from watchd.run.recording import record_study
from watchd.store import alerts, runs
from watchd.store.blobs import fetch_goldens, fetch_sources
from watchd.store.database import Store, open_store
from watchd.store.goldens import current_goldens


class MachineRun:
    def __init__(self, store: Store, config: MachineConfig, request: Request, name: str) -> None:
        """`name` is the run's id."""
        self.project, self.machine, self.request, machine = store.project, config, request, config.name
        self.studies: tuple[str, ...] = ()
        self.resting = False  # all its studies are on demand, and none was named
        self.idle: dict[str, Coverage] = {}  # studies that loaded, and were on demand or had no cell in the profile
        self.partial: StudyReport | None = None  # of the study in whose rounds it was stopped
        self.error: BaseException | None = None
        self.finished: datetime | None = None  # which may be long before the slowest machine has
        earlier = runs.run_with_id(store, name)
        self.done = [study.study for study in runs.load_report(store, earlier).studies] if earlier else []
        self.goldens = current_goldens(store, machine)
        self.renamed = None if self.goldens else renamed(store, machine)
        self.measured = runs.last_measured(store, machine)
        self.gone = {one.symptom.cell.id for one in alerts.findings(store, machine) if one.symptom.kind == "vanished"}
        # With the packages that the first try was given.
        self.source = earlier.build.source if earlier and earlier.build and self.done else None
        with suppress(OSError):  # a full disk is reported by the run
            fetch_goldens(store, self.goldens)
            fetch_sources(store, [source for source in (request.source, self.source) if source])
        # It died between storing its end and leaving the queue.
        self.ended = earlier if earlier and earlier.state in ("finished", "failed") else None
        if earlier:
            self.run = replace(earlier, state="running", reason=None, finished=None)
        else:
            seen, origin = _as_last_seen(store, config), request.schedule or "manual"
            self.run = Run(name, now(), seen, request.options.profile, origin, remote=not config.measures_here)

    def measure(self, source: Source, studies: Sequence[str], control: Control, locks: Sequence[IO[bytes]]) -> None:
        """Raises nothing: one machine's trouble is no other's."""
        try:
            with machine_context(self.project, self.machine, control, self.run.id, locks) as context:
                self._choose(context, studies)
                self._measure(context, self.source or source)
        except (Exception, Stopped) as error:
            self.error = error
        resumes = self.stop == "interrupted" and not self.request.attached  # and then measures that study whole
        if self.partial and not resumes:
            with suppress(Failure, OSError):  # storing the run's end meets the same trouble, and tells of it
                record_study(self.project, self.run, self.partial, watched=self.request.watched)
        self.finished = now()

    def _choose(self, context: RunContext, studies: Sequence[str]) -> None:
        entry, asked = self.machine.entry, self.request.options.selection.studies
        self.studies = tuple(study for study in studies if self.machine.takes([study]))
        if entry and not asked and (unmatched := ", ".join(entry.unmatched_studies(studies))):
            if not self.studies and not self.goldens:
                raise BadInput(f"machine {entry.name} has nothing to measure: the source has none of {unmatched}")
            context.say(f"its `studies` name {unmatched}, which the source does not have")
        if self.request.schedule is not None:  # or a deadline would cut off the same studies every night
            self.studies = tuple(sorted(self.studies, key=lambda study: self.measured.get(study, 0)))

    def _measure(self, context: RunContext, source: Source) -> None:
        workload = Workload(self.request.options, self.studies, source, tuple(self.goldens))
        self._find_goldens(context, workload)
        # A cell that another ref lacks has not vanished. A side run may say so, since it marks nothing.
        gone = self.gone if self.request.watched or self.run.side else {golden.cell.id for golden in self.goldens}
        workload = narrowed(self.project, replace(workload, goldens=tuple(self.goldens), gone=frozenset(gone)))
        self.studies, self.resting = workload.studies, bool(self.studies) and not workload.studies
        if self.done and not _anything_left(workload, self.done):  # it was waiting for a slower machine
            return
        context.tick()
        context.say(f"run {self.run.id} {'resumed' if self.done else 'started'} on {source.label}")
        with closing(answers_to(context, Measure(workload, tuple(self.done)))) as answers:
            for answer in answers:
                if isinstance(answer, Opened):
                    self._open(answer)
                elif isinstance(answer, Measured) and answer.report.partial:
                    self.partial = answer.report
                elif isinstance(answer, Measured) and not answer.report.results:
                    self.idle[answer.report.study] = answer.report.coverage or {}
                elif isinstance(answer, Measured):
                    stored = record_study(self.project, self.run, answer.report, watched=self.request.watched)
                    self.done.append(answer.report.study)
                    context.say(f"{answer.report.study}: {tally(stored.results)}")

    def _find_goldens(self, context: RunContext, workload: Workload) -> None:
        """No cell gets a first golden while it has one under the machine's former name, or in an export."""

        def wanted(exported: Sequence[Golden]) -> list[Golden]:
            left = narrowed(self.project, replace(workload, goldens=tuple(exported)))
            taken = (golden for golden in left.goldens if self.machine.takes([golden.cell.study]))
            return [golden for golden in taken if left.options.selection.allows(golden.cell)]

        if self.renamed:
            raise self.renamed
        if adopt_exported(context, wanted, self.request.watched):
            with open_store(self.project, self.machine.name) as store:
                self.goldens = current_goldens(store)
                fetch_goldens(store, self.goldens)

    def _open(self, opened: Opened) -> None:
        before, after = self.run.machine.hardware, opened.machine.hardware
        if self.done and before != after:  # a run has one machine record, and its goldens would get the wrong one
            changes = ", ".join(changes_between(before, after))
            raise Failure(f"machine {opened.machine.name} came back as other hardware ({changes}), so the run ends")
        self.run = replace(self.run, machine=opened.machine, build=opened.build)

    @property
    def stop(self) -> StopReason | None:
        return self.error.reason if isinstance(self.error, Stopped) else None

    def ending(self) -> Run:
        if self.ended:
            return self.ended
        state: RunState = "stopped" if self.stop else "failed" if self.error else "finished"
        reason = self.project.secrets.redact(self._explain(self.error)) if self.error else None
        return replace(self.run, state=state, reason=reason, finished=self.finished or now())

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, Stopped):
            left = ", ".join(study for study in self.studies if study not in self.done)
            return error.text + (f" before {left} had been measured" if left else "")
        if isinstance(error, BadInput):
            return str(error)
        if isinstance(error, Failure | OSError):
            return disk.explain(self.project, error)
        # A fault of our own must not pass for a quiet night.
        with Log(self.project.logs / self.run.id / "_run.log", self.project.secrets) as log:
            log.write("".join(traceback.format_exception(error)).encode(errors="replace"))
        return f"watchd itself failed with {error!r}; `watchd logs {self.run.id}` has the traceback"


def _anything_left(workload: Workload, done: Sequence[str]) -> bool:
    left = {*workload.studies, *(golden.cell.study for golden in workload.goldens)}.difference(done)
    return any(study in workload.studies or vanished(workload, study, frozenset()) for study in left)


def _as_last_seen(store: Store, machine: MachineConfig) -> Machine:
    """Stands until the machine has spoken for itself, which one that is down never does."""
    if machine.measures_here:
        with suppress(BadInput):  # a device that it lacks fails its own run, not the others'
            return this_machine(store.project, machine.name, find_gpu(machine.device))
    last = runs.last_run(store, machine.name)
    return last.machine if last else Machine(machine.name, {}, {})

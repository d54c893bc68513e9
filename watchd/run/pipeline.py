"""One request: freeze, measure on each machine, store, publish, alert. `trigger` and the daemon both come here."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO

from watchd.alerts.outbox import deliver_once, holding_alerts
from watchd.bisection import bisecting
from watchd.bisection.requests import queue_new_findings
from watchd.builds.git import looks_back
from watchd.builds.sources import freeze
from watchd.builds.studies import on_demand_in, studies_of
from watchd.config.project import Project
from watchd.errors import BadInput, Failure, Stopped, StopReason
from watchd.host import disk
from watchd.host.context import RunContext, open_context
from watchd.host.control import POLL, Control, machine_turn, new_id, now
from watchd.judge.selection import NO_CELL
from watchd.measure import choosing
from watchd.records.alerts import WHOLE_RUN, Symptom
from watchd.records.builds import Golden, grouped
from watchd.records.requests import Options, Request
from watchd.records.results import ON_DEMAND, RunReport, request_of
from watchd.remote.dispatch import machines_for, on_each
from watchd.report.headline import announcement
from watchd.run.machine_runs import MachineRun
from watchd.run.recording import Ending, broken, record_ending
from watchd.scheduling import queue
from watchd.site.upload import publish_and_upload
from watchd.store import runs
from watchd.store.database import open_store
from watchd.store.goldens import current_goldens
from watchd.upkeep.caches import tidy_caches
from watchd.upkeep.retention import prune_when_due


def trigger(project: Project, options: Options, control: Control) -> list[RunReport]:
    """Queues a request and sees it through: in this process, or in another that already waits for the same."""
    reports = _take_turn(project, options, control)
    deliver_once(project, control.say)  # with the machine free again, as the daemon delivers beside its runs
    return reports


def _take_turn(project: Project, options: Options, control: Control) -> list[RunReport]:
    machines_for(project, options)
    while True:
        request, owned = queue.submit(project, Request(new_id(), now(), options, attached=True))
        if owned:
            break
        control.say(f"waiting for run {request.id}, which was asked to do the same")
        while any(place.request.id == request.id and place.owned for place in queue.places(project)):
            control.tick()
            time.sleep(POLL)
        with open_store(project) as store:
            made = runs.runs_of(store, request.id)
            if made and all(run.state != "running" for run in made):
                return [runs.load_report(store, run) for run in made]
    with owned:
        control.cancel = queue.cancel_mark(project, request.id)
        try:
            with machine_turn(
                project, control, f"run {request.id}", lambda: queue.ahead_of(project, request.id)
            ) as locks:
                _recover(project, control, locks)
                return _execute(project, request, control, locks, resumable=False)
        except BaseException as error:
            interrupted = isinstance(error, Stopped) and error.reason == "interrupted"
            left_to_daemon = any(p.request.id == request.id and not p.request.attached for p in queue.places(project))
            if not (interrupted and left_to_daemon):
                queue.remove(project, request.id)
            raise


def run_next(project: Project, control: Control) -> list[RunReport]:
    """The daemon's next request, if there still is one when the machine is free. A bisection gives no report."""
    with machine_turn(project, control, "the daemon", lambda: queue.ahead_of(project, None)) as locks:
        disk.keep_reserve(project)
        _recover(project, control, locks)
        if (claimed := queue.claim(project)) is None:
            return []
        request, owned = claimed
        with owned:
            control.cancel, control.deadline = queue.cancel_mark(project, request.id), request.deadline
            if request.bisect:
                bisecting.run_queued(project, request, control, locks)
                return []
            try:
                machines_for(project, request.options)
            except BadInput as error:  # the settings changed while it waited
                control.say(f"run {request.id} is dropped: {error}")
                queue.remove(project, request.id)
                return []
            return _execute(project, request, control, locks, resumable=True)


def _recover(project: Project, control: Control, locks: Sequence[IO[bytes]]) -> None:
    """Ends the runs whose process died and that nobody will resume, and announces what they had found."""
    places = queue.places(project)
    with open_store(project) as store:
        unfinished = grouped(runs.unfinished_runs(store), lambda run: request_of(run.id))
    for request in sorted(unfinished.keys() - {place.request.id for place in places if not place.abandoned}):
        dead = [replace(run, state="stopped", reason="its process died", finished=now()) for run in unfinished[request]]
        with holding_alerts(project, control.say):
            with open_store(project) as store:
                record_ending(store, dead, Ending(watched=False))  # which source it was died with it
            # The next run writes the site again, and tells of what stands in the way.
            with suppress(Exception), open_context(project, project.home, control, request, locks) as context:
                publish_and_upload(context, [run.id for run in dead])
    for place in places:
        if place.abandoned:
            queue.remove(project, place.request.id)


def _execute(
    project: Project, request: Request, control: Control, locks: Sequence[IO[bytes]], *, resumable: bool
) -> list[RunReport]:
    machines = machines_for(project, request.options)
    request = queue.save(project, replace(request, attempts=request.attempts + 1))
    with open_store(project) as store:
        names = [f"{request.id}.{one.name}" for one in machines] if len(machines) > 1 else [request.id]
        machine_runs = [MachineRun(store, one, request, name) for one, name in zip(machines, names, strict=True)]
    with open_context(project, project.home, control, request.id, locks) as context:
        request, present = _measure(context, request, [one for one in machine_runs if not one.ended], control, locks)
        if not resumable and all(isinstance(one.error, BadInput) and not one.done for one in machine_runs):
            raise BadInput("; ".join(dict.fromkeys(str(one.error) for one in machine_runs)))
        disk.keep_reserve(project)
        with holding_alerts(project, context.say):
            reports, goldens = _end(context, request, machine_runs, present)
        if resumes := resumable and any(one.stop == "interrupted" for one in machine_runs):
            queue.save(project, replace(request, attempts=max(1, request.attempts - 1)))
        else:
            for machine_run, report in zip(machine_runs, reports, strict=True):
                if machine_run.stop is None:
                    queue_new_findings(project, request, report.run, context.say)
            queue.remove(project, request.id)
        _tidy(context, goldens, prune=resumable and not resumes)
        return reports


def _measure(
    context: RunContext,
    request: Request,
    machine_runs: Sequence[MachineRun],
    control: Control,
    locks: Sequence[IO[bytes]],
) -> tuple[Request, list[str] | None]:
    """Returns the request with its source, and every study of that source, if it got that far."""
    project, selection, present = context.project, request.options.selection, None
    may_be_side = bool(project.settings.schedule) and request.schedule is None
    side = request.side or (may_be_side and request.options.ref is not None)
    try:
        if request.attempts > queue.MOST_ATTEMPTS:
            raise Failure(f"the run's process died {queue.MOST_ATTEMPTS} times, and it is not tried again")
        if request.source is None:  # otherwise each machine stops for itself, unless it has done its part
            context.tick()
        disk.require_room(project)
        source = request.source
        if source is None or not (project.blobs / source.digest).exists():
            source, watched = freeze(context, request.options.ref)
            request = replace(request, source=source, side=may_be_side and not watched)
            # With no schedule the folder is watched as it stands, edits and all.
            as_it_stands = request.options.ref is None and bool(request.schedule or not looks_back(project.root))
            request = queue.save(project, replace(request, watched=watched or as_it_stands))
        side, present = request.side, studies_of(project.blobs, source)
        for line in choosing.never_run(project, source):
            context.say(line)
        with_goldens = [golden.cell.study for machine_run in machine_runs for golden in machine_run.goldens]
        studies = choosing.studies_matching(project, source, selection.studies, with_goldens)
        choosing.refuse_idle(project, source, selection.studies, with_goldens)
        if selection.studies:
            choosing.refuse_untaken([machine_run.machine for machine_run in machine_runs], studies)
    except (Exception, Stopped) as error:
        for machine_run in machine_runs:
            machine_run.run, machine_run.error = replace(machine_run.run, side=side), error
        return request, present
    for study in studies if project.settings.machine else ():
        if not any(entry.takes([study]) for entry in project.settings.machine):
            context.say(f"no machine measures {study}: it is in no [[machine]] entry's `studies`")
    for machine_run in machine_runs:
        machine_run.run, machine_run.request = replace(machine_run.run, side=side), request
    on_each(control, [(one.machine, partial(one.measure, source, studies, locks=locks)) for one in machine_runs])
    if (selection.cases or selection.variants) and not any(one.done or one.error for one in machine_runs):
        for machine_run in machine_runs:
            machine_run.error = BadInput(NO_CELL)
    return request, present


def _end(
    context: RunContext, request: Request, machine_runs: Sequence[MachineRun], present: list[str] | None
) -> tuple[list[RunReport], list[Golden]]:
    """Also returns the goldens as they now stand, which spares opening the database again."""
    scheduled, source = request.schedule is not None, request.source
    on_demand = on_demand_in(context.project.blobs, source) if source and present else ()
    idle = dict.fromkeys(on_demand, ON_DEMAND) | {name: seen for one in machine_runs for name, seen in one.idle.items()}
    watched = request.watched if source else request.options.ref is None
    with open_store(context.project) as store:
        reports = [runs.load_report(store, machine_run.ending()) for machine_run in machine_runs]
        measured = any(result.status == "ok" for report in reports for result in report.results)
        # Studies that were asked for by name need only one machine that can run them.
        excused = measured and bool(request.options.selection.studies)
        ending = [(report, one.stop) for report, one in zip(reports, machine_runs, strict=True) if not one.ended]
        resting = {one.run.id for one in machine_runs if one.resting}
        undone = {
            report.run.id: _left_undone(report, stop, excused or report.run.id in resting)
            for report, stop in ending
            if scheduled
        }
        # With no webhook, a missing ping is the only word of a machine that is down.
        unheard = not context.project.settings.webhook and (
            any(report.run.state == "failed" for report in reports)
            or any(symptom and symptom.kind == "broken" for symptom in undone.values())
        )
        beat = scheduled and measured and not unheard and all(stop != "interrupted" for _, stop in ending)
        if ending:
            ended = [report.run for report, _ in ending]
            told = record_ending(store, ended, Ending(watched, present if watched else None, idle, undone, beat))
            notices = grouped(told, lambda notice: notice.run)
            reports = [replace(one, notices=tuple(notices.get(one.run.id, one.notices))) for one in reports]
            for notice in (notice for one in reports if one.run.id in notices for notice in one.beyond_results):
                context.say(announcement(notice))
        goldens = current_goldens(store)
        if store.held_by:
            context.say(
                f"{store.held_by} holds the database open, so the results wait in .watchd/spool and go in later"
            )
    publish_and_upload(context, [report.run.id for report in reports])
    for run in (report.run for report in reports):
        context.say(f"run {run.id} {run.state}" + (f": {run.reason}" if run.reason else ""))
    return reports, goldens


def _left_undone(report: RunReport, stop: StopReason | None, excused: bool = False) -> Symptom | None:
    run, nothing = report.run, all(result.status == "skipped" for result in report.results)
    if stop == "deadline":
        # The studies that are left take turns, so their names are no part of the cause.
        if nothing:
            return replace(broken(run, f"nothing was measured: {run.reason}"), mark=stop)
        return Symptom(WHOLE_RUN, "unfinished", run.reason or "", mark=stop, schedule=run.origin)
    if run.state == "finished" and nothing and not excused:
        return broken(run, "nothing was measured: every study was skipped")
    return None


def _tidy(context: RunContext, goldens: Sequence[Golden], *, prune: bool) -> None:
    try:
        tidy_caches(context.project, goldens)
        if prune:
            prune_when_due(context.project)
    except (Failure, OSError) as error:
        context.say(f"tidying up after the run failed: {error}")

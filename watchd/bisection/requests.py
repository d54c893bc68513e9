"""From findings and goldens to bisections: which to queue after a run, and which `watchd bisect` means."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from watchd.config.project import Project
from watchd.errors import BadInput
from watchd.host.control import now
from watchd.judge.findings.symptoms import worst_first
from watchd.records.alerts import Finding
from watchd.records.bisections import BISECTED, BisectRequest
from watchd.records.builds import Selection, digest_of
from watchd.records.requests import Options, Request
from watchd.records.results import Run
from watchd.remote.dispatch import machines_for
from watchd.scheduling import queue
from watchd.store import alerts, runs
from watchd.store.bisections import announced_as_new
from watchd.store.database import Store, open_store
from watchd.store.goldens import current_goldens

NOT_THE_CODE = ("dependencies", "environment")


def queue_new_findings(project: Project, request: Request, run: Run, say: Callable[[str], None]) -> None:
    """One request for each study and golden commit. Asking twice for one run queues nothing more."""
    if project.settings.bisect.budget is None:
        return
    with open_store(project, run.machine.name) as store:
        new = announced_as_new(store, run.id)
        findings = [finding for finding in _open_findings(store, BISECTED) if finding.id in new]
    groups: dict[tuple[str, str | None], list[Finding]] = {}
    for finding in findings:
        if hindrance := _hindrance(finding, run):
            say(f"finding {finding.id} is not bisected: {hindrance}")
        else:
            groups.setdefault((finding.symptom.cell.study, _golden_commit(finding)), []).append(finding)
    for (study, good), group in groups.items():
        asked = replace(_request_for(project, group, run), run=run.id, findings=tuple(finding.id for finding in group))
        machines = tuple(filter(None, [asked.machine]))
        options = replace(request.options, selection=Selection((study,)), ref=None, machines=machines)
        name = f"bisect-{digest_of(run.id, study, good)[:8]}"
        queue.submit(project, Request(name, now(), options, deadline=request.deadline, bisect=asked))
        say(f"bisection {name} of {study} is queued")


def completed(
    project: Project, asked: BisectRequest, options: Options, profile: str | None
) -> tuple[BisectRequest, Options]:
    """Fills in the machine and the commits that were not named. `profile` is the one that the user gave, if any."""
    if asked.good is None and asked.bad is None:
        with open_store(project, asked.machine) as store:
            found = _from_findings(store, asked, options.selection, profile)
        if found:
            return found[0], replace(options, selection=Selection((asked.study,)), profile=found[1].profile)
    able = machines_for(project, replace(options, machines=tuple(filter(None, [asked.machine]))))
    machine = next((one for one in able if one.measures_here or len(able) == 1), None)
    if machine is None:
        raise BadInput(f"choose a machine with --machine: {', '.join(one.name for one in able)}")
    asked = replace(asked, machine=machine.name if machine.entry else None)
    if asked.good:
        return asked, options
    with open_store(project, machine.name) as store:
        goldens = [golden for golden in current_goldens(store) if options.selection.allows(golden.cell)]
    commits = Counter(golden.build.source.commit for golden in goldens if golden.build.source.commit)
    if not commits:
        where = f"on {machine.name}" if machine.entry else "here"
        lack = "its golden came from no commit" if goldens else f"it has no open finding and no golden {where}"
        raise BadInput(f"{asked.study}: {lack}; name a commit with --good")
    return replace(asked, good=commits.most_common(1)[0][0]), options


def _from_findings(
    store: Store, asked: BisectRequest, selection: Selection, profile: str | None
) -> tuple[BisectRequest, Run] | None:
    """The worst finding that can be bisected, with those that share its two commits."""
    findings = [finding for finding in _open_findings(store, asked.kinds) if selection.allows(finding.symptom.cell)]
    seen = {name: runs.named_run(store, name) for name in {finding.run for finding in findings}}
    findings = [finding for finding in findings if profile in (None, seen[finding.run].profile)]
    usable = [finding for finding in findings if not _hindrance(finding, seen[finding.run])]
    if findings and not usable:
        why = _hindrance(findings[0], seen[findings[0].run])
        raise BadInput(
            f"finding {findings[0].id} is not bisected: {why}. --good and --bad name commits to bisect anyway"
        )
    if not usable:
        return None
    run, good = seen[usable[0].run], _golden_commit(usable[0])
    group = [one for one in usable if (one.run, _golden_commit(one)) == (run.id, good)]
    return _request_for(store.project, group, run), run


def _open_findings(store: Store, kinds: Sequence[str]) -> list[Finding]:
    found = (one for one in alerts.findings(store) if one.symptom.kind in kinds)
    return sorted(found, key=lambda finding: worst_first(finding.symptom))


def _golden_commit(finding: Finding) -> str | None:
    return finding.symptom.golden.commit if finding.symptom.golden else None


def _hindrance(finding: Finding, run: Run) -> str | None:
    good, bad = _golden_commit(finding), run.build.source.commit if run.build else None
    if finding.symptom.cause in NOT_THE_CODE:
        return f"its cause is {finding.symptom.cause}"
    if good is None or bad is None:
        return "it has no golden that came from a commit" if bad else "its run measured no commit"
    return "no commit lies between its golden and its run" if good == bad else None


def _request_for(project: Project, findings: Sequence[Finding], run: Run) -> BisectRequest:
    assert run.build
    cells = {finding.symptom.cell.id: finding.symptom.cell for finding in findings}
    kinds = tuple(kind for kind in BISECTED if any(finding.symptom.kind == kind for finding in findings))
    study, good = findings[0].symptom.cell.study, _golden_commit(findings[0])
    asked = BisectRequest(study, good, run.build.source.commit, kinds, tuple(cells[name] for name in sorted(cells)))
    return replace(asked, machine=run.machine.name if project.settings.machine else None)

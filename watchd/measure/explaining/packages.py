"""Finds the package whose upgrade caused a finding, and then its first bad release."""

from dataclasses import dataclass, replace

from watchd.builds.building import Built, ensure_built, identify
from watchd.builds.lockfile import locked_packages, with_lines, with_version
from watchd.builds.venvs import read_lock, releases_between
from watchd.errors import Failure
from watchd.files import put_blob
from watchd.host.context import RunContext
from watchd.judge import causes
from watchd.judge.explanation.search import boundary
from watchd.judge.latency.verdicts import judge_latency
from watchd.judge.outputs.verdicts import against_golden
from watchd.measure.attribution import StudyState
from watchd.measure.checks import check_cells
from watchd.measure.explaining.sides import OutOfTime, Sides
from watchd.measure.timed_cells import TimedCell
from watchd.measure.timing import Timing
from watchd.records.evidence import Check
from watchd.records.explanations import Package
from watchd.records.results import Result


@dataclass
class Search:
    """Runs the golden's code in environments between the golden's and the candidate's."""

    state: StudyState
    sides: Sides
    result: Result
    golden: Built
    bits: bool  # or time

    @property
    def context(self) -> RunContext:
        """One whose work ends at the deadline."""
        context = self.state.pool.context

        def tick() -> None:
            context.tick()
            self.sides.left()

        return replace(context, tick=tick)

    def run(self) -> tuple[Package | None, str | None]:
        """Or why there is none."""
        theirs, ours = self.golden.build, self.state.candidate.build
        if not (theirs.source.lock and ours.source.lock):
            return None, "a side has no [environment] requirements, so its packages can't be tried one by one"
        old, new = (read_lock(self.context.project, side.source) for side in (theirs, ours))
        was, now = locked_packages(old), locked_packages(new)
        names = sorted(name for name in was.keys() | now.keys() if was.get(name) != now.get(name))
        # What is added goes in first, and what is dropped goes out last, so that each environment has all it needs.
        names.sort(key=lambda name: (name in was) + (name not in now))
        pythons = theirs.environment.python, ours.environment.python
        if pythons[0] != pythons[1] and not (with_all := self._is_bad(new) if names else False):
            if with_all is None:
                return None, "the new packages don't run on the golden's Python"
            return Package("python", *pythons, False), None
        if not names:
            return None, "no package has another version"
        good, bad = boundary(len(names), lambda count: self._is_bad(with_lines(old, new, names[:count])))
        if bad - good > 1:
            return None, f"it is one of {causes.listed(names[good:bad])}, which run only together"
        name = names[good]
        found = Package(name, was.get(name, "absent"), now.get(name, "absent"), name not in was or name not in now)
        try:
            return (found if found.first else self._release(found, with_lines(old, new, names[:bad]))), None
        except (Failure, OutOfTime) as error:
            return (
                found,
                f"the releases of {name} were not all tried: {str(error) or 'the time ran out (measure.explain)'}",
            )

    def _release(self, found: Package, lock: str) -> Package:
        between = releases_between(self.context, self.golden.build.source, lock, found.name, found.good, found.bad)
        if between is None:
            return found
        versions = [found.good, *between, found.bad]
        good, bad = boundary(len(versions) - 1, lambda at: self._is_bad(with_version(lock, found.name, versions[at])))
        return Package(found.name, versions[good], versions[bad], bad - good == 1)

    def _is_bad(self, lock: str) -> bool | None:
        """None if it does not run, or can't be told."""
        context, pool, cell = self.context, self.state.pool, self.result.cell
        source = replace(self.golden.build.source, lock=put_blob(context.project.blobs, lock.encode()))
        try:
            built = ensure_built(context, identify(context.project, source))
        except Failure:
            return None
        self.sides.left()
        check = check_cells(pool, built, [cell], "trying packages", artefacts=False)[cell.id]
        rerun = self.state.evidence[cell.id].rerun
        if not isinstance(check, Check) or not isinstance(rerun, Check):
            return None
        if self.bits:
            return against_golden(check, rerun.capture, rerun.capture, context.read).verdict == "changed"
        whole = self.result.latency
        assert whole
        standard = replace(self.state.standards[cell.id], threshold=causes.attribution_threshold(whole), family=1)
        timed, apart = TimedCell(cell, (check, rerun), self.golden, standard), pool.descriptions[built.build.id].apart
        Timing(pool, built, [timed], min(self.state.budget, self.sides.left()), apart).run()
        pool.drop_spares()
        cause, _ = causes.from_crossed_time("dependencies", whole, judge_latency(timed.rounds, timed.series, standard))
        return cause and cause == "dependencies"

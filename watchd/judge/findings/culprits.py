"""Which bisection speaks of a finding."""

from collections.abc import Iterable

from watchd.records.alerts import Finding
from watchd.records.bisections import Bisection, Culprit


def culprit_of(finding: Finding, bisections: Iterable[Bisection]) -> Culprit | None:
    """From the newest of `bisections` that looked at this finding while it was open, and has a suspect."""
    wanted = finding.symptom.cell.id, finding.symptom.kind
    for bisection in sorted(bisections, key=lambda one: one.time, reverse=True):
        in_time = finding.opened <= bisection.time <= (finding.closed or bisection.time)
        for answer in bisection.answers if in_time and bisection.machine in (None, finding.machine) else ():
            if (answer.commit or answer.suspects) and wanted in ((one.cell.id, one.kind) for one in answer.targets):
                about = bisection.commits.get(answer.commit or "")
                names = (about.author, about.subject) if about else (None, None)
                return Culprit(answer.outcome, answer.commit, answer.suspects, *names)
    return None

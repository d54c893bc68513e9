"""Which commits lie between two sources, and which run was the first to hold each."""

from collections.abc import Collection, Sequence

from watchd.records.results import Run
from watchd.records.site import CommitLog


def _ancestry(log: CommitLog, commit: str | None, known: Collection[str] = ()) -> set[str]:
    """The commit with its ancestors, short of those that are `known`."""
    found, waiting = set(), [commit]
    while waiting:
        if (one := waiting.pop()) in log.parents and one not in found and one not in known:
            assert one
            found.add(one)
            waiting += log.parents[one]
    return found


def between(log: CommitLog, before: str | None, after: str | None) -> list[tuple[str, bool]]:
    """Newest first. With each, whether only the earlier source has it, as after a reset or a force-push."""
    if before == after or before not in log.parents or after not in log.parents:
        return []
    old, new = _ancestry(log, before), _ancestry(log, after)
    differing = old ^ new
    return [(commit, commit in old) for commit in log.commits if commit in differing]


def first_holders(log: CommitLog, runs: Sequence[Run]) -> dict[str, Run]:
    """By commit. A main run goes before any side run."""
    found: dict[str, Run] = {}
    for run in sorted(runs, key=lambda run: run.side):
        found |= dict.fromkeys(_ancestry(log, run.build.source.commit if run.build else None, found), run)
    return found

"""Whose change it was: the code's, the packages', or the machine's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from watchd.records.builds import Build, Golden, Machine
from watchd.records.results import Cause, Latency, Result

Factor = Literal["code", "dependencies"]
MOST_LISTED = 6
# An upgrade of one of these brings dozens of others with it, so they are named first.
_FOREMOST = ("python", "torch", "triton", "jax", "jaxlib", "mlx", "numpy", "transformers")
_OTHER: dict[Factor, Factor] = {"code": "dependencies", "dependencies": "code"}
_ALONE = {"code": "the new code with the golden's packages", "dependencies": "the golden's code with the new packages"}
_SHARED = "both sides share one interpreter, so an upgrade's effect on speed shows only if it is gross"


def changes_between(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    names = [name for name in before.keys() | after.keys() if before.get(name) != after.get(name)]
    names.sort(key=lambda name: ((*_FOREMOST, name).index(name), name not in before or name not in after, name))
    return [f"{name} {before.get(name, 'absent')} → {after.get(name, 'absent')}" for name in names]


def package_changes(before: Build, after: Build) -> list[str]:
    then, now = before.environment, after.environment
    return changes_between({"python": then.python, **then.packages}, {"python": now.python, **now.packages})


def drift_since(golden: Golden, build: Build, machine: Machine) -> list[str]:
    """All that differs, besides the code, between when the golden was recorded and `build` on `machine`."""
    then, now = golden.build.environment.compiler, build.environment.compiler
    recorded = golden.build.source.data
    return [
        *changes_between(golden.machine.hardware, machine.hardware),
        *(f"data {path} changed" for path, mark in build.source.data.items() if recorded.get(path, mark) != mark),
        *changes_between(golden.machine.system | then, machine.system | (now or then)),
        *package_changes(golden.build, build),
    ]


def listed(changes: Sequence[str]) -> str:
    more = len(changes) - MOST_LISTED
    return ", ".join(changes[:MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def share_environment(one: Build, other: Build) -> bool:
    return (one.source.python, one.source.lock) == (other.source.python, other.source.lock)


def sharing_note(goldens: Sequence[Golden], candidate: Build) -> str | None:
    """For goldens that have no environment of their own, and so run with whatever is installed today."""
    sharing = [one.build for one in goldens if not one.build.source.lock and share_environment(one.build, candidate)]
    if not sharing:
        return None
    upgrades = max((package_changes(build, candidate) for build in sharing), key=len)
    if upgrades:
        return f"{_SHARED} (since the golden: {listed(upgrades)})"
    return f"{_SHARED}; to see it, set [environment] requirements"


def bits_moved(result: Result) -> bool:
    """Other bits than the golden build gives today."""
    return bool(result.outputs and result.outputs.verdict == "changed" and result.outputs.cause == "code")


def blame_outputs(result: Result, cause: Cause | None, why: str | None) -> Result:
    assert result.outputs
    reason = "; ".join(filter(None, (result.outputs.reason, why))) or None
    return replace(result, outputs=replace(result.outputs, cause=cause, reason=reason))


def blame_latency(result: Result, cause: Cause | None, why: str | None) -> Result:
    assert result.latency
    reason = "; ".join(filter(None, (result.latency.reason, why))) or None
    return replace(result, latency=replace(result.latency, cause=cause, reason=reason))


def from_crossed_bits(alone: Factor, like_golden: bool, like_candidate: bool) -> tuple[Factor, str]:
    """The crossed build differs from the golden in `alone`, and from the candidate in the other factor."""
    if like_golden:
        return _OTHER[alone], f"{_ALONE[alone]} gives the golden's bits"
    if like_candidate:
        return alone, f"{_ALONE[alone]} gives the candidate's bits"
    return "code", f"both count: {_ALONE[alone]} gives yet other bits"


def attribution_threshold(whole: Latency) -> float:
    """`same` rules out twice its threshold, so this one tells whether a factor has half of the whole change."""
    return max(whole.threshold / 2, (whole.change or 0) / 4)


def from_crossed_time(alone: Factor, whole: Latency, crossed: Latency) -> tuple[Factor | None, str]:
    """Both are against the golden. The factor with the larger share is the cause."""
    change, low, high = crossed.mean if whole.statistic == "mean" else (crossed.change, crossed.low, crossed.high)
    if change is None or low is None or high is None:
        return None, f"{_ALONE[alone]} got too few rounds to tell the cause"
    half = (1 + (whole.change or 0)) ** 0.5 - 1
    seen = f"{_ALONE[alone]} is {change:+.1%} [{low:+.1%}, {high:+.1%}]"
    both = low > attribution_threshold(whole) and high < (whole.low or 0) - attribution_threshold(whole)
    if both or low > half or high < half:
        return alone if change > half else _OTHER[alone], f"both count: {seen}" if both else seen
    return None, f"{seen}, which leaves the cause open"

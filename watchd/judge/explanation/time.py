"""Ranks what took longer in the candidate's profile than in the golden's."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from watchd.records.explanations import Count, Flame, Kind, Rise
from watchd.records.results import Latency
from watchd.records.worker_protocol import Node, Profile
from watchd.text import phrases
from watchd.text.explaining import UNACCOUNTED

MOST_RISES = 8
LEAST_SHARE = 0.03
ACCOUNTED = 0.5  # the share of a slowdown that must be found, and that a place must have to be certain
ALIKE = 0.25  # a new place is taken for one that is gone, if their times differ by less than this share
OWN_SECONDS = 1e-4  # of the root's time, this much may be watchd's own work around a call
PYTHON = ("function", "library")
MOST_BOXES = 150
MOST_BOX_DEPTH = 40

Turns = np.ndarray[Any, np.dtype[np.float64]]
Key = TypeVar("Key", bound=Hashable)


class Cost(NamedTuple):
    """A node of either side."""

    side: int
    node: Node
    line: Node | None  # the user's, at or above it
    path: tuple[str, ...]
    seconds: Turns


class Sum(NamedTuple):
    costs: list[Cost]
    turns: Turns  # by side and turn
    golden: float
    candidate: float

    @property
    def rise(self) -> float:
        return self.candidate - self.golden


class Profiles:
    def __init__(self, golden: Profile, candidate: Profile, latency: Latency) -> None:
        overhead = (golden.overhead + candidate.overhead) / 2  # one for both, or its noise would be a rise
        self.costs = [*_costs(0, golden, overhead), *_costs(1, candidate, overhead)]
        self.count = len(golden.nodes[0].seconds)
        self.rare = latency.statistic == "mean"
        change = (latency.mean[0] if self.rare else latency.change) or 0.0
        self.slowdown = (latency.golden_seconds or 0.0) * change
        # Traced Python runs slower. What is shown of it is scaled, so that it is no more than the measured call.
        traced = self.sum([cost for cost in self.costs if cost.node.kind in PYTHON]).candidate
        measured = (latency.golden_seconds or 0.0) + self.slowdown
        self.scale = measured / traced if traced > measured > 0 and not self.rare else 1.0

    def sum(self, costs: list[Cost]) -> Sum:
        turns = np.zeros((2, self.count))
        for cost in costs:
            turns[cost.side] += cost.seconds
        # Other processes only ever add time, so a low quantile is the steadiest.
        centres = turns.mean(1) if self.rare else np.sort(turns)[:, (self.count - 1) // 3]
        return Sum(costs, turns, *map(float, centres))

    def by(self, costs: Iterable[Cost], key: Callable[[Cost], Key]) -> dict[Key, Sum]:
        """Largest rise first."""
        groups = defaultdict(list)
        for cost in costs:
            groups[key(cost)].append(cost)
        sums = {name: self.sum(group) for name, group in groups.items()}
        return dict(sorted(sums.items(), key=lambda item: -item[1].rise))

    def matched(self, costs: Iterable[Cost], key: Callable[[Cost], Key]) -> dict[Key, Sum]:
        """As `by`, but a function that was renamed, or a line that was reworded, keeps its time in the golden."""
        sums = self.by(costs, key)
        new, gone = ([name for name, one in sums.items() if {c.side for c in one.costs} == {side}] for side in (1, 0))
        gaps = [(abs(sums[n].rise + sums[g].rise) / sums[n].rise, n, g) for n in new if sums[n].rise > 0 for g in gone]
        for gap, ours, theirs in sorted(gaps, key=lambda one: one[0]):
            if gap < ALIKE and ours in new and theirs in sums:
                new.remove(ours)
                sums[ours] = self.sum(sums[ours].costs + sums.pop(theirs).costs)
        return dict(sorted(sums.items(), key=lambda item: -item[1].rise))

    def rises(self, *, device: bool, host: bool) -> tuple[tuple[Rise, ...], str | None]:
        """And what is in doubt. Without `host`, the cell's clock sees only the device."""
        costs = [cost for cost in self.costs if cost.node.kind != "wait" and not (device and cost.node.kind == "root")]
        kernels = [cost for cost in costs if cost.node.kind == "kernel"]
        # The host works while the device does, so its time counts only if the kernels' does not explain it.
        if device and kernels and (not host or self.sum(kernels).rise >= ACCOUNTED * self.slowdown):
            costs = kernels
        # A turn's total has every disturbance in it, and a single row's seldom has one.
        parts = sum(found.rise for found in self.by(costs, lambda cost: _row(cost, set())).values())
        whole = max(self.slowdown, parts, 1e-12)
        libraries = self.by((cost for cost in costs if cost.node.kind == "library"), lambda cost: cost.node.name)
        named = {name for name, found in libraries.items() if found.rise >= ACCOUNTED * whole}
        rows = self.matched(costs, lambda cost: _row(cost, named))
        large = [(key, found) for key, found in rows.items() if found.rise >= LEAST_SHARE * whole][:MOST_RISES]
        whole = max(whole, sum(found.rise for _, found in large))  # others fell
        # A place that fell may have moved its work to the first.
        second = max([0.0, *(found.rise for _, found in large[1:]), *(-found.rise for found in rows.values())])
        rises = tuple(self._rise(*key[:2], found, whole, second) for key, found in large)
        # Rows that fell may be what rose under another name.
        net = max(self.sum(costs).rise, sum(found.rise for found in rows.values() if _steady(found)))
        if rises and net >= ACCOUNTED * self.slowdown:
            return rises, None
        seen = f"it shows {phrases.amount(max(net, 0), 's')} of the {phrases.amount(self.slowdown, 's')}"
        unsure = tuple(replace(rise, certain=False) for rise in rises)
        return unsure, f"{UNACCOUNTED}: {seen}"

    def _rise(self, name: str, kind: Kind, found: Sum, whole: float, second: float) -> Rise:
        """Lines move, so they are matched by their function and text."""
        functions = self.matched(found.costs, lambda cost: cost.line and (_file(cost.line), cost.line.name))
        function = next(iter(functions.values()))
        lines = self.matched(function.costs, lambda cost: cost.line and cost.line.code)
        best, *others = lines.values()
        costliest = max((cost for cost in best.costs if cost.side), key=lambda cost: cost.seconds.sum(), default=None)
        line = costliest.line if costliest else None
        own = [cost for cost in found.costs if cost.node.name == name]
        golden, candidate = (_number(sum(cost.node.calls for cost in own if cost.side == side)) for side in (0, 1))
        alone = min(function.rise, best.rise) >= ACCOUNTED * found.rise and all(
            2 * abs(o.rise) < best.rise for o in others
        )
        certain = found.rise >= max(ACCOUNTED * whole, 2 * second) and alone and _steady(found) and not self.rare
        where, code = (line.where, line.code) if line else (None, None)
        share = round(min(1.0, found.rise / whole), 3)
        was, now = (seconds * (self.scale if kind == "function" else 1) for seconds in (found.golden, found.candidate))
        return Rise(name, kind, where, was, now, (golden, candidate), share, code, certain)

    def calls(self, test: Callable[[Cost], bool]) -> dict[str, list[float]]:
        found: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for cost in filter(test, self.costs):
            found[cost.node.name][cost.side] += cost.node.calls
        return found

    def counts(self) -> list[Count]:
        def total(name: str, test: Callable[[Cost], bool]) -> Count:
            calls = self.calls(test).values()
            return Count(name, *(_number(sum(pair[side] for pair in calls)) for side in (0, 1)))

        on_device = any(cost.node.name.startswith("Memcpy") for cost in self.costs)
        copies = ("Memcpy",) if on_device else ("aten::copy_", "copy")
        return [
            total("synchronisations", lambda cost: bool(cost.line) and cost.node.name.endswith("Synchronize")),
            total("copies", lambda c: c.node.kind in ("operator", "kernel") and c.node.name.startswith(copies)),
        ]

    def flame(self, *, device: bool) -> tuple[Flame, ...]:
        """Of the kernels' time, if it rose on a device; else of the host's."""
        kernels = [cost for cost in self.costs if cost.node.kind == "kernel"]
        on_device = device and kernels and self.sum(kernels).rise >= ACCOUNTED * self.slowdown
        costs = kernels if on_device else [cost for cost in self.costs if not device or cost.node.kind != "kernel"]
        costs = [one._replace(seconds=one.seconds * self.scale) if one.node.kind in PYTHON else one for one in costs]
        totals: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
        for path, found in self.by(costs, lambda cost: cost.path[:MOST_BOX_DEPTH]).items():
            for length in range(1, len(path) + 1):
                totals[path[:length]][0] += found.golden
                totals[path[:length]][1] += found.candidate
        widest = sorted(totals, key=lambda path: (-max(totals[path]), len(path)))[:MOST_BOXES]
        rounded = {path: [float(f"{time:.4g}") for time in totals[path]] for path in sorted(widest)}
        return tuple(Flame(len(path) - 1, phrases.shorten(path[-1], 120), *two) for path, two in rounded.items())


def _costs(side: int, profile: Profile, overhead: float) -> Sequence[Cost]:
    costs: list[Cost] = []
    for node in profile.nodes:
        above = costs[node.parent] if node.parent >= 0 else None
        line = node if node.kind == "function" else above.line if above else None
        # PyTorch's two wrappers around each module would be most of a flame graph's height.
        wrapper = node.name.endswith(("._wrapped_call_impl", "._call_impl"))
        inline = bool(above and above.node.name == node.name)  # a comprehension has its function's name
        path = (*(above.path if above else ()), *[node.name] * (not (wrapper or inline)))
        ours = node.events * overhead if above else OWN_SECONDS
        costs.append(Cost(side, node, line, path, np.maximum(np.array(node.seconds) - ours, 0)))
    return costs


def _row(cost: Cost, named: set[str]) -> tuple[str, Kind, str]:
    """A library's function counts for the user's that called it, unless it has most of the slowdown by itself."""
    node = cost.line if cost.line and cost.node.kind == "library" and cost.node.name not in named else cost.node
    return (
        node.name,
        "kernel" if node.kind == "kernel" else "operator" if node.kind == "operator" else "function",
        _file(node),
    )


def _file(node: Node) -> str:
    return (node.where or "").rpartition(":")[0]


def _steady(found: Sum) -> bool:
    """Whether three in four of the turns show the change, and half of it in the typical turn."""
    changes = np.sort((found.turns[1] - found.turns[0]) * np.sign(found.rise))
    return bool(changes[(len(changes) - 1) // 4] > 0 and np.median(changes) >= abs(found.rise) / 2)


def _number(value: float) -> float:
    return round(value) if abs(value - round(value)) < 0.005 else round(value, 2)

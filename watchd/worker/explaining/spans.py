"""Lays what a framework's profiler saw over what the tracer saw, and writes both as a trace for Perfetto."""

import json
from bisect import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from watchd.worker.explaining.places import Place
from watchd.worker.explaining.tracer import Branch, Segment, Tracer

SKEW = 50_000  # nanoseconds by which the two clocks may disagree
MOST_EVENTS = 8000
MOST_DRAWN = 50_000


class Span(NamedTuple):
    name: str
    kind: str
    start: int
    end: int
    lane: str = ""  # spans of one lane nest. Those of the unnamed one run in turn with Python
    launched: int | None = None  # of a kernel: when the host sent it
    frames: tuple[tuple[str, Place], ...] = ()  # the user's functions that it was compiled from, outermost first


def overlay(tracer: Tracer, spans: Sequence[Span]) -> None:
    """Each span becomes a branch below the line that started it, and takes its time out of Python's."""
    segments, starts = tracer.segments, [segment[0] for segment in tracer.segments]
    open_in: dict[str, list[tuple[Span, Branch]]] = {}
    covered = []
    for span in sorted(spans, key=lambda span: (span.launched or span.start, -span.end)):
        on_host, margin = span.launched is None, min(SKEW, (span.end - span.start) // 4)
        if on_host and not span.lane and bisect(starts, span.end - margin) - bisect(starts, span.start + margin) > 1:
            continue  # it calls back into Python, of which the tracer knows more
        above = open_in.setdefault(span.lane if on_host else "", [])
        while above and above[-1][0].end < (span.launched or span.end):
            above.pop()
        moment = span.launched or (span.start + span.end) // 2
        _, until, running = segments[bisect(starts, moment) - 1]
        if not above and on_host and not span.lane and not starts[0] <= moment <= segments[-1][1]:
            continue  # before or after the calls
        parent = tracer.root if span.frames or moment > until + SKEW else running
        for name, place in span.frames:
            parent = tracer.child(parent, name, "function", place)
        branch = tracer.child(above[-1][1] if above and not span.frames else parent, span.name, span.kind, Place())
        branch.calls += 1
        branch.own += span.end - span.start
        if on_host and above:
            above[-1][1].own -= span.end - span.start
        elif on_host:
            covered.append((span.start, span.end))
        above += [(span, branch)] * on_host
    _uncover(segments, starts, covered)


def _uncover(segments: Sequence[Segment], starts: Sequence[int], covered: list[tuple[int, int]]) -> None:
    done = 0
    for start, end in sorted(covered):
        start, done = max(start, done), max(end, done)
        for first, last, branch in segments[max(0, bisect(starts, start) - 1) : bisect(starts, end)]:
            branch.own -= max(0, min(last, end) - max(first, start))


def perfetto(segments: Sequence[Segment], spans: Sequence[Span]) -> bytes:
    """Chrome's trace format. The shortest spans are left out of a long trace."""
    longest = sorted((*_calls(segments[:MOST_DRAWN]), *spans), key=lambda span: span.start - span.end)[:MOST_EVENTS]
    zero, lanes = min((span.start for span in longest), default=0), dict[str, int]()
    events: list[dict[str, object]] = [
        {"name": span.name, "cat": span.kind, "ph": "X", "pid": 1}
        | {"tid": lanes.setdefault(span.lane or "operators", len(lanes) + 1)}
        | {"ts": (span.start - zero) / 1e3, "dur": (span.end - span.start) / 1e3}
        for span in sorted(longest, key=lambda span: (span.start, -span.end))
    ]
    events += [{"name": "thread_name", "ph": "M", "pid": 1, "tid": n, "args": {"name": s}} for s, n in lanes.items()]
    return json.dumps({"traceEvents": events}, separators=(",", ":")).encode()


def _calls(segments: Sequence[Segment]) -> Iterator[Span]:
    running: list[tuple[Branch, int]] = []
    last = 0
    for start, end, branch in segments:
        path = []
        while branch.parent:
            path.append(branch.entry)
            branch = branch.parent
        path.reverse()
        while len(running) > len(path) or (running and running[-1][0] is not path[len(running) - 1]):
            ended, since = running.pop()
            yield Span(ended.name, ended.kind, since, last, "Python")
        running += [(entry, start) for entry in path[len(running) :]]
        last = end
    yield from (Span(entry.name, entry.kind, since, last, "Python") for entry, since in running)

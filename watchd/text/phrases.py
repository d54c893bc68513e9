"""Numbers and verdicts in words, the same in the terminal, on pages and in messages."""

import re
from datetime import UTC, datetime

from watchd.records.explanations import Accuracy
from watchd.records.results import Difference, Figure, Latency, Outputs, Reference, Result

MOST_ULP = 1_000_000  # past this the count says nothing that the absolute error doesn't
WIDEST_SPEEDUP = 10  # the factor between the ends of an interval that is still shown
SPEEDS = {"faster": "faster", "slower": "slower", "inconclusive": "not told apart"}
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it can't move a cursor or start a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shorten(text: str, most: int) -> str:
    """Cuts the middle, since long names often differ only at their ends."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-(most - most * 2 // 3 - 1) :]}"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def moment(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def number(value: float) -> str:
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e15 else f"{value:.3g}"


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "–"
    scales = {
        "s": ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")),
        "B": ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")),
    }.get(unit, ((1, unit),))
    scale, name = next((step for step in scales if abs(value) >= step[0] * 0.9995), scales[-1])
    return f"{number(value / scale)} {name}".rstrip()


def rate(kind: str, value: float) -> str:
    steps = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))
    scale, prefix = next((step for step in steps if value >= step[0]), steps[-1])
    unit = {"bytes": "B/s", "operations": "op/s"}.get(kind, " items/s" if prefix else "items/s")
    return f"{number(value / scale)} {prefix}{unit}"


def percent(change: float) -> str:
    return f"{change:+,.0%}" if abs(change) >= 1 else f"{change:+z.1%}"


def step_size(change: float | None) -> str:
    return "from zero" if change is None else percent(change)


def change(centre: float | None, low: float | None, high: float | None) -> str:
    if centre is None:
        return ""
    return percent(centre) + ("" if low is None or high is None else f" [{percent(low)}, {percent(high)}]")


def time_and_change(result: Result) -> tuple[str, str]:
    if (found := result.latency) is None:
        return "", ""
    time = amount(found.seconds, "s") + " interpreted" * result.interpreted
    return time, "the golden's build" if _timed_alone(found) else change(found.change, found.low, found.high)


def latency_word(result: Result) -> str:
    """The verdict on its time, or else why it has none."""
    if result.status != "ok":
        return "vanished" if result.vanished else result.status
    return result.latency.verdict if result.latency else ""


def _timed_alone(found: Latency) -> bool:
    """Its change of zero was not measured."""
    return not found.paired and found.verdict == "same"


def resources(result: Result) -> str:
    had = ((result.threads, "thread"), (result.devices, "GPU"))
    return ", ".join(count(number, noun) for number, noun in had if number)


def speedup(reference: Reference | None) -> str:
    if reference is None or reference.speedup is None:
        return ""
    low, high, text = reference.low, reference.high, f"{number(reference.speedup)}×"
    if low is None or high is None:
        return text
    # Two or three rounds can decide a gross difference, but give an interval that says nothing.
    if high > WIDEST_SPEEDUP * low or (reference.speed in ("faster", "slower") and low <= 1 <= high):
        return f"about {text}"
    return f"{text} [{number(low)}, {number(high)}]"


def agreement(reference: Reference | None, judged: Outputs | None = None) -> str:
    if reference is None or reference.bit_equal is None:
        return ""
    if reference.bit_equal:
        return "bit-equal"
    how = "off by up to" if judged and judged.verdict == "wrong" else "within"
    return "not bit-equal" + ("" if reference.max_abs is None else f" ({how} {reference.max_abs:.2g})")


def against_reference(result: Result) -> str:
    """Both things that a reviewer asks of a candidate: is it faster, and is it bit-equal?"""
    if result.reference is None:
        return ""
    untimed = "no speed-up measured" if result.latency else "not timed"
    speed = untimed if result.reference.speedup is None else SPEEDS.get(result.reference.speed or "")
    return ", ".join(filter(None, (speed, agreement(result.reference, result.outputs) or "bits not compared")))


def speedup_and_words(result: Result) -> str:
    """With a comma between, since "0.5× slower" would say something else."""
    return ", ".join(filter(None, (speedup(result.reference), against_reference(result))))


def latency(found: Latency, interpreted: bool = False) -> str:
    text, label = change(found.change, found.low, found.high), " (interpreted)" if interpreted else ""
    if _timed_alone(found):
        return f"the golden's own build, {amount(found.seconds, 's')}{label}"
    if found.statistic == "mean":
        text += " in the mean (some calls are slower; the median hides them)"
    elif found.golden_seconds is not None:
        text += f", {amount(found.golden_seconds, 's')} → {amount(found.seconds, 's')}"
    if found.verdict == "inconclusive":
        seen = f"its {found.rounds} rounds could catch a change of {found.detectable:.1%}" if found.detectable else None
        return "; ".join(filter(None, (text, found.reason, seen))) + label
    return "; ".join(filter(None, (text + label, found.reason, found.cause and f"cause: {found.cause}")))


def figure_name(name: str) -> str:
    ours = {"first_call": "first call", "first_in_process": "first call in a process", "peak_memory": "peak memory"}
    ours |= {"import_time": "import time", "import_memory": "import memory", "host_time": "host time"}
    ours |= {"host_leak": "host leak", "device_leak": "device leak", "late_call": "late call"}
    return f"stage {name[6:]}" if name.startswith("stage:") else ours.get(name, name)


def figure_label(cell: str, name: str) -> str:
    return f"{cell} ({figure_name(name)})"


def step_word(worse: bool | None) -> str:
    return "moved" if worse is None else "worse" if worse else "better"


def figure(found: Figure) -> str:
    how = found.reason or change(found.change, found.low, found.high)
    kind = "" if found.kind == "measured" else f" ({found.kind})"
    values = f"{amount(found.golden, found.unit)} → {amount(found.value, found.unit)}"
    return f"{figure_name(found.name)}{kind} {how}, {values}"


def difference(found: Difference, *, brief: bool = False) -> str:
    parts = [found.mismatch] if found.mismatch else []
    if found.differing:
        parts.append(f"{found.differing:,} of {count(found.elements, 'element')} differ{'s' * (found.differing == 1)}")
    if found.outside and found.outside != found.differing:
        parts.append(f"{found.outside:,} past the tolerance")
    if found.max_ulp is not None and found.max_ulp <= MOST_ULP:
        parts.append(f"max {found.max_ulp:,} ULP")
    errors = [("max abs", found.max_abs)]
    errors += [] if brief else [("mean abs", found.mean_abs), ("relative", found.relative)]
    parts += [f"{name} {value:.2g}" for name, value in errors if value]
    if not brief and found.cosine is not None:
        parts.append(f"cosine {found.cosine:.6f}")
    if found.nonfinite_expected or found.nonfinite_actual:
        parts.append(f"non-finite {found.nonfinite_expected:,} → {found.nonfinite_actual:,}")
    if found.argmax_moved or (found.argmax_moved is not None and not brief):
        parts.append("argmax moved" if found.argmax_moved else "argmax unmoved")
    return (f"output {found.output}: " if found.output else "") + ", ".join(parts)


def positions(found: Difference, width: int = 156) -> str:
    """As many as fit."""
    parts = [f"{list(at.index) if at.index else 'value'} {at.expected} → {at.actual}" for at in found.first]
    while len(parts) > 1 and len("; ".join(parts)) > width:
        parts.pop()
    return shorten("; ".join(parts), width)


def first_differences(found: Outputs, most: int) -> tuple[list[Difference], str]:
    """Any change of structure and so many outputs, and words for those that are left."""
    arrays = [one for one in found.differences if not one.structural]
    more = max(found.count, len(arrays)) - len(arrays[:most])
    shown = [one for one in found.differences if one.structural] + arrays[:most]
    totals = [f"max abs {found.max_abs:.2g}"] if found.max_abs else []
    totals += [f"{found.nonfinite:,} non-finite"] if found.nonfinite else []
    overall = f" (in all: {', '.join(totals)})" if totals else ""
    return shown, f"and {count(more, 'more output')}{overall}" if more else ""


def outputs(found: Outputs) -> str:
    shown, more = first_differences(found, 1)
    parts = (difference(one, brief=True) for one in shown)
    cause = found.cause and f"cause: {found.cause}"
    return "; ".join(filter(None, (found.reason, *parts, more, accuracy(found.accuracy), cause)))


def accuracy(found: Accuracy | None) -> str:
    if found is None:
        return ""
    verdict = {"worse": "accuracy fell", "same": "as accurate as before", "better": "accuracy rose"}[found.verdict]
    was, now = ("non-finite" if error is None else f"{error:.2g}" for error in (found.golden, found.candidate))
    places = [*([f"{found.rows:,} rows"] if found.rows else []), *([f"output {found.output}"] if found.output else [])]
    return f"{verdict} (relative error {was} → {now}{' in ' * bool(places)}{' of '.join(places)})"

"""An explanation in words, the same in the terminal, on pages and in messages."""

from watchd.records.explanations import Choice, Count, Divergence, Explanation, KernelChange, Package, Rise
from watchd.text.phrases import amount, number, shorten

LONGEST_NAME = 80
# Reasons that are findings in themselves, and so belong in the one line.
UNACCOUNTED = "the profile does not account for the slowdown"
VANISHES = "watching makes the difference vanish"


def time_line(found: Explanation | None) -> str:
    """Empty if nothing was found."""
    if found is None:
        return ""
    parts = [package(found.time_package)] if found.time_package else []
    if found.time:
        first = found.time[0]
        parts.append(_one_line(found.time) or rise(first))
        parts += [kernel(one, brief=True) for one in found.kernels or () if one.name == first.name]
    parts += [*map(count, (found.counts or ())[:2]), UNACCOUNTED * (UNACCOUNTED in (found.reason or ""))]
    return "; ".join(filter(None, parts))


def _one_line(rises: tuple[Rise, ...]) -> str:
    """A slow line may run many operators, of which none has much of the slowdown."""
    first = rises[0]
    share = min(1.0, sum(one.share for one in rises if one.where == first.where))
    if first.certain or not first.where or first.share >= 0.5 or share < 0.5:
        return ""
    return (
        f"perhaps {share:.0%} of it at {first.where}, led by {shorten(first.name, LONGEST_NAME)} with {first.share:.0%}"
    )


def bits_line(found: Explanation | None, *, unstable: bool = False) -> str:
    if found is None:
        return ""
    parts = [package(found.bits_package)] if found.bits_package else []
    if found.only_choices and found.choices:
        parts.append(f"only by an autotuner's choice: {choice(found.choices[0])}")
    elif found.bits:
        parts.append(divergence(found.bits, unstable=unstable))
        parts += [kernel(one, brief=True) for one in found.kernels or () if one.name == found.bits.operator]
    elif VANISHES in (found.reason or ""):
        parts.append(f"{VANISHES}: look at compiled code, races and uninitialised memory")
    return "; ".join(filter(None, parts))


def rise(found: Rise) -> str:
    calls = f", {pair(*found.calls)} calls" if found.calls[0] != found.calls[1] else ""
    times = f"{amount(found.golden, 's') if found.golden else 0} → {amount(found.candidate, 's')}"
    place = f"{shorten(found.name, LONGEST_NAME)}{_at(found.where)}"
    return f"{'' if found.certain else 'perhaps '}{found.share:.0%} of it in {place} ({times}{calls})"


def divergence(found: Divergence, *, unstable: bool = False) -> str:
    name = f"`{shorten(found.code or '', LONGEST_NAME)}`" if found.kind == "function" else found.operator
    place = name + (f" in {found.module}" if found.module else "") + _at(found.where)
    doubt = "" if found.certain else "perhaps "
    if unstable:
        return f"{doubt}first fails to repeat at {place}"
    if found.removed:
        return f"{doubt}it leaves out the golden's {place}"
    instead = (
        f", where the golden runs {shorten(found.golden, 120)}" if found.golden and found.kind != "function" else ""
    )
    return f"{doubt}first differs at {place}{instead}"


def _at(where: str | None) -> str:
    return f" at {where}" if where else ""


def pair(golden: float, candidate: float) -> str:
    return number(golden) if golden == candidate else f"{number(golden)} → {number(candidate)}"


def kernel(found: KernelChange, *, brief: bool = False) -> str:
    """With `brief`, only what the line on its time does not say."""
    if found.changed[0] in ("added", "removed"):
        return "" if brief else f"{shorten(found.name, LONGEST_NAME)} was {found.changed[0]}"
    aspects = " and ".join("autotuned choice" if one == "choice" else one for one in found.changed)
    facts = [" → ".join(found.launch)] if found.launch else []
    for name, two in (("registers", found.registers), ("spills", found.spills)):
        facts += [f"{pair(*two)} {name}"] if two and not (brief and two[0] == two[1]) else []
    return f"{'its' if brief else found.name + ': its'} {aspects} changed" + (f" ({', '.join(facts)})" if facts else "")


def choice(found: Choice) -> str:
    return f"{found.name} took {found.candidate} in place of {found.golden}"


def count(found: Count) -> str:
    return f"{pair(found.golden, found.candidate)} {found.name}"


def package(found: Package) -> str:
    if "absent" in (found.good, found.bad):
        return f"{found.name} was {'added' if found.good == 'absent' else 'removed'}"
    if found.first:
        return f"{found.name} {found.bad} is the first bad release, after {found.good}"
    return f"{found.name}, between {found.good} and {found.bad}"

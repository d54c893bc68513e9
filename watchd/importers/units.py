"""Units: one for each dimension, so that a series may go from ms to µs, but not from ms to MB."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from watchd.importers.measurements import Better, tidy

_SMALL = {"": 0, "m": -3, "milli": -3, "u": -6, "μ": -6, "micro": -6, "n": -9, "nano": -9, "p": -12, "pico": -12}
_LARGE = {"": 0, "k": 1, "kilo": 1, "m": 2, "mega": 2, "g": 3, "giga": 3, "t": 4, "tera": 4, "p": 5, "peta": 5}
_BINARY = {"ki": 1, "kibi": 1, "mi": 2, "mebi": 2, "gi": 3, "gibi": 3, "ti": 4, "tebi": 4}
_TIMES = {
    **{
        prefix + word: Decimal(10) ** power
        for prefix, power in _SMALL.items()
        for word in ("s", "sec", "secs", "second", "seconds")
    },
    **{f"{prefix}s": Decimal(10) ** _SMALL[prefix] for prefix in ("milli", "micro", "nano")},
    **dict.fromkeys(("min", "mins", "minute", "minutes"), Decimal(60)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), Decimal(3600)),
}
_CALLS = ("op", "ops", "operation", "operations", "it", "iter", "iters", "iteration", "iterations", "call", "calls")
_COUNTED = {
    "B": ("b", "byte", "bytes"),
    "bit": ("bit", "bits"),
    "ops": _CALLS,
    "FLOP": ("flop", "flops"),
    "tokens": ("tok", "toks", "token", "tokens"),
    "items": ("item", "items", "elem", "elems", "element", "elements"),
    "req": ("req", "reqs", "request", "requests"),
}
_AMOUNTS = {
    prefix + gap + word: (name, Decimal(base) ** power)
    for name, words in _COUNTED.items()
    for word in words
    for base, prefixes in ((1000, _LARGE), (1024, _BINARY))
    for prefix, power in prefixes.items()
    for gap in ("", " ")
} | dict.fromkeys(("%", "percent", "pct"), ("%", Decimal(1)))
_RATES = {"hz": "ops/s", "fps": "frames/s", "qps": "queries/s", "rps": "req/s", "tps": "tx/s", "iops": "ops/s"}
_RATE = re.compile(r"[kmgtp]? ?(hz|hertz|[bfipqrsw]ps|tps|[rt]pm|iops|ups|teps|baud)|speed-?up|ipc|mfu|accuracy")
# Work for each of these is a rate or an efficiency, though for each token or byte it is a cost.
_SPENT = {*_TIMES, "day", "w", "kw", "watt", "j", "joule", "kwh", "wh", "$", "usd", "dollar"}
_DEVICES = {"gpu", "tpu", "cpu", "chip", "core", "device", "node", "socket", "thread", "sm", "card", "rank"}
_COSTS = {"$", "€", "usd", "eur", "j", "errors", "failures", "misses", "faults", "drops", "timeouts"}


@dataclass(frozen=True)
class Unit:
    name: str
    scale: Decimal = Decimal(1)
    better: Better | None = None  # what a time or a rate implies
    known: bool = True
    guessed: bool = False  # `better` is only likely, so --better overrules it
    count: Decimal | None = None  # its scale in a series of `ops`, for a rate that can also be read as a count

    @property
    def dimension(self) -> str:
        return re.sub(r"(?<=\w\w)s\b", "", self.name.casefold())

    def convert(self, value: float) -> float:
        """In decimal, so that 1.1 ms and 0.0011 s are one number."""
        return value if self.scale == 1 else float(Decimal(repr(value)) * self.scale)


@lru_cache(maxsize=4096)
def parse_unit(text: str) -> Unit:
    plain = unicodedata.normalize("NFKC", tidy(text)).rstrip(". ")
    # The one place where letter case counts: Gb/s and Gbps are bits, GB/s and GBps are bytes.
    spelled = re.sub(r"^([kKMGT])b(?=/s|ps$)", r"\1bit", plain).casefold()
    if rate := re.fullmatch(r"([kmgtp]) ?i?ops", spelled):  # TOPS and kIOPS
        count = _AMOUNTS.get(spelled, ("", None))[1]
        return Unit("ops/s", Decimal(1000) ** _LARGE[rate[1]], "higher", guessed=True, count=count)
    spelled = re.sub(r"(?<=flop)s$|(?:(?<=bit)|(?<=b))ps$", "/s", _RATES.get(spelled, spelled))
    top, _, bottom = re.sub(r"[ _]per[ _]| ?/ ?", "/", " ".join(spelled.split())).partition("/")
    bottom = "" if bottom in (*_CALLS, "loop", "run") else bottom
    if top in _TIMES:
        return Unit("s" + f"/{bottom}" * bool(bottom), _TIMES[top], "lower")
    name, scale = _AMOUNTS.get(top, (top, Decimal(1)))
    if bottom in _TIMES:
        cost = top in _COSTS
        name = f"{name if name not in ('', '1') else 'ops'}/s"
        return Unit(name, scale / _TIMES[bottom], "lower" if cost else "higher", guessed=cost)
    if top in _AMOUNTS and not bottom:
        return Unit(name, scale)
    return Unit(plain, better="higher", guessed=True) if _is_rate(top, bottom) else Unit(plain, known=False)


def _is_rate(top: str, bottom: str) -> bool:
    """Such as MHz, tokens/s/GPU, TFLOPS/W or img s^-1. These are stored as they are written."""
    top, per = re.sub(r" ?[(\[].*", "", top), set(re.findall(r"[^\W\d_]+|\$", bottom))
    inverse = re.search(r"(?<![a-z])(s|sec|min|h)\^?[-−]1$", top)
    throughput = top.endswith("ops") and (not per or per & _DEVICES) and top in _AMOUNTS
    return top not in _COSTS and bool(per & _SPENT or inverse or throughput or _RATE.fullmatch(top))

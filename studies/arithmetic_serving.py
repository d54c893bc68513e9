"""Simulations of serving the arithmetic model: continuous batching, a paged cache, and prefix caching."""

from collections.abc import Callable, Iterator
from typing import Any

from kernels.arithmetic import serving
from kernels.arithmetic.serving import Request, Tally
from watchd import Study

Policy = Callable[[list[Request]], Tally]
POLICIES: dict[str, tuple[str, Policy, Policy]] = {  # what is counted; without the technique; with it
    "continuous_batching": ("slot-steps", serving.static_batching, serving.continuous_batching),
    "paged_cache": ("cache positions at the peak", serving.reserved_cache, serving.paged_cache),
    "prefix_caching": ("prompt positions", serving.full_prefill, serving.prefix_caching),
}

study = Study(
    grid={"simulation": list(POLICIES), "requests": [256]},
    full={"simulation": list(POLICIES), "requests": [16384]},
    timed=False,
)


@study.setup
def inputs(requests: int) -> list[Request]:
    return serving.queued_requests(requests)


@study.reference
def plain(queue: list[Request], simulation: str) -> Tally:
    return POLICIES[simulation][1](queue)


@study.variant(check=lambda ours, theirs: theirs["useful"] == ours["useful"] <= ours["spent"])
def improved(queue: list[Request], simulation: str) -> Tally:
    return POLICIES[simulation][2](queue)


@study.metric(kind="simulated")
def spent(output: Tally) -> int:
    return output["spent"]


@study.metric(kind="simulated", better="higher")
def utilisation(output: Tally) -> float:
    return output["useful"] / output["spent"]


@study.summary
def savings(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """Simulated, not measured: what each technique saves."""
    for ours in (cell for cell in cells if cell.variant == "improved"):
        for theirs in (cell for cell in cells if cell.case == ours.case and cell is not ours):
            yield ours.case | {
                "counts": POLICIES[ours.case["simulation"]][0],
                "plain": int(theirs.figures["spent"]),
                "improved": int(ours.figures["spent"]),
                "saved": f"{1 - ours.figures['spent'] / theirs.figures['spent']:.1%}",
                "utilisation": f"{theirs.figures['utilisation']:.0%} → {ours.figures['utilisation']:.0%}",
            }

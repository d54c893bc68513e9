"""What the drafter's screens share: sizes, the way they are timed, and a table of their candidates."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Any

import torch

from kernels.device import INTERPRETED
from kernels.drafter.model import Size
from watchd import Skip, Study

SMALL = Size(
    width=128,
    stages=1,
    heads=2,
    channels=128,
    window=16,
    query_rank=128,
    groups=2,
    group_rank=64,
    experts=6,
    inner=128,
    vocabulary=256,
    bias_rank=16,
    frequent=32,
)
ROWS = (1, 2, 3, 4, 5, 10, 15, 20)
REQUESTS = (1, 2, 3, 4)
# Sums in another order may round to the next bf16 number.
ONE_ROUNDING = 2**-7


def size_of(size: str) -> Size:
    if INTERPRETED and size == "full":
        raise Skip("the full size needs a CUDA GPU")
    return SMALL if size == "small" else Size()


def screen(quick: Sequence[dict[str, Any]], full: Sequence[dict[str, Any]], **options: Any) -> Study:
    """The interpreter's time says nothing of which candidate is faster, so it only checks outputs."""
    usual = {
        "context": torch.inference_mode,
        "clock": "wall" if INTERPRETED else "graph",
        "timed": not INTERPRETED,
        "threshold": 0.02,  # of a few microseconds
        "compilers": 1 if INTERPRETED else 8,
    }
    study = Study(
        [{"size": "small"} | case for case in quick], full=[{"size": "full"} | case for case in full], **usual | options
    )
    study.summary(candidates)
    return study


def candidates(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """Each candidate against the current operator, over all cases."""
    compared = [cell for cell in cells if cell.bit_equal is not None]
    for variant in dict.fromkeys(cell.variant for cell in compared):
        own = [cell for cell in compared if cell.variant == variant]
        row = {"candidate": variant, "bit-equal": f"{sum(cell.bit_equal for cell in own)} of {len(own)}"}
        if speedups := [cell.speedup for cell in own if cell.speedup]:
            row |= {
                "faster": f"{sum(cell.speed == 'faster' for cell in own)} of {len(speedups)}",
                "slower": f"{sum(cell.speed == 'slower' for cell in own)} of {len(speedups)}",
                "speed-up": f"{geometric_mean(speedups):.3f}",
                "least": f"{min(speedups):.3f}",
                "most": f"{max(speedups):.3f}",
            }
        yield row

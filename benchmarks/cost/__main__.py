"""python -m benchmarks.cost FOLDER PART...: times whole commands with default settings. Run nothing else meanwhile.

Parts for a CPU: no-edit, many-cells, ten-edits.
For a Hopper GPU: eight-cells, one-percent, swiglu, block_attention, drafter.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.cost import cpu, gpu
from benchmarks.usage import parser_for

PARTS: dict[str, Callable[[Path], None]] = {
    "no-edit": cpu.no_edit,
    "many-cells": cpu.many_cells,
    "ten-edits": cpu.ten_edits,
    "eight-cells": gpu.eight_cells,
    "one-percent": gpu.one_percent,
    **{family: partial(gpu.full_profile, family) for family in ("swiglu", "block_attention", "drafter")},
}

if __name__ == "__main__":
    parser = parser_for(__doc__, "folder")
    parser.add_argument("parts", nargs="+", choices=PARTS)
    asked = parser.parse_args()
    for part in asked.parts:
        PARTS[part](asked.folder)

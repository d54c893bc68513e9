"""The GPU kernels against their targets, from the JSON of runs of their studies.

watchd trigger swiglu block_attention 'drafter*' --profile full --json > run.json
python -m benchmarks.kernels run.json
"""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.usage import parser_for

Cell = dict[str, Any]

GRAPH = {"mode": "graph", "weights": "cold"}
MODEL = {"kv_heads": 1, "dtype": "bf16"}
WIDE = {"dtype": "fp32", "passes": "both"}
BASELINES = ("sdpa", "sdpa_cudnn", "manual", "flex", "flex_flash")
# A title, a study, its cases, our variant, and the variants whose best it is held against.
CONTESTS: list[tuple[str, str, dict[str, Any], str, Sequence[str]]] = [
    ("fused SwiGLU against PyTorch", "swiglu", GRAPH, "fused", ["torch"]),
    ("fused SwiGLU against a pure read", "swiglu", GRAPH, "fused", ["read"]),
    ("block attention, forward", "block_attention", MODEL | {"passes": "forward"}, "triton", BASELINES),
    ("block attention, with backward", "block_attention", MODEL | {"passes": "both"}, "triton", BASELINES),
    ("block attention, with backward in fp32", "block_attention", WIDE, "triton", ["manual"]),
    ("wo_a in fp8 against bf16", "drafter_wo", {}, "current", ["torch"]),
    ("RMSNorm", "drafter_norm", {}, "current", ["torch"]),
    ("window attention", "drafter_attention", {}, "current", ["torch"]),
    ("mixes", "drafter_mixes", {}, "current", ["torch"]),
    ("experts", "drafter_experts", {}, "grouped", ["torch"]),
    ("trellis against fp16 weights", "drafter_material", {}, "packed", ["ahead", "ahead_torch"]),
]


def ratios(cells: list[Cell], ours: str, rivals: Sequence[str]) -> list[float]:
    """For each case in which all were timed: how many times as fast ours is. Speed-ups are paired, unlike times."""
    cases: dict[str, dict[str, float]] = {}
    for cell in cells:
        if cell["status"] == "ok" and cell["latency"]:
            speedup = cell["reference"]["speedup"] if cell["reference"] else 1.0
            cases.setdefault(repr(cell["case"]), {})[cell["variant"]] = speedup
    whole = [case for case in cases.values() if all(case.get(name) for name in (ours, *rivals))]
    return [case[ours] / max(case[name] for name in rivals) for case in whole]


def main(paths: Sequence[str]) -> None:
    results = [cell for path in paths for cell in json.loads(Path(path).read_text())["results"]]
    print("| kernel | against | cases | times as fast, geometric mean | least | most |\n|---|---|---|---|---|---|")
    for title, study, case, ours, rivals in CONTESTS:
        cells = [cell for cell in results if cell["study"] == study and case.items() <= (cell["case"] or {}).items()]
        ran = [name for name in rivals if any(cell["variant"] == name and cell["latency"] for cell in cells)]
        found = ratios(cells, ours, ran) if ran else []
        figures = [f"{of(found):.3f}" if found else "" for of in (geometric_mean, min, max)]
        print("|", " | ".join((title, ", ".join(ran), str(len(found)), *figures)), "|")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("reports", nargs="+")
    main(parser.parse_args().reports)

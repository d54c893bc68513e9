"""SwiGLU at decoding sizes: one fused Triton kernel against two matmuls and PyTorch's element-wise steps."""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

import torch
from torch.nn.functional import linear, silu

from kernels.device import DEVICE, INTERPRETED
from kernels.swiglu import fused_swiglu, read_weights, skinny_matmul
from watchd import Skip, Study

SHAPES = {  # (N, K)
    "small": (32, 256),
    "astrai_1b": (6912, 1536),
    "llama2_7b": (11008, 4096),
    "llama3_8b": (14336, 4096),
    "llama2_13b": (13824, 5120),
    "gpt_neox_20b": (16384, 6144),
}
MODELS = list(SHAPES)[1:]
# Only the smallest model's weights fit in an L2 cache, so only they can be warm.
WEIGHTS = [(shape, "cold") for shape in MODELS] + [("astrai_1b", "warm")]

study = Study(
    grid={"shape": ["small"], "m": [1, 8], "mode": ["eager"], "weights": ["warm"]},
    full=[
        {"shape": shape, "m": m, "mode": mode, "weights": weights}
        for shape, weights in WEIGHTS
        for m in (1, 2, 4, 8)
        for mode in ("eager", "graph")
    ],
    context=torch.inference_mode,
    clock=lambda mode: "wall" if INTERPRETED else {"eager": "event", "graph": "graph"}[mode],
    cold=lambda weights: "rotate" if weights == "cold" else False,
    work=lambda shape: {"bytes": 2 * 2 * SHAPES[shape][0] * SHAPES[shape][1]},
    threshold=0.05 if INTERPRETED else None,  # the interpreter's time says little of a kernel's
    budget={"quick": 60},
    compilers=1 if INTERPRETED else 8,
)


@study.setup
def inputs(shape: str, m: int) -> tuple[torch.Tensor, ...]:
    if INTERPRETED and shape in MODELS:
        raise Skip("a model's shape needs a CUDA GPU")
    n, k = SHAPES[shape]
    # Gates are then normal too, and reach the tails in which a slightly wrong sigmoid shows.
    x = torch.empty(m, k, dtype=torch.bfloat16, device=DEVICE).normal_()
    up, gate = (torch.empty(n, k, dtype=torch.bfloat16, device=DEVICE).normal_(std=k**-0.5) for _ in range(2))
    return x, up, gate


@study.reference(name="torch")
def unfused(x: torch.Tensor, up: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    return linear(x, up) * silu(linear(x, gate))


# Outputs are about 0.6. The reference rounds four times to bf16, each by up to 0.4%.
@study.variant(rtol=0.025, atol=1e-4)
def gemm_chain(x: torch.Tensor, up: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    return skinny_matmul(x, up) * silu(skinny_matmul(x, gate))


@study.variant(rtol=0.025, atol=1e-4)
def fused(x: torch.Tensor, up: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    return fused_swiglu(x, up, gate)


@study.variant(check=False, advisory=True)
def read(x: torch.Tensor, up: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    return read_weights(up, gate)


@study.summary
def gains(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """The fused kernel against the best unfused variant, and against a pure read of the weights."""
    for ours in (cell for cell in cells if cell.variant == "fused" and cell.speedup):
        others = {cell.variant: cell for cell in cells if cell.case == ours.case}
        # Through speed-ups, which are paired; the reference's own is 1.
        speedups = {name: cell.speedup for name, cell in others.items() if cell.speedup} | {"torch": 1.0}
        best = max(("torch", "gemm_chain"), key=lambda name: speedups.get(name, 0))
        label = ", interpreted" if ours.interpreted else ""
        yield ours.case | {
            "best unfused": best,
            f"gain{label}": f"{ours.speedup / speedups[best] - 1:+.1%}",
            "launches": ours.figures.get("launches"),
            f"share of a pure read{label}": f"{ours.speedup / speedups['read']:.1%}" if "read" in speedups else None,
            f"GB/s{label}": ours.rates["bytes"] / 1e9,
            f"pure read GB/s{label}": others["read"].rates["bytes"] / 1e9 if "read" in speedups else None,
        }


@study.summary
def means(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """The fused kernel against PyTorch with cold weights, in geometric mean."""
    for mode in ("eager", "graph"):
        cold = [cell for cell in cells if cell.case["mode"] == mode and cell.case["weights"] == "cold"]
        if ratios := [cell.speedup for cell in cold if cell.variant == "fused" and cell.speedup]:
            yield {"mode": mode, "cases": len(ratios), "times as fast": geometric_mean(ratios), "least": min(ratios)}

"""A pure read of SwiGLU's weights: the least time that a launch can take."""

import torch

from kernels.operands import admit_next, await_inputs, overlapped, require

# isort: split
import triton
import triton.language as tl


def read_weights(up: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    """Sums of both weights, block by block: the least work that reads all their bytes, launched like the others."""
    require("up", up, torch.bfloat16, ("N", "K"), up)
    require("gate", gate, torch.bfloat16, up.shape, up)
    block = 8192
    out = torch.empty(triton.cdiv(up.numel(), block), dtype=torch.float32, device=up.device)
    _read_kernel[(len(out),)](up, gate, out, up.numel(), BLOCK=block, num_warps=8, **overlapped())
    return out


@triton.jit
def _read_kernel(
    first: tl.tensor, second: tl.tensor, out: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    one = tl.load(first + at, at < size, 0.0, eviction_policy="evict_first")
    other = tl.load(second + at, at < size, 0.0, eviction_policy="evict_first")
    tl.store(out + tl.program_id(0), tl.sum(one.to(tl.float32) + other.to(tl.float32)))

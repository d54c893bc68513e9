"""RMSNorm: x / √(mean(x²) + ε) · gain, in bf16 with fp32 sums. One program holds a whole row."""

import torch

from kernels.operands import empty_bf16, require

# isort: split
import triton
import triton.language as tl

EPSILON = 1e-6
WARPS = 8
WIDEST = 32768


def rms_norm(x: torch.Tensor, gain: torch.Tensor, *, warps: int = WARPS) -> torch.Tensor:
    require("x", x, torch.bfloat16, ("rows", "width"), x)
    rows, width = x.shape
    require("gain", gain, torch.bfloat16, (width,), x)
    if width > WIDEST:
        raise ValueError(f"a row must fit in registers, so its width must be at most {WIDEST}, not {width}")
    # Two powers of two, since padding 5120 to one would waste three lanes in eight.
    head = triton.next_power_of_2(width + 1) // 2
    out, tail = empty_bf16(x.shape, x), triton.next_power_of_2(max(1, width - head))
    _norm_kernel[(rows,)](x, gain, out, width, head, tail, EPSILON, num_warps=warps)
    return out.bfloat16()


@triton.jit
def _norm_kernel(
    x: tl.tensor,
    gain: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD: tl.constexpr,
    TAIL: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    row, first, second = tl.program_id(0) * WIDTH, tl.arange(0, HEAD), HEAD + tl.arange(0, TAIL)
    head, tail = tl.load(x + row + first), tl.load(x + row + second, second < WIDTH, 0.0)
    # Asked for before the sum, so that the row waits for memory only once.
    head_gain, tail_gain = tl.load(gain + first), tl.load(gain + second, second < WIDTH, 0.0)
    head, tail = head.to(tl.float32), tail.to(tl.float32)
    scale = tl.rsqrt((tl.sum(head * head) + tl.sum(tail * tail)) / WIDTH + EPSILON)
    tl.store(out + row + first, head * scale * head_gain.to(tl.float32))
    tl.store(out + row + second, tail * scale * tail_gain.to(tl.float32), second < WIDTH)

"""What Triton kernels share: checks of operands, overlapped launches, and bf16 under the interpreter."""

from collections.abc import Sequence

import torch

from kernels.device import INTERPRETED

# isort: split
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

COMPILED = tl.constexpr(not INTERPRETED)


def require(name: str, tensor: torch.Tensor, dtype: torch.dtype, shape: Sequence[int | str], on: torch.Tensor) -> None:
    """A name in `shape` stands for any length but zero. `on` is a tensor whose device it must share."""
    fits = (got > 0 if isinstance(want, str) else got == want for got, want in zip(tensor.shape, shape, strict=True))
    if tensor.dim() != len(shape) or not all(fits):
        raise ValueError(f"{name} must be ({', '.join(map(str, shape))}), not {tuple(tensor.shape)}")
    if tensor.dtype != dtype:
        raise ValueError(f"{name} must be {dtype}, not {tensor.dtype}")
    if not tensor.is_contiguous():
        raise ValueError(f"{name} must be contiguous, but has the strides {tensor.stride()}")
    if tensor.device != on.device:
        raise ValueError(f"{name} must be on {on.device}, not {tensor.device}")
    if tensor.numel() >= 2**31:
        raise ValueError(f"{name} has {tensor.numel():,} elements, and 32-bit offsets reach fewer")


def empty_bf16(shape: Sequence[int], on: torch.Tensor) -> torch.Tensor:
    """For a kernel to fill; call `.bfloat16()` on it then. The interpreter's own cast does not round to nearest."""
    return torch.empty(shape, dtype=torch.float32 if INTERPRETED else torch.bfloat16, device=on.device)


def row_block(rows: int) -> int:
    """Rows of activations in one of Hopper's warp-group instructions, which Triton uses from 16."""
    return 16 if rows <= 16 else 32


def capability() -> int:
    """90 for Hopper, and 0 under the interpreter."""
    return 0 if INTERPRETED else int(triton.runtime.driver.active.get_current_target().arch)


def overlapped() -> dict[str, bool]:
    """Lets Hopper set a launch up while the kernel before it ends. The kernel must call `await_inputs`."""
    able = capability() >= 90
    return {"OVERLAP": able, "launch_pdl": able}


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_wait()


@triton.jit
def admit_next(OVERLAP: tl.constexpr) -> None:
    """Best called late: the next kernel's programs take whatever room is free, and would crowd onto a few SMs."""
    if OVERLAP:
        gdc_launch_dependents()


@triton.jit
def prefetch(pointers: tl.tensor) -> None:
    """Into the L2 cache, which all kernels share, so it is safe before `await_inputs`."""
    if COMPILED:
        tl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [pointers], tl.int32, is_pure=False, pack=1)


@triton.jit
def operand(values: tl.tensor) -> tl.tensor:
    """Ready for `tl.dot` in bf16, in which the interpreter computes garbage."""
    return values.to(tl.bfloat16) if COMPILED else values.to(tl.float32)

"""Training attention over a prefix and chunks of actions: a Triton kernel against SDPA, matmuls and FlexAttention."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch

from kernels.block_attention import baselines
from kernels.block_attention.fused import block_attention
from kernels.device import INTERPRETED
from studies._block_attention import (
    MAIN,
    MODEL_SHAPES,
    SHIPPED_SHAPES,
    atol,
    need_compiler,
    need_flash,
    need_flex,
    need_gpu_and_16_bits,
    operands,
    operations,
    read_shapes,
    rtol,
    run,
    skip_if_refused,
)
from watchd import Study

if not INTERPRETED:  # workers load side by side, but make their first calls in turns
    importlib.import_module("torch._inductor.compile_fx")

Tensors = list[torch.Tensor]
Outputs = dict[str, torch.Tensor]

OWN_SHAPES = read_shapes(Path(__file__).with_name("block_attention_shapes.json"))
SHAPES = SHIPPED_SHAPES | OWN_SHAPES
FLASH = {"BACKEND": "FLASH"}
PASSES = ("forward", "both")
POINTS = [
    *((name, 1, "bf16") for name in MODEL_SHAPES),
    *((MAIN, kv_heads, dtype) for kv_heads, dtype in ((8, "bf16"), (1, "fp32"), (8, "fp32"))),
    *((name, shape.kv_heads, shape.dtype) for name, shape in OWN_SHAPES.items()),
]

study = Study(
    grid={"shape": ["small"], "kv_heads": [1], "dtype": ["bf16"], "passes": PASSES},
    full=[
        {"shape": shape, "kv_heads": kv_heads, "dtype": dtype, "passes": passes}
        for shape, kv_heads, dtype in POINTS
        for passes in PASSES
    ],
    env={"TORCHINDUCTOR_COMPILE_THREADS": "1"},  # workers compile side by side, so a pool in each only costs its start
    clock="wall" if INTERPRETED else "graph",
    timed=lambda passes: passes == "forward" or not INTERPRETED,  # an interpreted backward pass takes seconds
    work=lambda shape, passes: operations(SHAPES[shape], passes),
    threshold=0.1 if INTERPRETED else None,  # the interpreter's time says little of a kernel's
    budget={"quick": 30},
    compilers=14,
)


@study.setup
def inputs(shape: str, kv_heads: int, dtype: str) -> Tensors:
    return operands(SHAPES[shape], kv_heads, dtype)


def with_dense_masks(tensors: Tensors, *, shape: str) -> tuple[Any, ...]:
    return tensors, baselines.dense_masks(SHAPES[shape].mask, tensors[0].dtype, tensors[0].device)


def for_manual(tensors: Tensors, *, shape: str) -> tuple[Any, ...]:
    need_compiler()
    return with_dense_masks(tensors, shape=shape)


def for_flex(tensors: Tensors, *, shape: str, passes: str) -> tuple[Any, ...]:
    need_flex(passes)
    return tensors, baselines.block_mask(SHAPES[shape].mask, passes == "both", tensors[0].device)


def for_cudnn(tensors: Tensors, *, shape: str, dtype: str, passes: str) -> tuple[Any, ...]:
    need_gpu_and_16_bits("cuDNN's attention", dtype)
    _, masks = with_dense_masks(tensors, shape=shape)
    skip_if_refused("cuDNN", lambda: run(baselines.sdpa_cudnn, tensors, passes, masks))
    return tensors, masks


def for_flash(tensors: Tensors, *, shape: str, dtype: str, passes: str) -> tuple[Any, ...]:
    need_gpu_and_16_bits("FlashAttention", dtype)
    need_flash()
    # A block of the mask is the rows of one of its programs, which are twice as many from Blackwell on.
    rows = 128 if torch.cuda.get_device_capability()[0] < 10 else 256
    blocks = baselines.block_mask(SHAPES[shape].mask, passes == "both", tensors[0].device, (rows, 128))
    skip_if_refused("FlashAttention", lambda: run(baselines.flex, tensors, passes, blocks, FLASH))
    return tensors, blocks


def leeway(shape: str, dtype: str, passes: str) -> dict[str, float]:
    return atol(SHAPES[shape], dtype, passes)


# SDPA's backward pass adds with atomics. Inductor picks the layout of a reduction by timing it, in manual's softmax
# and in the row sums of flex's backward pass.
@study.reference(prepare=with_dense_masks, atol=leeway, rtol=rtol, deterministic=False)
def sdpa(tensors: Tensors, masks: Any, *, passes: str) -> Outputs:
    return run(baselines.sdpa, tensors, passes, masks)


@study.variant(prepare=for_cudnn, atol=leeway, rtol=rtol, deterministic=False)
def sdpa_cudnn(tensors: Tensors, masks: Any, *, passes: str) -> Outputs:
    return run(baselines.sdpa_cudnn, tensors, passes, masks)


@study.variant(prepare=for_manual, atol=leeway, rtol=rtol, deterministic=False)
def manual(tensors: Tensors, masks: Any, *, passes: str) -> Outputs:
    return run(baselines.manual, tensors, passes, masks)


@study.variant(prepare=for_flex, atol=leeway, rtol=rtol, deterministic=False)
def flex(tensors: Tensors, blocks: Any, *, passes: str) -> Outputs:
    return run(baselines.flex, tensors, passes, blocks)


@study.variant(prepare=for_flash, atol=leeway, rtol=rtol, deterministic=False, advisory=True)
def flex_flash(tensors: Tensors, blocks: Any, *, passes: str) -> Outputs:
    return run(baselines.flex, tensors, passes, blocks, FLASH)


def action_gradients_agree(output: Outputs, reference: Outputs, shape: str, dtype: str) -> None:
    """Only their own chunk reaches the actions' keys, so their gradients are small enough to hide in `atol`."""
    for name in sorted(output.keys() & {"dk", "dv"}):
        ours, theirs = (side[name][:, :, SHAPES[shape].mask.prefix :].float() for side in (output, reference))
        error, size = (ours - theirs).norm(), theirs.norm()
        assert error <= 1.5 * rtol(dtype) * size + 1e-6, f"the actions' {name} is off by {error / size:.1%}"


@study.variant(atol=leeway, rtol=rtol, check=action_gradients_agree)
def triton(tensors: Tensors, *, shape: str, passes: str) -> Outputs:
    return run(block_attention, tensors, passes, SHAPES[shape].mask)


def _contests(cells: list[Any]) -> Iterator[tuple[Any, Any, float]]:
    """For each case: our cell, the best other, and how many times as fast ours is."""
    for ours in (cell for cell in cells if cell.variant == "triton" and cell.speedup):
        # Through speed-ups, which are paired; the reference's own is 1.
        others = [cell for cell in cells if cell.case == ours.case and cell is not ours]
        if rivals := [(cell.speedup or 1.0, cell) for cell in others if cell.speedup or cell.variant == "sdpa"]:
            speedup, best = max(rivals, key=lambda rival: rival[0])
            yield ours, best, ours.speedup / speedup


def _mebibytes(cell: Any) -> float | None:
    peak = cell.figures.get("peak_memory")
    return None if peak is None else peak / 2**20


@study.summary
def gains(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """The Triton kernel against the best of the others."""
    for ours, best, ratio in _contests(cells):
        label = ", interpreted" if ours.interpreted else ""
        yield ours.case | {
            f"µs{label}": ours.seconds * 1e6,
            "best other": best.variant,
            "its µs": best.seconds * 1e6,
            f"times as fast{label}": ratio,
            "peak MiB": _mebibytes(ours),
            "its peak MiB": _mebibytes(best),
        }


@study.summary
def means(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """The same in geometric mean, over the model's shapes at 1 KV head in bf16."""
    for passes in PASSES:
        cases = [{"shape": shape, "kv_heads": 1, "dtype": "bf16", "passes": passes} for shape in MODEL_SHAPES]
        if ratios := [ratio for ours, _, ratio in _contests(cells) if ours.case in cases]:
            yield {
                "passes": passes,
                "shapes": len(ratios),
                "times as fast": geometric_mean(ratios),
                "least": min(ratios),
            }

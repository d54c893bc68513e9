"""FlexAttention on block attention: the mask's block sizes against presets of kernel options."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from kernels.block_attention import baselines
from kernels.device import DEVICE
from studies._block_attention import MAIN, SHIPPED_SHAPES, atol, need_flex, operands, operations, rtol, run
from watchd import Skip, Study

Tensors = list[torch.Tensor]
Outputs = dict[str, torch.Tensor]


def options(forward: tuple[int, ...], backward: tuple[int, ...]) -> dict[str, int]:
    names = [f"fwd_{name}" for name in ("BLOCK_M", "BLOCK_N", "num_stages", "num_warps")]
    names += [f"bwd_{name}" for name in ("BLOCK_M1", "BLOCK_N1", "BLOCK_M2", "BLOCK_N2", "num_stages", "num_warps")]
    return dict(zip(names, forward + backward, strict=True))


BWD_32X64 = options((32, 64, 2, 4), (32, 64, 64, 32, 3, 4))
# An action row's blocks are not contiguous, so these may give wrong answers.
CONTIGUOUS = BWD_32X64 | {"ROWS_GUARANTEED_SAFE": True, "BLOCKS_ARE_CONTIGUOUS": True}
PRESETS = {
    "default": {},
    "torch_default_explicit": options((32, 64, 2, 4), (32, 64, 64, 32, 1, 4)),
    "bwd_32x64": BWD_32X64,
    "bwd_32x128": options((32, 64, 2, 4), (32, 128, 128, 32, 3, 8)),
    "bwd_64x64": options((64, 64, 3, 4), (64, 64, 64, 64, 3, 4)),
    "bwd_64x128": options((64, 128, 3, 4), (64, 128, 128, 64, 3, 8)),
    "contig_safe": CONTIGUOUS,
    "contig_prescale": CONTIGUOUS | {"PRESCALE_QK": True},
    "contig_write_dq_false": CONTIGUOUS | {"WRITE_DQ": False},
}

study = Study(
    grid={"shape": ["small"], "passes": ["forward"], "query_block": [64], "key_block": [64, 128]},
    full={"shape": [MAIN], "passes": ["both"], "query_block": [16, 32, 64, 128], "key_block": [32, 64, 128]},
    env={"TORCHINDUCTOR_COMPILE_THREADS": "1"},  # workers compile side by side, so a pool in each only costs its start
    clock="graph" if DEVICE == "cuda" else "wall",
    work=lambda shape, passes: operations(SHIPPED_SHAPES[shape], passes),
    budget={"quick": 30},
    compilers=14,
    on_demand=True,
)


@study.setup
def inputs(shape: str) -> Tensors:
    return operands(SHIPPED_SHAPES[shape], 1, "bf16")


def leeway(shape: str, passes: str) -> dict[str, float]:
    return atol(SHIPPED_SHAPES[shape], "bf16", passes)


def for_sdpa(tensors: Tensors, *, shape: str) -> tuple[Any, ...]:
    return tensors, baselines.dense_masks(SHIPPED_SHAPES[shape].mask, tensors[0].dtype, tensors[0].device)


@study.reference(prepare=for_sdpa, atol=leeway, rtol=rtol("bf16"), deterministic=False)
def sdpa(tensors: Tensors, masks: Any, *, passes: str) -> Outputs:
    return run(baselines.sdpa, tensors, passes, masks)


def for_flex(preset: str, tensors: Tensors, *, case: dict[str, Any]) -> tuple[Any, ...]:
    if PRESETS[preset] and DEVICE == "cpu":
        raise Skip("kernel options need a CUDA GPU")
    # Known ahead, unlike a failure to compile, which costs a fresh worker.
    for option, tile in PRESETS[preset].items():
        if "_BLOCK_" in option and (block := case["query_block" if "_BLOCK_M" in option else "key_block"]) % tile:
            raise Skip(f"its {option} of {tile} does not divide the mask's block of {block}")
    need_flex(case["passes"])
    mask, sizes = SHIPPED_SHAPES[case["shape"]].mask, (case["query_block"], case["key_block"])
    return tensors, baselines.block_mask(mask, case["passes"] == "both", tensors[0].device, sizes), PRESETS[preset]


def flex(tensors: Tensors, blocks: Any, settings: dict[str, int], *, passes: str) -> Outputs:
    return run(baselines.flex, tensors, passes, blocks, settings)


for name in PRESETS:
    prepare = partial(for_flex, name)
    study.variant(flex, name=name, prepare=prepare, atol=leeway, rtol=rtol("bf16"), deterministic=False, advisory=True)


@study.summary
def best(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """The fastest right preset for each size of block, the best of all first."""
    winners: dict[tuple[int, int], Any] = {}
    for cell in sorted((cell for cell in cells if cell.variant in PRESETS and cell.speedup), key=lambda c: -c.speedup):
        winners.setdefault((cell.case["query_block"], cell.case["key_block"]), cell)
    for (query, key), cell in winners.items():
        figures = {"µs": cell.seconds * 1e6, "times as fast as sdpa": cell.speedup}
        yield {"query_block": query, "key_block": key, "preset": cell.variant, **figures}

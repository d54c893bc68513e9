"""What the block attention studies share: shapes, inputs, passes and tolerances."""

import json
import os
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernels.block_attention.mask import Mask
from kernels.device import DEVICE
from watchd import Skip

HEADS, HEAD_SIZE = 8, 256
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
MOST_CPU_TOKENS = 256
REFUSALS = ("No available kernel", "No execution plans", "No valid execution plans", "cannot be used", "not supported")


@dataclass(frozen=True)
class Shape:
    batch: int
    mask: Mask
    kv_heads: int = 1
    dtype: str = "bf16"


MODEL_SHAPES = {
    f"b{batch}_p{prefix}_c{chunks}": Shape(batch, Mask(prefix, chunks))
    for batch, prefix, chunks in (
        (4, 700, 5),
        (2, 700, 5),
        (1, 700, 5),
        (4, 512, 5),
        (4, 896, 5),
        (4, 700, 1),
        (4, 700, 8),
    )
}
MAIN = "b4_p700_c5"
SHIPPED_SHAPES = {"small": Shape(1, Mask(13, 2, 5)), **MODEL_SHAPES}
LEAST = {"batch": 1, "prefix_len": 0, "action_blocks": 0, "action_block_size": 1}
REQUIRED, OPTIONAL = ("name", *LEAST), ("kv_heads", "dtype")


def read_shapes(path: Path) -> dict[str, Shape]:
    """A user's shapes by name; none if there is no such file."""
    if not path.exists():
        return {}
    try:
        entries = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise ValueError(f"{path.name} is not valid JSON: {error}") from None
    if not isinstance(entries, list):
        raise ValueError(f"{path.name} must hold a list of shapes, as in [{{...}}, {{...}}]")
    shapes: dict[str, Shape] = {}
    for number, entry in enumerate(entries, 1):
        try:
            shape = _shape(entry)
            if entry["name"] in shapes or entry["name"] in SHIPPED_SHAPES:
                raise ValueError(f"the name {entry['name']!r} is taken")
        except ValueError as error:
            raise ValueError(f"{path.name}, shape {number}: {error}") from None
        shapes[entry["name"]] = shape
    return shapes


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"an object has {repeated[0]!r} twice")
    return dict(pairs)


def _shape(entry: Any) -> Shape:
    if not isinstance(entry, dict):
        raise ValueError(f"it must be an object with {', '.join(REQUIRED)}, not {json.dumps(entry)}")
    if unknown := [key for key in entry if key not in REQUIRED + OPTIONAL]:
        raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(REQUIRED + OPTIONAL)}")
    if missing := [key for key in REQUIRED if key not in entry]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    if not isinstance(entry["name"], str) or not entry["name"].strip():
        raise ValueError(f"name must be some text, not {json.dumps(entry['name'])}")
    batch, prefix, chunks, chunk = (_whole(key, entry[key], least) for key, least in LEAST.items())
    kv_heads, dtype = _whole("kv_heads", entry.get("kv_heads", 1), 1), entry.get("dtype", "bf16")
    if HEADS % kv_heads:
        raise ValueError(f"kv_heads must divide the {HEADS} query heads, and {kv_heads} does not")
    if dtype not in list(DTYPES):
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {json.dumps(dtype)}")
    return Shape(batch, Mask(prefix, chunks, chunk), kv_heads, dtype)


def _whole(key: str, value: Any, least: int) -> int:
    if type(value) not in (int, float) or value % 1 or value < least:
        raise ValueError(f"{key} must be a whole number, at least {least}, not {json.dumps(value)}")
    return int(value)


def operands(shape: Shape, kv_heads: int, dtype: str) -> list[Tensor]:
    """q, k, v and the output's gradient. Scores have unit variance, so a row's weights span a factor of hundreds."""
    if DEVICE == "cpu" and shape.batch * shape.mask.length > MOST_CPU_TOKENS:
        raise Skip(f"over {MOST_CPU_TOKENS} tokens need a CUDA GPU")
    return [
        torch.randn(shape.batch, heads, shape.mask.length, HEAD_SIZE, dtype=DTYPES[dtype], device=DEVICE)
        for heads in (HEADS, kv_heads, kv_heads, HEADS)
    ]


def need_compiler() -> None:
    if DEVICE == "cpu" and not shutil.which(os.environ.get("CXX", "g++")):
        raise Skip("torch.compile needs a C++ compiler on a CPU: install g++, or set CXX")


def need_flex(passes: str) -> None:
    if DEVICE == "cpu" and passes == "both":
        raise Skip("FlexAttention has no backward pass on a CPU")
    need_compiler()


def need_gpu_and_16_bits(backend: str, dtype: str) -> None:
    if DEVICE == "cpu":
        raise Skip(f"{backend} needs a CUDA GPU")
    if dtype == "fp32":
        raise Skip(f"{backend} takes only bf16 and fp16")


def need_flash() -> None:
    if not (find_spec("flash_attn") and find_spec("flash_attn.cute")):
        raise Skip("FlexAttention's FlashAttention back end needs the package flash-attn-4, which is not installed")


def skip_if_refused(backend: str, call: Callable[[], object]) -> None:
    """What a back end takes depends on the card and on its version, and only a call tells."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            call()
        except RuntimeError as error:
            if not any(words in str(error) for words in REFUSALS):
                raise
            # SDPA gives its reasons as warnings, also for the back ends that were turned off.
            reasons = [str(one.message) for one in warned if "cudnn" in str(one.message).lower()]
            reasons = [reason.split(" (Triggered")[0] for reason in reasons if "not used because" not in reason]
            raise Skip(f"{backend} refuses this case: {' '.join(reasons) or str(error).splitlines()[0]}") from None


def run(attend: Callable[..., Tensor], tensors: list[Tensor], passes: str, *settings: Any) -> dict[str, Tensor]:
    *inputs, dout = tensors
    if passes == "forward":
        return {"out": attend(*inputs, *settings)}
    # New leaves in each call: autograd ties a leaf to the stream of its first use, and a graph's capture has its own.
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = attend(*leaves, *settings)
    dq, dk, dv = torch.autograd.grad(out, leaves, dout)
    return {"out": out.detach(), "dq": dq, "dk": dk, "dv": dv}


def operations(shape: Shape, passes: str) -> dict[str, int]:
    """Visible pairs only: two matmuls forward; backward, two for dQ and two for the pairs that reach dK and dV."""
    pairs = shape.mask.visible + (shape.mask.visible + shape.mask.learning) * (passes == "both")
    return {"operations": 4 * shape.batch * HEADS * HEAD_SIZE * pairs}


def rtol(dtype: str) -> float:
    return {"bf16": 0.02, "fp16": 0.004, "fp32": 0.0002}[dtype]


def atol(shape: Shape, dtype: str, passes: str) -> dict[str, float]:
    """At a prefix of 700, bf16 errs by under 0.01; one wrong key in a row moves each output by 0.09 or more."""
    growth = (700 / min(max(shape.mask.prefix, 16), 700)) ** 0.5  # a mean over fewer keys is larger
    sizes = {"out": 1.25} if passes == "forward" else {"out": 1.25, "dq": 1.75, "dk": 2.0, "dv": 2.0}
    return {name: size * growth * rtol(dtype) for name, size in sizes.items()}

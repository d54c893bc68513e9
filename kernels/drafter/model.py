"""The drafter's sizes, and its weights, which are drawn from PyTorch's global generator."""

from dataclasses import dataclass, replace

import torch

from kernels.drafter.experts import Experts
from kernels.drafter.fp8 import SIDE, Fp8, quantise
from kernels.drafter.mixes import NUMBERS, STREAMS
from kernels.drafter.picking import Bias, cached_bias
from kernels.drafter.trellis import Layer, decode, random_layer

TOKENS = 5  # in a block
ENDS = (300, 500, 700, 900)
TOP = 3
BITS, EXPERT_BITS, HEAD_BITS = 5, 2, 6

# What each subset decodes ahead to fp16.
SUBSETS = {
    "small": ("wq_a", "wkv"),
    "shared": ("shared",),
    "dense": ("wq_a", "wq_b", "wkv", "wo_b", "shared"),
    "head": ("head",),
}


@dataclass(frozen=True)
class Size:
    width: int = 5120
    stages: int = 3
    heads: int = 64
    channels: int = 512
    window: int = 128
    query_rank: int = 1280
    groups: int = 8
    group_rank: int = 1024
    experts: int = 128
    inner: int = 2304
    vocabulary: int = 129_280
    bias_rank: int = 256
    frequent: int = 8192

    @property
    def group_width(self) -> int:
        return self.heads * self.channels // self.groups


@dataclass(frozen=True)
class Wrapper:
    """What stands around attention, and again around the experts."""

    mixes: torch.Tensor  # fp32 (24, 4·width)
    gain: torch.Tensor


@dataclass(frozen=True)
class Stage:
    around_attention: Wrapper
    wq_a: Layer
    query_gain: torch.Tensor
    wq_b: Layer
    wkv: Layer
    key_gain: torch.Tensor
    sinks: torch.Tensor
    wo_a: Fp8
    wo_b: Layer
    around_experts: Wrapper
    router: torch.Tensor  # fp32 (experts, width)
    routed: Experts
    shared: Experts


@dataclass(frozen=True)
class Model:
    stages: tuple[Stage, ...]
    gain: torch.Tensor
    head: Layer


@dataclass(frozen=True)
class Requests:
    embeddings: torch.Tensor  # (B, T, width): the block, as the target model hands it over
    last: torch.Tensor  # the token before the block
    ends: torch.Tensor
    buffers: torch.Tensor  # (stages, B, window, channels)


def normal(*shape: int, device: str, std: float = 1.0, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=device).normal_(std=std)


def random_gain(width: int, device: str) -> torch.Tensor:
    return 1 + normal(width, device=device, std=0.1)


def random_mixes(size: Size, device: str) -> torch.Tensor:
    K = STREAMS * size.width
    return normal(NUMBERS, K, device=device, std=K**-0.5, dtype=torch.float32)


def random_wo_a(size: Size, device: str) -> Fp8:
    """Its blocks differ in size, or a kernel could take any block's scale and be right."""
    blocks = (size.groups, size.group_rank // SIDE, SIDE, size.group_width // SIDE, SIDE)
    sizes = normal(*blocks[:2], 1, blocks[3], 1, device=device, std=0.75, dtype=torch.float32).exp2()
    sizes *= (sizes.square().mean() * size.group_width).rsqrt()
    return quantise((normal(*blocks, device=device) * sizes).view(size.groups, size.group_rank, -1))


def random_experts(size: Size, count: int, bits: int, device: str) -> Experts:
    return Experts(
        random_layer(size.width, size.inner, bits, device, experts=count, projections=2),
        random_layer(size.inner, size.width, bits, device, experts=count),
    )


def dense_shapes(size: Size) -> dict[str, tuple[int, int, int]]:
    """K, N and bits."""
    return {
        "wq_a": (size.width, size.query_rank, BITS),
        "wq_b": (size.query_rank, size.heads * size.channels, BITS),
        "wkv": (size.width, size.channels, BITS),
        "wo_b": (size.groups * size.group_rank, size.width, BITS),
        "head": (size.width, size.vocabulary, HEAD_BITS),
    }


def random_model(size: Size, device: str) -> Model:
    def dense(name: str) -> Layer:
        return random_layer(*dense_shapes(size)[name], device)

    def wrapper() -> Wrapper:
        return Wrapper(random_mixes(size, device), random_gain(size.width, device))

    stages = tuple(
        Stage(
            around_attention=wrapper(),
            wq_a=dense("wq_a"),
            query_gain=random_gain(size.query_rank, device),
            wq_b=dense("wq_b"),
            wkv=dense("wkv"),
            key_gain=random_gain(size.channels, device),
            sinks=normal(size.heads, device=device, dtype=torch.float32),
            wo_a=random_wo_a(size, device),
            wo_b=dense("wo_b"),
            around_experts=wrapper(),
            router=normal(size.experts, size.width, device=device, std=size.width**-0.5, dtype=torch.float32),
            routed=random_experts(size, size.experts, EXPERT_BITS, device),
            shared=random_experts(size, 1, BITS, device),
        )
        for _ in range(size.stages)
    )
    return Model(stages, random_gain(size.width, device), dense("head"))


def random_bias(size: Size, device: str) -> Bias:
    codes, keys = (
        normal(size.vocabulary, size.bias_rank, device=device, std=size.bias_rank**-0.25, dtype=torch.float16)
        for _ in range(2)
    )
    return cached_bias(codes, keys, torch.randperm(size.vocabulary, device=device)[: size.frequent])


def random_requests(size: Size, count: int, device: str) -> Requests:
    if not 1 <= count <= len(ENDS):
        raise ValueError(f"there are 1 to {len(ENDS)} requests, not {count}")
    return Requests(
        normal(count, TOKENS, size.width, device=device),
        torch.randint(size.vocabulary, (count,), dtype=torch.int32, device=device),
        torch.tensor(ENDS[:count], dtype=torch.int32, device=device),
        normal(size.stages, count, size.window, size.channels, device=device),
    )


def decode_ahead(model: Model, subset: str) -> Model:
    names = SUBSETS[subset]

    def decoded(stage: Stage) -> Stage:
        parts = {name: decode(getattr(stage, name)) for name in names if name.startswith("w")}
        return replace(stage, **parts, shared=stage.shared.decoded() if "shared" in names else stage.shared)  # type: ignore[arg-type]

    return Model(tuple(map(decoded, model.stages)), model.gain, decode(model.head) if "head" in names else model.head)


def layers_of(model: Model) -> list[Layer]:
    """Those that a subset may decode."""
    parts = ((s.wq_a, s.wq_b, s.wkv, s.wo_b, s.shared.gate_up, s.shared.down) for s in model.stages)
    return [model.head, *(layer for part in parts for layer in part)]

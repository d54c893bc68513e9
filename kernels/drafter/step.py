"""The draft step. It can be captured as one CUDA graph.

R counts rows, which are B requests of T tokens, and D is the width. A row's state is four streams: (R, 4, D).
"""

from collections.abc import Callable
from functools import partial

import torch

from kernels.drafter.experts import grouped_experts, one_expert
from kernels.drafter.fp8 import grouped_matmul
from kernels.drafter.linear import linear
from kernels.drafter.mixes import STREAMS, stream_mixes
from kernels.drafter.model import TOP, Model, Requests, Stage, Wrapper
from kernels.drafter.norm import rms_norm
from kernels.drafter.picking import Bias, Picks, pick
from kernels.drafter.router import route
from kernels.drafter.streams import gather_streams, update_streams
from kernels.drafter.window import window_attention


def draft(model: Model, bias: Bias, requests: Requests) -> Picks:
    return pick(logits_of(model, requests), requests.last, bias)


def logits_of(model: Model, requests: Requests) -> torch.Tensor:
    """fp32 (B, T, vocabulary)."""
    streams = requests.embeddings.flatten(0, 1)[:, None].repeat(1, STREAMS, 1)
    for stage, buffer in zip(model.stages, requests.buffers, strict=True):
        streams = _around(streams, stage.around_attention, partial(_attention, stage, buffer, requests.ends))
        streams = _around(streams, stage.around_experts, partial(_experts, stage))
    return linear(rms_norm(streams.mean(1), model.gain), model.head, wide=True).unflatten(0, (len(requests.ends), -1))


def _around(streams: torch.Tensor, wrapper: Wrapper, inner: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    mixes = stream_mixes(streams, wrapper.mixes)
    return update_streams(streams, mixes, inner(rms_norm(gather_streams(streams, mixes), wrapper.gain)))


def _attention(stage: Stage, buffer: torch.Tensor, ends: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    (B, _, C), H = buffer.shape, len(stage.sinks)
    q = linear(rms_norm(linear(x, stage.wq_a), stage.query_gain), stage.wq_b).view(B, -1, H, C)
    block = rms_norm(linear(x, stage.wkv), stage.key_gain).view(B, -1, C)
    mixed = window_attention(q, block, buffer, ends, stage.sinks).view(len(x), len(stage.wo_a.pairs), -1)
    return linear(grouped_matmul(mixed, stage.wo_a).flatten(1), stage.wo_b)


def _experts(stage: Stage, x: torch.Tensor) -> torch.Tensor:
    return one_expert(x, stage.shared) + grouped_experts(x, stage.routed, *route(x, stage.router, TOP))

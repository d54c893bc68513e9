"""The drafter's operators as one would write them in PyTorch. Each can be captured in a CUDA graph."""

from collections.abc import Callable
from functools import cache

import torch
from torch.nn import functional

from kernels.drafter.experts import Experts, activate
from kernels.drafter.mixes import ROUNDS, Mixes
from kernels.drafter.norm import EPSILON
from kernels.drafter.trellis import HADAMARD, Layer


def rms_norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, gain.shape, gain, EPSILON)


def grouped_matmul(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return torch.bmm(x.transpose(0, 1), weights.mT).transpose(0, 1)


def window_attention(
    q: torch.Tensor, block: torch.Tensor, buffer: torch.Tensor, ends: torch.Tensor, sinks: torch.Tensor
) -> torch.Tensor:
    (B, T, _, C), W = q.shape, buffer.shape[1]
    keys, places = torch.cat([buffer, block], 1), torch.arange(W + T, device=q.device)
    hidden = (places < W) & (places >= ends[:, None])
    scores = (q.flatten(1, 2) @ keys.mT).float().masked_fill(hidden[:, None], -torch.inf) * C**-0.5
    shares = torch.cat([scores, sinks.repeat(T).expand(B, -1)[..., None]], 2).softmax(2)[..., :-1]
    return (shares.to(q.dtype) @ keys).view(q.shape)


def stream_mixes(x: torch.Tensor, weight: torch.Tensor) -> Mixes:
    flat = x.flatten(1).to(weight.dtype)
    numbers = functional.linear(flat, weight) * (flat.square().mean(1, keepdim=True) + EPSILON).rsqrt()
    square = numbers[:, 8:].view(-1, 4, 4)
    square = (square - square.amax(2, keepdim=True)).exp()
    for _ in range(ROUNDS):
        square = square / (square.sum(2, keepdim=True) + EPSILON)
        square = square / (square.sum(1, keepdim=True) + EPSILON)
    return Mixes(numbers[:, :4].sigmoid(), 2 * numbers[:, 4:8].sigmoid(), square)


def linear(x: torch.Tensor, layer: Layer) -> torch.Tensor:
    """For one expert's decoded weights. The result is (rows, P·N) in fp32."""
    inputs = _hadamard(x.float() * layer.before[0, :, None]).half()
    return (_hadamard((inputs @ layer.weights[0].mT).float()) * layer.after[0, :, None]).transpose(0, 1).flatten(1)


def one_expert(x: torch.Tensor, expert: Experts) -> torch.Tensor:
    return linear(activate(linear(x, expert.gate_up)), expert.down)


def sorted_experts(
    x: torch.Tensor,
    experts: list[Experts],
    choice: torch.Tensor,
    shares: torch.Tensor,
    counts: list[int],
    run: Callable[[torch.Tensor, Experts], torch.Tensor] = one_expert,
) -> torch.Tensor:
    """Sort the slots, gather their rows, `run` each expert, scatter, and combine in a fixed order.

    Only the host can size a matmul for each expert, so it must know the `experts` in use and their `counts`.
    """
    order = choice.flatten().argsort(stable=True)
    parts = x[order // choice.shape[1]].split(counts)
    outputs = torch.cat([run(part, expert) for part, expert in zip(parts, experts, strict=True)])
    slots = torch.empty_like(outputs).index_copy_(0, order, outputs)
    return (slots.unflatten(0, choice.shape) * shares[..., None]).sum(1).to(x.dtype)


def _hadamard(x: torch.Tensor) -> torch.Tensor:
    return (x.unflatten(-1, (-1, HADAMARD)) @ _sylvester(x.device)).flatten(-2)


@cache
def _sylvester(device: torch.device) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < HADAMARD:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return (matrix * HADAMARD**-0.5).to(device)

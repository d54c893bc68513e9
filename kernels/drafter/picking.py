"""Greedy picks along a block: each position's logits get a low-rank bias from the token picked before it.

A token's bias row is the product of its code with every token's key, rounded to fp16. Rows of frequent tokens are
cached, and a step in which all requests hit reads no keys. B counts requests, T positions, V tokens and R the rank.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from kernels.operands import require

# isort: split
import triton
import triton.language as tl

MOST_REQUESTS = 16
BLOCK = 128


@dataclass(frozen=True)
class Bias:
    codes: torch.Tensor  # fp16 (V, R)
    keys: torch.Tensor  # fp16 (V, R)
    places: torch.Tensor  # int32 (V): a token's row in the cache, or −1
    cache: torch.Tensor  # fp16 (frequent tokens, V)


class Picks(NamedTuple):
    ids: torch.Tensor  # int32 (B, T)
    confidences: torch.Tensor  # the picked token's probability
    margins: torch.Tensor | None  # its logit's lead over the next


def cached_bias(codes: torch.Tensor, keys: torch.Tensor, frequent: torch.Tensor) -> Bias:
    """The cache is made by the code that serves a miss, so a hit gives the same bits."""
    require("codes", codes, torch.float16, ("V", "R"), codes)
    V, R = codes.shape
    require("keys", keys, torch.float16, (V, R), codes)
    require("frequent", frequent, torch.int64, ("tokens",), codes)
    if R not in (16, 32, 64, 128, 256):
        raise ValueError(f"the rank must be a power of two from 16 to 256, not {R}")
    if frequent.min() < 0 or frequent.max() >= V:
        raise ValueError(f"frequent tokens must be from 0 to {V - 1}")
    places = torch.full((V,), -1, dtype=torch.int32, device=codes.device)
    frequent = frequent.unique()
    places[frequent] = torch.arange(len(frequent), dtype=torch.int32, device=codes.device)
    return Bias(codes, keys, places, _rows_of(codes, keys, frequent))


def _rows_of(codes: torch.Tensor, keys: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    (V, R), rows = codes.shape, codes.new_empty((len(tokens), len(codes)))
    _cache_kernel[(triton.cdiv(len(tokens), 16), triton.cdiv(V, BLOCK))](
        codes, keys, tokens, rows, len(tokens), V, R, BLOCK
    )
    return rows


def pick(logits: torch.Tensor, last: torch.Tensor, bias: Bias, *, margins: bool = True) -> Picks:
    """`last` is each request's token before the block. A tie goes to the lower id."""
    V, R = bias.codes.shape
    require("logits", logits, torch.float32, ("B", "T", V), bias.codes)
    B, T, _ = logits.shape
    require("last", last, torch.int32, (B,), logits)
    if B > MOST_REQUESTS:
        raise ValueError(f"at most {MOST_REQUESTS} requests fit, not {B}")
    blocks = triton.cdiv(V, BLOCK)
    picks = Picks(last.new_empty((B, T)), logits.new_empty((B, T)), logits.new_empty((B, T)) if margins else None)
    tops, winners, last = logits.new_empty((B, 3, blocks)), last.new_empty((B, blocks)), last.clone()
    for t in range(T):
        _scores_kernel[(blocks,)](
            logits, last, bias.codes, bias.keys, bias.places, bias.cache, tops, winners, B, T, t, V, R, BLOCK
        )
        _choose_kernel[(B,)](tops, winners, last, *picks, T, t, blocks, triton.next_power_of_2(blocks))
    return picks


@triton.jit
def _bias(
    codes: tl.tensor, keys: tl.tensor, tokens: tl.tensor, v: tl.tensor, V: tl.tensor, R: tl.constexpr
) -> tl.tensor:
    rank = tl.arange(0, R)[None, :]
    block = tl.load(keys + v[:, None] * R + rank, v[:, None] < V, 0.0)
    return tl.dot(tl.load(codes + tokens[:, None] * R + rank), tl.trans(block)).to(tl.float16)


@triton.jit(do_not_specialize=["count"])
def _cache_kernel(
    codes: tl.tensor,
    keys: tl.tensor,
    tokens: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    V: tl.tensor,
    R: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows, v = tl.program_id(0) * 16 + tl.arange(0, 16), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    bias = _bias(codes, keys, tl.load(tokens + rows, rows < count, 0), v, V, R)
    tl.store(out + rows[:, None].to(tl.int64) * V + v[None, :], bias, (rows[:, None] < count) & (v[None, :] < V))


@triton.jit(do_not_specialize=["B", "T", "t"])
def _scores_kernel(
    logits: tl.tensor,
    last: tl.tensor,
    codes: tl.tensor,
    keys: tl.tensor,
    places: tl.tensor,
    cache: tl.tensor,
    tops: tl.tensor,
    winners: tl.tensor,
    B: tl.tensor,
    T: tl.tensor,
    t: tl.tensor,
    V: tl.tensor,
    R: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """For one block of tokens: the best biased logit and its id, the second best, and the sum of exponentials."""
    block, blocks, requests = tl.program_id(0), tl.num_programs(0), tl.arange(0, 16)
    v, real = block * BLOCK + tl.arange(0, BLOCK), requests < B
    inside = real[:, None] & (v[None, :] < V)
    scores = tl.load(logits + (requests[:, None] * T + t) * V + v[None, :], inside, -float("inf"))
    tokens = tl.minimum(tl.maximum(tl.load(last + requests, real, 0), 0), V - 1)  # a replay cannot check them
    place = tl.load(places + tokens, real, 0)
    if tl.min(place) < 0:
        bias = _bias(codes, keys, tokens, v, V, R)
    else:
        bias = tl.load(cache + place[:, None].to(tl.int64) * V + v[None, :], inside, 0.0)
    scores += bias.to(tl.float32)
    best, at = tl.max(scores, 1, return_indices=True)
    second = tl.max(tl.where(tl.arange(0, BLOCK)[None, :] == at[:, None], -float("inf"), scores), 1)
    total = tl.sum(tl.exp(scores - tl.where(best == -float("inf"), 0.0, best)[:, None]), 1)
    tl.store(tops + requests * 3 * blocks + block, best, real)
    tl.store(tops + (requests * 3 + 1) * blocks + block, second, real)
    tl.store(tops + (requests * 3 + 2) * blocks + block, total, real)
    tl.store(winners + requests * blocks + block, block * BLOCK + at, real)


@triton.jit(do_not_specialize=["T", "t"])
def _choose_kernel(
    tops: tl.tensor,
    winners: tl.tensor,
    last: tl.tensor,
    ids: tl.tensor,
    confidences: tl.tensor,
    margins: tl.tensor,
    T: tl.tensor,
    t: tl.tensor,
    blocks: tl.tensor,
    PADDED: tl.constexpr,
) -> None:
    request, every = tl.program_id(0), tl.arange(0, PADDED)
    tops += request * 3 * blocks + every
    bests = tl.load(tops, every < blocks, -float("inf"))
    totals = tl.load(tops + 2 * blocks, every < blocks, 0.0)
    best, at = tl.max(bests, 0, return_indices=True)
    token = tl.load(winners + request * blocks + tl.minimum(at, blocks - 1))
    tl.store(last + request, token)
    tl.store(ids + request * T + t, token)
    tl.store(confidences + request * T + t, 1 / tl.sum(totals * tl.exp(bests - best)))
    if margins is not None:
        seconds = tl.load(tops + blocks, every < blocks, -float("inf"))
        tl.store(margins + request * T + t, best - tl.max(tl.where(every == at, seconds, bests)))

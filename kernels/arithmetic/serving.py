"""Simulations of serving the arithmetic model. They count steps and positions; no model runs.

Each returns the `useful` work, which is the same under either policy, and what the policy `spent` on it.
"""

import heapq
import random
from collections import Counter, OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from kernels.arithmetic.problems import GENERATED, PROMPT, problems

SLOTS = 8  # requests that decode together
PAGE = 4  # positions
KEPT = 4096  # positions in the prefix cache

Tally = dict[str, int]


class Request(NamedTuple):
    prompt: str
    steps: int


def queued_requests(count: int, seed: int = 0) -> list[Request]:
    """All wait from the start, and each stops after 1 to 19 tokens."""
    draw = random.Random(seed + 1)
    return [Request(prompt, draw.randint(1, GENERATED)) for prompt in problems(count, seed)]


def static_batching(requests: Sequence[Request], slots: int = SLOTS) -> Tally:
    """In slot-steps. A batch holds all its slots until its longest request ends."""
    batches = (requests[first : first + slots] for first in range(0, len(requests), slots))
    steps = sum(max(request.steps for request in batch) for batch in batches)
    return {"useful": sum(request.steps for request in requests), "spent": slots * steps}


def continuous_batching(requests: Sequence[Request], slots: int = SLOTS) -> Tally:
    """In slot-steps. A slot takes the next request as soon as it is free."""
    steps = max(start + request.steps for start, request in zip(_starts(requests, slots), requests, strict=True))
    return {"useful": sum(request.steps for request in requests), "spent": slots * steps}


def _starts(requests: Sequence[Request], slots: int) -> list[int]:
    free = [0] * slots
    return [heapq.heapreplace(free, free[0] + request.steps) for request in requests]


def paged_cache(requests: Sequence[Request], page: int = PAGE, slots: int = SLOTS) -> Tally:
    """In cache positions at their peak, under continuous batching. A request takes a page when its last is full."""
    written: Counter[int] = Counter()  # by step
    held: Counter[int] = Counter()
    for start, request in zip(_starts(requests, slots), requests, strict=True):
        for step in range(request.steps):
            length = len(request.prompt) + step
            written[start + step] += length
            held[start + step] += -(-length // page) * page
    return {"useful": max(written.values()), "spent": max(held.values())}


def reserved_cache(requests: Sequence[Request], slots: int = SLOTS) -> Tally:
    """The same, but each request holds room for the longest answer."""
    return paged_cache(requests, PROMPT + GENERATED - 1, slots)


def prefix_caching(requests: Sequence[Request], kept: int = KEPT) -> Tally:
    """In prompt positions. The least recently used are dropped; a prompt's last is always computed, for its logits."""
    cached: OrderedDict[str, None] = OrderedDict()
    computed = 0
    for prompt, _ in requests:
        prefixes = [prompt[:end] for end in range(1, len(prompt))]
        computed += len(prompt) - sum(prefix in cached for prefix in prefixes)
        for prefix in reversed(prefixes):  # so that none is dropped before those that extend it
            cached[prefix] = None
            cached.move_to_end(prefix)
        while len(cached) > kept:
            cached.popitem(last=False)
    distinct = {prompt[:end] for prompt, _ in requests for end in range(1, len(prompt))}
    return {"useful": len(distinct) + len(requests), "spent": computed}


def full_prefill(requests: Sequence[Request]) -> Tally:
    """The same with nothing kept."""
    return prefix_caching(requests, kept=0)

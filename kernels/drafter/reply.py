"""Two ways to bring a step's picks to the host as bytes: ids, confidences and any margins, in 32-bit words."""

import gc
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch

from kernels.drafter.picking import Picks

T = TypeVar("T")
Reply = Callable[[], bytes]


def packed_after(step: Callable[[], Picks]) -> Reply:
    """The graph holds the step. The host then launches the packing and the copy."""
    host, replay = _host_buffer(step()), _captured(step)
    return lambda: _arrived(_pack(replay(), host))


def packed_inside(step: Callable[[], Picks]) -> Reply:
    """The graph holds all three."""
    host = _host_buffer(step())
    replay = _captured(lambda: _pack(step(), host))
    return lambda: _arrived(replay())


def _words(picks: Picks) -> torch.Tensor:
    return torch.cat([part.view(torch.int32) for part in picks if part is not None])


def _host_buffer(picks: Picks) -> torch.Tensor:
    words = _words(picks)
    return torch.zeros(words.shape, dtype=words.dtype, pin_memory=words.is_cuda)


def _pack(picks: Picks, host: torch.Tensor) -> torch.Tensor:
    return host.copy_(_words(picks), non_blocking=True)


def _arrived(host: torch.Tensor) -> bytes:
    if torch.cuda.is_available():
        torch.cuda.current_stream().synchronize()
    return bytes(host.numpy().data)


def _captured(call: Callable[[], T]) -> Callable[[], T]:
    """The call must have run once, so that nothing compiles in the capture. Without a GPU it stays as it is."""
    if not torch.cuda.is_available():
        return call
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()  # libraries set up a workspace for each new stream
        stream.synchronize()
        gc.collect()  # now, since destroying an older graph in the midst of a capture would spoil it
        graph.capture_begin()
        try:
            output = call()
        finally:
            graph.capture_end()

    def replay(_keeps_its_inputs: object = call) -> T:
        graph.replay()
        return output

    return replay


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()

"""PyTorch's operators, and the GPU's kernels whoever launches them."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from watchd.worker.explaining.spans import Span

_WAITS = re.compile(r"(cuda|cu|hip)(\w*Synchronize|Memcpy)")
_RUNTIME = re.compile(r"(cuda|cu|hip)[A-Z]")
_PROFILERS = ("Activity Buffer Request", "Buffer Flush", "Command Buffer Full")  # CUPTI's notes, and no operators
# Numbers and hashes that the compiler gives out, and that would match nothing on the other side.
_SERIAL = re.compile(r"(?<=^Torch-Compiled Region):.*|(?<=CompiledFxGraph) .*|(?<=^triton_)(\w+?)_\d+$")


@contextmanager
def recorded(spans: list[Span]) -> Iterator[None]:
    device = "cuda" if torch.cuda.is_initialized() else None
    with torch.autograd.profiler.profile(use_device=device, use_kineto=True) as profiler:
        yield
    events = [event for event in profiler.kineto_results.events() if not event.is_user_annotation()]
    on_host = [event for event in events if event.device_type() == torch.autograd.DeviceType.CPU]
    sent = {event.correlation_id(): event.start_ns() for event in on_host if _RUNTIME.match(event.name())}
    for event in events:
        name, start = _SERIAL.sub(lambda found: found[1] or "", event.name()), event.start_ns()
        end = start + event.duration_ns()
        if event.device_type() != torch.autograd.DeviceType.CPU:
            lane = f"stream {event.device_resource_id()}"
            spans.append(Span(name, "kernel", start, end, lane, sent.get(event.correlation_id(), start)))
        elif _WAITS.match(name):
            spans.append(Span(name, "wait", start, end))
        elif not _RUNTIME.match(name) and name not in _PROFILERS:
            spans.append(Span(name, "operator", start, end))


def counts() -> dict[str, float]:
    """So far in this process."""
    counters = sys.modules["torch._dynamo.utils"].counters if "torch._dynamo.utils" in sys.modules else {}
    graphs, breaks = (counters.get(name, {}) for name in ("stats", "graph_break"))
    return {"compilations": graphs.get("unique_graphs", 0), "graph breaks": sum(breaks.values())}

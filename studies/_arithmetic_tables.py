"""The arithmetic study's summaries."""

from collections.abc import Iterator
from typing import Any

from kernels.arithmetic.costs import decoding_operations
from studies._arithmetic import SIZES

Rows = Iterator[dict[str, Any]]


def accuracy(cells: list[Any]) -> Rows:
    """Against the uncached fp32 model, over the same tokens."""
    for cell in cells:
        if (agreement := cell.figures.get("token_agreement")) is not None:
            yield _name(cell) | {"token agreement": f"{agreement:.2%}", "max logit error": cell.figures["logit_error"]}


def memory(cells: list[Any]) -> Rows:
    """Memory in MiB: sizes computed from shapes, beside what a call adds on its device, and the worker's RSS."""
    columns = {
        "weights, computed": "weights_size",
        "cache, computed": "cache_size",
        "peak of a call": "peak_memory",
        "RSS": "rss",
    }
    for cell in _timed(cells):
        sizes = {column: cell.figures.get(figure) for column, figure in columns.items()}
        yield _name(cell) | {column: None if size is None else size / 2**20 for column, size in sizes.items()}


def scaling(cells: list[Any]) -> Rows:
    """Batch scaling. Efficiency is the time at the smallest batch over this one's: 100% if more examples are free."""
    for cell in sorted(_timed(cells), key=lambda cell: (cell.case["dtype"], cell.variant, cell.case["batch"])):
        efficiency = _efficiency(cell, cells)
        yield _name(cell) | {
            "latency ms": cell.seconds * 1e3,
            "examples/s": cell.rates["items"],
            "efficiency": None if efficiency is None else f"{efficiency:.0%}",
        }


def best(cells: list[Any]) -> Rows:
    """The best configuration for each aim."""
    if timed := _timed(cells):
        quickest = min(timed, key=lambda cell: cell.seconds)
        yield {"aim": "latency"} | _name(quickest) | {"reaches": f"{quickest.seconds * 1e3:.3g} ms"}
        busiest = max(timed, key=lambda cell: cell.rates["items"])
        yield {"aim": "throughput"} | _name(busiest) | {"reaches": f"{busiest.rates['items']:,.0f} examples/s"}
    if scaled := [(efficiency, cell) for cell in timed if (efficiency := _efficiency(cell, cells)) is not None]:
        efficiency, cell = max(scaled, key=lambda pair: pair[0])
        yield {"aim": "efficiency"} | _name(cell) | {"reaches": f"{efficiency:.0%}"}


def waste(cells: list[Any]) -> Rows:
    """Prefix work that the cache saves, estimated from operation counts, beside its measured gain."""
    for cached in (cell for cell in cells if cell.variant == "kv_cache" and cell.speedup):
        size = SIZES[cached.case["model"]]
        needed, padded, growing = (decoding_operations(size, way) for way in ("cached", "padded", "growing"))
        loop = next((cell.speedup for cell in cells if (cell.case, cell.variant) == (cached.case, "jit_full")), None)
        yield {
            "dtype": cached.case["dtype"],
            "batch": cached.case["batch"],
            "wasted, estimated": f"{1 - needed / padded:.1%}",
            "gain, estimated": padded / needed,
            "were it unpadded": growing / needed,
            "over jit_step, measured": cached.speedup,
            "over jit_full, measured": loop and cached.speedup / loop,
        }


def _name(cell: Any) -> dict[str, Any]:
    return {"dtype": cell.case["dtype"], "batch": cell.case["batch"], "variant": cell.variant}


def _timed(cells: list[Any]) -> list[Any]:
    return [cell for cell in cells if cell.seconds]


def _efficiency(cell: Any, cells: list[Any]) -> float | None:
    """None at the smallest batch, which is the yardstick."""
    alike = [one for one in _timed(cells) if (one.variant, one.case["dtype"]) == (cell.variant, cell.case["dtype"])]
    smallest = min(alike, key=lambda one: one.case["batch"])
    return None if smallest is cell else float(smallest.seconds / cell.seconds)

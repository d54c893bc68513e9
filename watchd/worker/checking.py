"""The untimed look at a cell: its outputs, what it does to its inputs, and how it behaves in time."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from time import perf_counter
from typing import Any

from watchd.study import Variant
from watchd.worker import adapters
from watchd.worker.faults import Refusal
from watchd.worker.inputs import State, changed, state_of
from watchd.worker.loading import as_list, rules_of
from watchd.worker.outputs import arrays_in, capture, flatten, own_order
from watchd.worker.placement import Bound, Placement
from watchd.worker.timing import memory, warmup
from watchd.worker.timing.interpreter import interpreted_launches
from watchd.worker.trials import finite

# Smaller host inputs sit in the first caches, wherever they were placed.
PLACEABLE_BYTES = 1 << 16
# A quicker command is run twice, since its first run may have found cold caches and would mislead the plan.
QUICK_COMMAND = 0.5


def check_cell(
    placement: Placement, variant: Variant, cleanup: ExitStack, blobs: Path, garbage: list[memory.Maker], deep: bool
) -> tuple[Bound, dict[str, Any]]:
    """The fields of a Check record. `garbage` carries the shapes of outputs on to the case's next variant."""
    rules = rules_of(placement.study, variant, placement.case)
    placed = state_of(placement.inputs)
    inputs, given = placed.digest, _given(placement.inputs, placed, variant)
    start = perf_counter()
    bound = Bound(placement, variant, cleanup)
    setup = placement.seconds + perf_counter() - start
    if variant.prepare and changed(placement.inputs, placed):  # the case's variants share them in a round
        raise Refusal("its prepare changed set-up's inputs; copy them first")
    before = placed if bound.arguments is placement.inputs else state_of(bound.arguments)

    def sample(output: Any) -> dict[str, Any]:
        return _sample(bound, output, inputs, blobs)

    memory.poison(garbage)
    output, _ = bound.first_call()
    mutated = changed(bound.arguments, before)  # a second call may undo it
    samples, device = [sample(output)], bound.on_device(output)
    makers = [(adapter.size(leaf), adapter.garbage_like(leaf)) for adapter, leaf in arrays_in(output)]
    garbage[:] = [(size, make) for size, make in makers if make] or garbage
    del output
    memory.poison(garbage)
    with interpreted_launches() as interpreted:
        output = bound.again()
    samples.append(sample(output))
    figures = {} if bound.timing["timed"] else bound.metrics(output, None)
    del output

    call_cost, launches = None, len(interpreted) or None
    if deep and bound.timing["timed"]:
        clock = bound.clock()
        seconds, cost, warm_calls = warmup.probe(clock)
        if cost < warmup.PROBE_SECONDS:
            samples.append(sample(clock(1).output))
        placeable = device or bound.input_bytes() >= PLACEABLE_BYTES
        call_cost = {"seconds": seconds, "cost": cost, "warm_calls": warm_calls, "setup": setup, "placeable": placeable}
    if deep and device and adapters.uses_cuda():
        from watchd.worker.timing.cuda import count_launches

        launches = count_launches(bound.work)
    overwritten = [*map(_namer(variant.call), mutated or changed(bound.arguments, before))]
    if not overwritten and before is not placed:
        overwritten = [*map(_namer(variant.prepare or variant.call), changed(placement.inputs, placed))]
    return bound, {
        "capture": {"inputs": inputs, "timing": bound.timing, "output": samples[0]["output"], "given": given},
        "rules": rules,
        "samples": samples,
        "mutated": bool(overwritten),
        "overwritten": [name for name in overwritten if name],
        "call_cost": call_cost,
        "figures": finite(figures | ({"launches": launches} if launches else {})),
        "interpreted": bool(interpreted),
        "device": device,
    }


def check_command(
    placement: Placement, variant: Variant, cleanup: ExitStack, blobs: Path, checkout: str, deep: bool
) -> tuple[Bound, dict[str, Any]]:
    """The same for a command, of which one run tells all."""
    rules, placed = rules_of(placement.study, variant, placement.case), state_of(placement.inputs)
    inputs, given = placed.digest, _given(placement.inputs, placed, variant)
    bound = Bound(placement, variant, cleanup)
    assert bound.script
    bound.script.refuse_checkout(checkout)
    samples: list[dict[str, Any]] = []
    timed = bound.timing["timed"]
    for _ in range(2):
        start = perf_counter()
        trial = bound.script.run(echo=not samples)
        cost = perf_counter() - start
        samples.append(_sample(bound, trial.output, inputs, blobs))
        if not deep or cost > QUICK_COMMAND:
            break
    call_cost = {"seconds": trial.seconds, "cost": cost + bound.work.pace, "setup": placement.seconds}
    needs = (*as_list(placement.study.needs), *as_list(variant.needs))
    return bound, {
        "capture": {"inputs": inputs, "timing": bound.timing, "output": samples[0]["output"], "given": given},
        "rules": rules,
        "samples": samples,
        "call_cost": call_cost | {"warm_calls": 0, "placeable": False, "command": True} if deep and timed else None,
        "figures": {} if timed else finite(bound.metrics(trial.output, None)),
        "device": "cuda" in needs,
    }


def _sample(bound: Bound, output: Any, inputs: str, blobs: Path) -> dict[str, Any]:
    return {"output": capture(output, blobs), "complaint": bound.complaint(output), "inputs": inputs}


def _given(inputs: tuple[Any, ...], state: State, variant: Variant) -> list[dict[str, str]]:
    """The fields of Input records: one for each leaf, and for each argument that has none."""
    name, places = _namer(variant.prepare or variant.call), own_order(inputs)
    found = {}
    for path in sorted(state.leaves, key=lambda path: places.get(path, len(places))):
        dtype, shape, digest, *layout = state.leaves[path]
        found[path] = " ".join([f"{dtype}{list(shape) or ''}", *map(str, layout)]), digest[:16]
    leafy = {path.partition(".")[0] for path in found}
    found |= {str(i): (flatten(one, strict=False)[0][:80], "") for i, one in enumerate(inputs) if str(i) not in leafy}
    return [{"path": path, "name": name(path), "form": form, "digest": mark} for path, (form, mark) in found.items()]


def _namer(call: Any) -> Callable[[str], str]:
    """From a path such as `0.weight` to `model.weight`, by the parameter that takes the argument."""
    names = {}
    with suppress(TypeError, ValueError):  # a command, or a builtin with no signature
        parameters = enumerate(inspect.signature(call).parameters.values())
        names = {str(place): one.name for place, one in parameters if one.kind < one.VAR_POSITIONAL}

    def name(path: str) -> str:
        place, dot, rest = path.partition(".")
        return path and names.get(place, f"argument {place}") + dot + rest

    return name

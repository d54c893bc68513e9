"""The untimed check of a cell: its outputs, what it does to its inputs, and how it behaves in time."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from watchd.study import Variant
from watchd.worker import adapters, resources
from watchd.worker.bound import Bound, leak_of
from watchd.worker.calls import parameters_of
from watchd.worker.faults import Refusal
from watchd.worker.isolation import threads
from watchd.worker.loading import as_list, rules_of, study_digest
from watchd.worker.placement import Placement
from watchd.worker.records import CallCost, Capture, Check, Input, Reading, Sample
from watchd.worker.stretch import Stretch
from watchd.worker.timing import memory, warmup
from watchd.worker.timing.interpreter import interpreted_launches
from watchd.worker.trials import finite
from watchd.worker.values.build_paths import Spelling
from watchd.worker.values.inputs import State, changed, dotted, state_of
from watchd.worker.values.outputs import MARKED, arrays_in, flatten, own_order

# Smaller host inputs sit in the first caches, wherever they were placed.
PLACEABLE_BYTES = 1 << 16
# A quicker command is run twice, since its first run may have found cold caches and would mislead the plan.
QUICK_COMMAND = 0.5
# Counts up with each release whose check sees what the last one's could not.
READER = 1


def check_cell(
    placement: Placement,
    variant: Variant,
    cleanup: ExitStack,
    blobs: Path,
    garbage: list[memory.Maker],
    deep: bool,
    asked: tuple[float, float, list[int]] | None = None,
) -> tuple[Bound, Check]:
    """`garbage` carries the shapes of outputs on to the case's next variant. `asked` describes the stretch."""
    rules = rules_of(placement.study, variant, placement.case)
    placed = state_of(placement.inputs)
    given = _given(placement.inputs, placed, variant)
    shared = placement.shared_with(variant)
    untouched = state_of(shared)
    start = perf_counter()
    bound = Bound(placement, variant, cleanup)
    setup = placement.seconds + perf_counter() - start
    spoilt = []
    if variant.prepare:  # it may add to a shared value, as to a cache of what it has made
        known = {*untouched.leaves, *map(dotted, untouched.held)}
        spoilt, untouched = [path for path in changed(shared, untouched) if path in known], state_of(shared)
    if variant.prepare and changed(placement.inputs, placed):  # the case's variants share them in a round
        raise Refusal("its prepare changed set-up's inputs; copy them first")
    before = placed if bound.arguments is placement.inputs else state_of(bound.arguments)
    sample = partial(bound.sample, inputs=placed.digest, blobs=blobs)

    memory.poison(garbage)
    output, _ = bound.first_call(record=True)
    spoilt = spoilt or changed(shared, untouched)
    mutated = changed(bound.arguments, before)  # a second call may undo it
    samples, device = [sample(output)], bound.on_device(output)
    makers = [(adapter.size(leaf), adapter.garbage_like(leaf)) for adapter, leaf in arrays_in(output)]
    garbage[:] = [(size, make) for size, make in makers if make] or garbage
    del output
    memory.poison(garbage)
    with interpreted_launches() as interpreted:
        start = perf_counter()
        output = bound.again()
        second_seconds = perf_counter() - start
    samples.append(sample(output))
    figures = {} if bound.timing["timed"] else bound.metrics(output, None)
    del output

    call_cost, launches = None, len(interpreted) or None
    if deep and bound.timing["timed"]:
        clock = bound.clock()
        seconds, cost, warm_calls = warmup.probe(clock)
        if cost < warmup.PROBE_SECONDS:
            samples.append(sample(bound.checkable(clock(1).output)))
        placeable = device or sum(adapter.size(leaf) for adapter, leaf in arrays_in(bound.arguments)) >= PLACEABLE_BYTES
        call_cost = CallCost(seconds=seconds, cost=cost, warm_calls=warm_calls, setup=setup, placeable=placeable)
    readings: list[Reading] = []
    if asked and (bound.timing["timed"] or asked[2] or second_seconds < asked[0]):
        seconds, further, marks = asked
        stretch = Stretch(bound, samples[0].output.digest if samples[0].output else None, sample)
        stretch.repeat(marks, seconds) if marks else stretch.explore(seconds, further)
        readings = stretch.readings
        samples += stretch.odd
    threads.outlast(variant.name)
    overwritten = [*map(_namer(variant.call), mutated or changed(bound.arguments, before))]
    if not overwritten and before is not placed:
        overwritten = [*map(_namer(variant.prepare or variant.call), changed(placement.inputs, placed))]
    digests = {array.digest for array in samples[0].output.arrays} if samples[0].output else set()
    side_effect = _side_effect(spoilt or changed(shared, untouched), bound.leaked)
    return bound, Check(
        capture=_capture(bound, placed, samples[0], given),
        rules=rules,
        samples=tuple(samples),
        mutated=bool(overwritten or side_effect),
        side_effect=side_effect,
        opened=placed.opened,
        overwritten=tuple(name for name in overwritten if name),
        call_cost=call_cost,
        figures=finite(figures | ({"launches": launches} if launches else {})),
        interpreted=bool(interpreted),
        marks={mark: array for mark, array in MARKED.items() if array.digest in digests},
        stretch=tuple(readings),
        threads=placement.threads,
        devices=resources.devices_seen() if device else 0,
        device=device,
        countable=device and adapters.uses_cuda(),
        holds_path=Spelling.used,
    )


def launches_of(bound: Bound) -> int | None:
    from watchd.worker.timing.cuda import count_launches

    bound.first_call()
    for _ in range(2):  # a compiler may record its CUDA graph as late as that
        bound.again()
    with bound.isolated():
        return count_launches(bound.work)


def check_command(
    placement: Placement, variant: Variant, cleanup: ExitStack, blobs: Path, checkout: str, deep: bool
) -> tuple[Bound, Check]:
    """The same for a command, of which one run tells all."""
    rules, placed = rules_of(placement.study, variant, placement.case), state_of(placement.inputs)
    given = _given(placement.inputs, placed, variant)
    bound = Bound(placement, variant, cleanup)
    assert bound.script
    bound.script.refuse_checkout(checkout)
    samples: list[Sample] = []
    timed = bound.timing["timed"]
    for _ in range(2):
        start = perf_counter()
        trial = bound.script.run(echo=not samples)
        cost = perf_counter() - start
        samples.append(bound.sample(trial.output, placed.digest, blobs))
        if not deep or cost > QUICK_COMMAND:
            break
    cost, setup = cost + bound.work.pace, placement.seconds
    call_cost = CallCost(seconds=trial.seconds, cost=cost, warm_calls=0, setup=setup, placeable=False, command=True)
    device = "cuda" in (*as_list(placement.study.needs), *as_list(variant.needs))
    figures = {} if timed else finite(bound.metrics(trial.output, None))
    return bound, Check(
        capture=_capture(bound, placed, samples[0], given),
        rules=rules,
        samples=tuple(samples),
        call_cost=call_cost if deep and timed else None,
        figures=figures,
        opened=placed.opened,
        threads=placement.threads,
        devices=resources.devices_seen() if device else 0,
        device=device,
        holds_path=Spelling.used,
    )


def _side_effect(shared: list[str], leaked: list[str]) -> str | None:
    if shared:
        which = f" ({shared[0]})" if shared[0] else ""
        return f"it changed a shared value{which}; if it should, return that from set-up and declare mutates=True"
    return leak_of(leaked) if leaked else None


def _capture(bound: Bound, inputs: State, first: Sample, given: tuple[Input, ...]) -> Capture:
    return Capture(
        study=study_digest(), inputs=inputs.digest, timing=bound.timing, output=first.output, given=given, reader=READER
    )


def _given(inputs: tuple[Any, ...], state: State, variant: Variant) -> tuple[Input, ...]:
    """One for each leaf, and for each argument that has none."""
    name, places = _namer(variant.prepare or variant.call), own_order(inputs)
    found = {}
    for path in sorted(state.leaves, key=lambda path: places.get(path, len(places))):
        dtype, shape, digest, *layout = state.leaves[path]
        found[path] = " ".join([f"{dtype}{list(shape) or ''}", *map(str, layout)]), digest[:16]
    leafy = {path.partition(".")[0] for path in found}
    found |= {str(i): (flatten(one, strict=False)[0][:80], "") for i, one in enumerate(inputs) if str(i) not in leafy}
    return tuple(Input(path=path, name=name(path), form=form, digest=mark) for path, (form, mark) in found.items())


def _namer(call: Any) -> Callable[[str], str]:
    """From a path such as `0.weight` to `model.weight`, by the parameter that takes the argument."""
    parameters = enumerate(parameters_of(call) or ())
    names = {str(place): one.name for place, one in parameters if one.kind < one.VAR_POSITIONAL}

    def name(path: str) -> str:
        place, dot, rest = path.partition(".")
        return path and names.get(place, f"argument {place}") + dot + rest

    return name

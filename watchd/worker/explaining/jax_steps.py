"""Watches JAX's primitives. With `jit` turned off, those inside it run one by one, below their own lines."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import finalize

import jax
import numpy as np
from jax._src import core, source_info_util

from watchd.worker.explaining.places import Place, is_users, place_of
from watchd.worker.explaining.steps import Steps, marks_in

_MOVING = {"reshape", "transpose", "broadcast_in_dim", "squeeze", "slice", "copy", "copy_p", "device_put", "stage"}
_OPEN = {"remat2", "checkpoint"}  # these run their own primitives one by one


@contextmanager
def watching(steps: Steps, _arguments: Any) -> Iterator[None]:
    evaluate = core.EvalTrace.process_primitive
    known: dict[int, str] = {}  # an array never changes
    made: set[str] = set()

    def mark(array: Any) -> str:
        if not isinstance(array, jax.Array):
            return "+".join(marks_in(array))
        if id(array) not in known:
            known[id(array)] = "+".join(marks_in(array))
            finalize(array, known.pop, id(array), None)
        return known[id(array)]

    def watched(trace: Any, primitive: Any, arguments: Any, parameters: Any) -> Any:
        if steps.paused or primitive.name in _OPEN:
            return evaluate(trace, primitive, arguments, parameters)
        steps.paused = True
        try:
            arrays = [one for one in arguments if isinstance(one, (jax.Array, np.ndarray))]
            # A constant belongs to the operator that takes it.
            inputs = [found for one in arrays if (found := mark(one)) in made or one.ndim]
            result = evaluate(trace, primitive, arguments, parameters)
            results = [one for one in jax.tree.leaves(result) if isinstance(one, jax.Array)]
            outputs = [mark(one) for one in results if inputs or one.ndim]
        finally:
            steps.paused = False
        if outputs:
            made.update(outputs)
            scope, passive = str(source_info_util.current_name_stack()), not inputs or primitive.name in _MOVING
            steps.add(
                primitive.name, "operator", inputs, outputs, passive=passive, module=scope or None, place=_traced_at()
            )
        return result

    hasty = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)  # each primitive is compiled, and runs a few times
    core.EvalTrace.process_primitive = watched
    try:
        with jax.disable_jit():
            yield
    finally:
        core.EvalTrace.process_primitive = evaluate
        jax.config.update("jax_disable_most_optimizations", hasty)


def _traced_at() -> Place | None:
    """A body that JAX traced first, as under `vmap` or `grad`, is no longer on the stack when it runs."""
    traceback = source_info_util.current().traceback
    own = (frame for frame in (traceback.frames if traceback else ()) if is_users(frame.file_name))
    return next((place_of(frame.file_name, frame.line_num) for frame in own), None)

"""Notices Triton's interpreter, whose times say nothing about a GPU."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def interpreted_launches() -> Iterator[list[None]]:
    """Yields a list that grows by one for each kernel that the interpreter runs."""
    launches: list[None] = []
    executor: Any = getattr(sys.modules.get("triton.runtime.interpreter"), "GridExecutor", None)
    if executor is None:
        yield launches
        return
    launch = executor.__call__

    def counted(*arguments: Any, **keywords: Any) -> Any:
        launches.append(None)
        return launch(*arguments, **keywords)

    executor.__call__ = counted
    try:
        yield launches
    finally:
        executor.__call__ = launch

"""Errors that end a thread or a task. Python only prints them."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from watchd.worker.faults import Refusal, explain

GRACE = 0.25

_starters: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()  # each thread's variant; None for the study's own
_errors: list[tuple[Any, BaseException]] = []  # with the thread that each one ended


def watch() -> None:
    """Before a variant's code runs. Threads that nobody has claimed by now are the study's."""
    if getattr(threading.excepthook, "func", None) is not _note:
        threading.excepthook = partial(_note, threading.excepthook)
    _claim(None)


def refuse_errors(variant: str) -> None:
    """After it has run. What another variant's thread raised waits for that variant's next turn."""
    _claim(variant)
    for entry in list(_errors):
        thread, error = entry
        if thread is None or _starters.setdefault(thread, variant) in (None, variant):
            _errors.remove(entry)
            refusal = Refusal(f"{explain(error)} (in {'a task' if thread is None else 'a thread'})")
            refusal.__context__ = error
            raise refusal


def outlast(variant: str) -> None:
    """Gives the threads that a variant did not join a moment to end. Daemons and pools never would."""
    deadline = time.monotonic() + GRACE
    for thread, starter in list(_starters.items()):
        pooled = getattr(getattr(thread, "_target", None), "__module__", None) or type(thread).__module__
        if (
            starter == variant
            and thread.is_alive()
            and not thread.daemon
            and not pooled.startswith("concurrent.futures")
        ):
            thread.join(max(0, deadline - time.monotonic()))
    refuse_errors(variant)


def note_task_error(loop: Any, context: dict[str, Any]) -> None:
    if "exception" in context:
        _errors.append((None, context["exception"]))
    loop.default_exception_handler(context)


def _claim(variant: str | None) -> None:
    for thread in threading.enumerate():
        _starters.setdefault(thread, variant)


def _note(former: Callable[[Any], Any], raised: Any) -> None:
    if not issubclass(raised.exc_type, SystemExit):
        _errors.append((raised.thread, raised.exc_value))
    former(raised)

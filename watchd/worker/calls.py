"""Calls the study's functions with the arguments that they ask for."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from watchd.worker.faults import Refusal, build_root


def parameters_of(call: Any) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(call).parameters.values())
    except (TypeError, ValueError):  # built in C, or a command
        return None


def bind(
    call: Callable[..., Any], arguments: Sequence[Any], offered: Mapping[str, Any], whole: Any = None
) -> Callable[..., Any]:
    """`call` with `arguments` by position, and its other parameters from `offered` by name.

    A callable value in `offered` is made only if it is asked for. A lone parameter of another name gets `whole`.
    """
    if (parameters := parameters_of(call)) is None:
        return partial(call, *arguments)
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(arguments) > len(positional) and not any(p.kind is p.VAR_POSITIONAL for p in parameters):
        raise Refusal(f"{_place(call)} takes {len(positional)} arguments, but is given {len(arguments)}")
    rest = positional[len(arguments) :] + [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    missing = [p.name for p in rest if p.name not in offered and p.default is p.empty]
    if missing and whole is not None and len(rest) == 1:
        return partial(call, whole)
    if missing:
        raise Refusal(f"{_place(call)} asks for {missing[0]!r}; on offer are: {', '.join(offered) or 'nothing'}")
    names = [p.name for p in rest if p.name in offered]
    if not arguments and any(p.kind is p.VAR_KEYWORD for p in parameters):
        names += [name for name, value in offered.items() if not callable(value) and not isinstance(value, dict)]
    keywords = {name: offered[name]() if callable(offered[name]) else offered[name] for name in names}
    return partial(call, *arguments, **keywords) if arguments or keywords else call


def refuse_clash(call: Callable[..., Any], given: int, offered: Mapping[str, Any]) -> None:
    """A family made with `lambda x, n=n:` would all get the case's `n`, and so run the same code."""
    for place, p in enumerate(parameters_of(call) or ()):
        if p.name in offered and p.default is not p.empty and (place >= given or p.kind is p.KEYWORD_ONLY):
            raise Refusal(
                f"{_place(call)} has a default for {p.name!r}, which the case or a shared value would overwrite; "
                "rename the parameter, or drop its default"
            )


def asked_by(calls: Iterable[Callable[..., Any]]) -> set[str]:
    """The names of these functions' parameters."""
    return {parameter.name for call in calls for parameter in parameters_of(call) or ()}


def by_name(call: Callable[..., Any], offered: Mapping[str, Any], whole: Any = None) -> Any:
    return bind(call, (), offered, whole)()


def for_case(option: Any, case: Mapping[str, Any]) -> Any:
    """An option's value. A function gets the axes that it names, or the whole dict as `case`."""
    return by_name(option, {"case": dict(case), **case}, whole=dict(case)) if callable(option) else option


def enter(made: Any, cleanup: ExitStack) -> Any:
    """The value of a function that may yield it once, to clean up afterwards."""
    if not inspect.isgenerator(made):
        return made
    value = next(made, None)
    cleanup.callback(_finish, made)
    return value


def as_arguments(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else () if value is None else (value,)


def _finish(generator: Iterator[Any]) -> None:
    for _ in generator:
        raise Refusal(f"{getattr(generator, '__name__', 'set-up')}() yields twice, and may yield once")


def _place(call: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(call), "__code__", None)
    where = f"{code.co_filename.removeprefix(build_root())}:{code.co_firstlineno}: " if code else ""
    return f"{where}{getattr(call, '__name__', 'the function')}()"

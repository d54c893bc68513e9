"""Names a timed call by what stays when lines move and cases are added.

The case is the variables of the loops that the call stands in, and the arguments of the functions that it stands in.
Other local variables are left out: they hold earlier results, and a new one would rename every cell. A name never
depends on which other calls there are, unless two would otherwise be equal.
"""

import ast
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from watchd.worker.adopted.calls import Name
from watchd.worker.adopted.values import clipped, spelled
from watchd.worker.adopted.writes import used_by
from watchd.worker.faults import build_root

# Arguments that say how to time or where to report, and not what is timed.
_KNOBS = re.compile(
    r"(n_?|num_)?(warm_?up\w*|reps?|repeats?|iters?)|quantiles|return_mode|verbose|overwrite|self|cls"
    r"|(save|out|output)_?(path|dir|file)\w*|\w*_unit|print\w*|show\w*"
)
_PROVIDERS = re.compile(r"(\w*_)?(provider|backend|impl|implementation|variant)|name|method")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Text(NamedTuple):
    """A timed statement that is text, and no function."""

    body: ast.AST
    callee: str | None


def file_of(frame: FrameType) -> str:
    """A fresh copy of a build keeps the first one's paths in its bytecode."""
    return str(frame.f_globals.get("__file__") or frame.f_code.co_filename)


def is_own(file: str) -> bool:
    return file.startswith(build_root()) and "-packages/" not in file.removeprefix(build_root())


def frames_of(frame: FrameType | None) -> list[FrameType]:
    """The script's and its helpers', outermost first."""
    frames = []
    while frame:
        frames += [frame] * is_own(file_of(frame))
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "__main__":
            break
        frame = frame.f_back
    return frames[::-1]


def case_at(frames: list[FrameType]) -> tuple[dict[str, Any], bool]:
    """And whether a loop has a part in it."""
    case: dict[str, Any] = {}
    looped = False
    caller: FrameType | None = None
    for frame in frames:
        own = _loop_values(frame)
        given = _arguments(frame, caller, case, looped, bool(own)) if caller and caller is frame.f_back else {}
        for key, value in (given | own).items():
            while case.get(key, value) != value:
                key += "'"
            case[key] = value
        looped, caller = looped or bool(own), frame
    return case, looped


def names_of(frames: list[FrameType], call: Any, given: Name | None = None) -> list[Name]:
    """The call's name, and those to take if another call has that. `given` is what its timer or report calls it."""
    case, looped = case_at(frames)
    short, long = label_of(call)
    if given and given.variant:
        return [Name(given.variant + text, case | given.case) for text in ("", f".{short}", f".{long}")]
    others = {key: value for key, value in case.items() if value != short.partition("(")[0]}
    case = case if _provider(others) else others  # which would say again what the variant says
    if given:
        case |= given.case
    elif not looped and isinstance(call, FunctionType):
        for name, value in used_by(call).items():
            if not name.isupper() and not callable(value) and not isinstance(value, (float, dict, list)):
                case |= {key: one for key, one in spelled(name, value).items() if key == name and key not in case}
    function = next((f"{one.f_code.co_name}." for one in reversed(frames) if _has_a_name(one, frames[0])), "")
    key = _provider(case)
    texts = [short, long] if key is None else [provider := case.pop(key), f"{provider}.{short}", f"{provider}.{long}"]
    return [Name(function + text, case) for text in texts]


def _provider(case: dict[str, Any]) -> str | None:
    return next(
        (key for key, value in case.items() if _PROVIDERS.fullmatch(key) and value and type(value) is str), None
    )


def _has_a_name(frame: FrameType, script: FrameType) -> bool:
    """Whether it is a function of the script's that says what is timed. One that is given a function only times it."""
    code = frame.f_code
    given = [frame.f_locals.get(name) for name in code.co_varnames[: min(1, code.co_argcount)]]
    own = frame.f_globals is script.f_globals and code.co_name != "main" and not code.co_name.startswith("<")
    return own and not any(map(callable, given))


def label_of(call: Any, depth: int = 0) -> tuple[str, str]:
    """What a closure calls, with its literal arguments; and all of its text."""
    if isinstance(call, Text):
        return _label_of_text(*call)
    while isinstance(call, partial):
        call = call.func
    name = getattr(call, "__name__", None) or getattr(call, "_name", None)  # the second is a custom operator's
    if name != "<lambda>" or (body := _lambda_body(call.__code__, str(call.__globals__.get("__file__")))) is None:
        name = name.strip("<>") if isinstance(name, str) else type(call).__name__
        return name, name
    callee = getattr(getattr(body, "func", None), "id", "")
    # A helper's closure calls what the helper was given.
    if callee in call.__code__.co_freevars and callable(inner := used_by(call).get(callee)) and depth < 4:
        return _label_of_text(body, label_of(inner, depth + 1)[0])
    return _label_of_text(body)


def _label_of_text(body: ast.AST, callee: str | None = None) -> tuple[str, str]:
    whole = clipped(ast.unparse(body))
    if not isinstance(body, ast.Call):
        return whole, whole
    function = body.func.value if isinstance(body.func, ast.Subscript) else body.func  # kernel[grid]
    parts: list[Any] = [*body.args, *body.keywords]
    literals = [
        ast.unparse(one)
        for one in parts
        if isinstance(one.value if isinstance(one, ast.keyword) else one, ast.Constant)
    ]
    return clipped((callee or ast.unparse(function)) + f"({','.join(literals)})" * bool(literals)), whole


@cache
def _nodes_at(file: str, line: int) -> list[Any]:
    """Those that span this line, outermost first."""
    nodes: list[Any] = [_tree(file)]
    for node in nodes:
        for child in ast.iter_child_nodes(node):
            if getattr(child, "lineno", line) <= line <= getattr(child, "end_lineno", line):
                nodes.append(child)
    return nodes


@cache
def _tree(file: str) -> ast.AST:
    return ast.parse("".join(linecache.getlines(file)) if file.endswith(".py") else "")


def _lambda_body(code: CodeType, file: str) -> ast.expr | None:
    def fit(node: ast.Lambda) -> tuple[bool, int]:
        """Of several on one line: by column from Python 3.11, and else by the names that they use."""
        spans = [span for span in getattr(code, "co_positions", tuple)() if span[3]]
        start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
        names = {getattr(one, "id", None) or getattr(one, "attr", None) for one in ast.walk(node)}
        inside = any(start <= (line, column) and (last, stop) <= end for line, last, column, stop in spans)
        return inside, -len(names ^ {*code.co_names, *code.co_freevars, *code.co_varnames})

    found = [one for one in _nodes_at(file, code.co_firstlineno) if isinstance(one, ast.Lambda)]
    found = [one for one in found if one.lineno == code.co_firstlineno]
    return max(found, key=fit).body if found else None


def _loop_values(frame: FrameType) -> dict[str, Any]:
    values: dict[str, Any] = {}
    visible = {**frame.f_globals, **frame.f_locals}
    for target, over in _loops(frame):
        if isinstance(over, ast.Call) and ast.unparse(over.func) == "enumerate" and isinstance(target, ast.Tuple):
            target = target.elts[-1]  # an added case moves the count
        bound = {one.id: visible[one.id] for one in _names(target) if one.id in visible and one.id[0] != "_"}
        if indexed := over and re.fullmatch(r"range\(len\((\w+)\)\)", ast.unparse(over)):
            with suppress(LookupError, TypeError):
                bound = {indexed[1]: visible[indexed[1]][visible[ast.unparse(target)]]}
        named = any(isinstance(value, str) for value in bound.values())
        for name, value in bound.items():
            if not callable(value):
                values |= spelled(name, value)
            elif not named and over:
                values[name] = label_of(value)[0]
    return values


def _names(node: ast.AST) -> Iterator[ast.Name]:
    return iter(sorted((one for one in ast.walk(node) if isinstance(one, ast.Name)), key=lambda one: one.col_offset))


def _loops(frame: FrameType) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    """The variables of each loop that the frame is in, and what it runs over."""
    code, line = frame.f_code, frame.f_lineno
    hidden = code.co_name.startswith("<") and code.co_name != "<module>"  # a lambda's or a comprehension's
    for node in _nodes_at(file_of(frame), line):
        if isinstance(node, (ast.For, ast.While)) and not hidden and node.lineno >= code.co_firstlineno:
            if node.body[0].lineno <= line <= (node.body[-1].end_lineno or 0):
                yield (node.target, node.iter) if isinstance(node, ast.For) else (node.test, None)
        elif isinstance(node, _COMPREHENSIONS) and code.co_name != "<lambda>":
            inlined = sys.version_info >= (3, 12) and not isinstance(node, ast.GeneratorExp)
            if hidden != inlined:
                yield from ((one.target, one.iter) for one in node.generators)


def _arguments(frame: FrameType, caller: FrameType, case: dict[str, Any], looped: bool, drives: bool) -> dict[str, Any]:
    """`looped`: a loop further out has named the case already. `drives`: this function has a loop of its own."""
    code, local = frame.f_code, frame.f_locals
    defined = (one for one in _nodes_at(file_of(frame), frame.f_lineno) if isinstance(one, ast.FunctionDef))
    if (node := next((one for one in defined if one.name == code.co_name), None)) is None:
        return {}
    site = [one for one in _nodes_at(file_of(caller), caller.f_lineno) if isinstance(one, ast.Call)]
    words = [word for call in site for word in ast.walk(call)]
    literals = [word.value for word in words if isinstance(word, ast.Constant)]
    passed_on = [case[word.id] for word in words if isinstance(word, ast.Name) and word.id in case]
    keywords = {word.arg for word in words if isinstance(word, ast.keyword)}
    positional = [*node.args.posonlyargs, *node.args.args]
    defaults = [*zip(positional[::-1], node.args.defaults[::-1], strict=False)]
    defaults += [
        (one, default) for one, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True) if default
    ]
    unchanged = {one.arg for one, default in defaults if ast.unparse(default) == _literal(local.get(one.arg))}
    values: dict[str, Any] = {}
    for place, one in enumerate([*positional, *node.args.kwonlyargs, *filter(None, [node.args.kwarg])]):
        name, value = one.arg, local.get(one.arg)
        spread = None in keywords and name not in keywords and all(place >= len(call.args) for call in site)
        if name in unchanged or name not in local or (drives and spread) or (drives and isinstance(value, list)):
            continue
        own = spelled(name, value, arrays=not looped)
        if looped and list(own) != [name] and one is not node.args.kwarg:
            continue  # a record that was made from the loop's variables
        values |= own
    return {
        key: value
        for key, value in values.items()
        if not _KNOBS.fullmatch(key) and value not in passed_on and not (type(value) is str and value in case.values())
        if type(value) is not float or value in literals  # any other may be an earlier call's time
    }


def _literal(value: Any) -> str | None:
    return repr(value) if value is None or type(value) in (bool, int, float, str) else None

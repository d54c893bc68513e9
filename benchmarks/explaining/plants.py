"""Slowdowns and bit changes, drawn at random and planted in the shipped studies and the pretrained example.

A plant wraps one call in the code under watch, on that call's own line, so that the line is the place to be found.
"""

import ast
import random
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


@dataclass(frozen=True)
class Target:
    project: str  # a folder of the repository, or "." for its own studies
    options: str  # that select one cell
    file: str
    functions: str  # in which calls are wrapped
    calls: str  # that give an array of floats
    slower: tuple[str, ...]  # expressions of `v` and `{n}` that give `v`, after work of a size of about `n`
    changed: tuple[str, ...]  # expressions that give nearly `v`
    sizes: tuple[int, int]
    modules: tuple[str, ...] = ()  # of a model that the file does not define: these are wrapped in place of calls


@dataclass(frozen=True)
class Plant:
    target: Target
    text: str  # of the whole file
    what: str
    where: str
    kernel: str | None = None  # the place, if it lies inside one
    module: str | None = None


_JAX = "jnp.resize(v, {n})"
_TORCH = "v.float().flatten().repeat({n} // v.numel() + 1)"
_MLX = "mx.tile(v.flatten(), {n} // v.size + 1)"
_TORCH_CHANGES = ("v * 1.01", "v + 0.01", "v.clamp(max=v.max() * 0.9 - 0.1 * v.max().abs())")
_LAYERS = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.act", "mlp.c_proj")

TARGETS = (
    Target(
        ".",
        "--study arithmetic --variant kv_cache --case dtype=fp32 --case batch=1",
        "kernels/arithmetic/model.py",
        "norm attend transform unembed",
        "linear norm contract attend jax.nn.gelu jax.nn.softmax jax.lax.rsqrt",
        tuple(
            f"jnp.where({work} > 1e30, 0, v)"
            for work in (f"jnp.sort({_JAX})[0]", f"jnp.sin(jnp.outer({_JAX}, jnp.arange(24.0))).sum()")
        ),
        ("v * 1.00001", "v + 1e-5", "v.astype(jnp.float16).astype(v.dtype)"),
        (300, 1500),
    ),
    Target(
        ".",
        "--study decision_cache --variant trimmed --case prefix=text",
        "kernels/decision/model.py",
        "decoder _attention _mlp _keys_and_values vocab_projection",
        "_norm _linear _rope _heads _mlp _attention mx.sigmoid mx.tanh",
        tuple(f"mx.where({work} > 1e30, 0, v)" for work in (f"mx.sort({_MLX})[0]", f"mx.sin({_MLX}).sum()")),
        ("v * 1.00001", "v + 1e-5", "v.astype(mx.float16).astype(v.dtype)"),
        (60_000, 200_000),
    ),
    Target(
        ".",
        "--study swiglu --variant fused --case m=8",
        "kernels/swiglu/matmuls.py",
        "_fused_kernel _launch fused_swiglu",
        "tl.dot tl.sigmoid tl.trans out.bfloat16 _launch",
        (f"({_TORCH}.sort(), v)[1]", "(sum(i * i for i in range({n})), v)[1]"),
        _TORCH_CHANGES,
        (100_000, 300_000),
    ),
    Target(
        "templates/examples/distilgpt2",
        "--study distilgpt2 --variant cached",
        "decoding.py",
        "_load",
        "",
        (f"({_TORCH}.sort(), v)[1]", "(sum(i * i for i in range({n})), v)[1]"),
        ("v * 1.000001", "v + 1e-6", "v.half().float()"),
        (150_000, 500_000),
        tuple(f"transformer.h.{block}.{layer}" for block in range(6) for layer in _LAYERS),
    ),
)


def draw_plant(kind: str, number: int) -> Plant:
    """The same one each time. The targets take turns."""
    draw, target = random.Random(f"{kind} {number}"), TARGETS[number % len(TARGETS)]
    text = (REPOSITORY / target.project / target.file).read_text()
    lines, functions = text.splitlines(keepends=True), target.functions.split()
    what = draw.choice(getattr(target, kind)).format(n=draw.randint(*target.sizes))
    bodies = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef) and node.name in functions]
    if target.modules:
        module, last = draw.choice(target.modules), bodies[0].body[-1].lineno
        lines.insert(last - 1, f"    model.get_submodule({module!r}).register_forward_hook(lambda m, a, v: {what})\n")
        return Plant(target, "".join(lines), what, f"{target.file}:{last}", module=module)
    function, call = draw.choice(
        [
            (function, node)
            for function in bodies
            for node in ast.walk(function)
            if isinstance(node, ast.Call) and ast.unparse(node.func) in target.calls.split()
        ]
    )
    line, kernel = lines[call.lineno - 1].encode(), function.name.endswith("_kernel")
    value = line[call.col_offset : call.end_col_offset].decode()
    if kernel and kind == "slower":  # Triton has no lambda
        what = " + ".join(["tl.sum(tl.exp(tl.full((16,), 1.0, tl.float32)))"] * draw.randint(4, 12))
        wrapped = f"tl.where({what} > 0, {value}, 0.0)"
    else:
        what = "v * 1.01" if kernel else what
        wrapped = f"({value} * 1.01)" if kernel else f"(lambda v: {what})({value})"
    lines[call.lineno - 1] = (line[: call.col_offset] + wrapped.encode() + line[call.end_col_offset :]).decode()
    return Plant(target, "".join(lines), what, f"{target.file}:{call.lineno}", function.name if kernel else None)

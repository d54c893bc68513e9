"""Four questions branch from one prefilled prefix: all positions in every layer, against trimmed KV-sharing layers."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import mlx.core as mx

from kernels.decision.model import Cache, Config, Model, random_model
from kernels.decision.questions import Question, branch, prefill, random_prefix, random_question, uncached
from watchd import Skip, Study

SIZES = {  # layers, of which sharing, width, query heads, KV heads, head size, MLP width, vocabulary, group
    "small": Config(7, 4, 32, 2, 1, 16, 64, 4096, 32),
    "full": Config(35, 20, 1536, 8, 1, 256, 6144, 262_144, 64),
}
PREFIXES = {"text": 50, "embeddings": 431}
QUESTIONS = [("choice", 111, 3), ("boolean", 99, 2), ("boolean", 111, 2), ("score", 111, 3)]  # tokens, options
ON_CPU = mx.default_device() == mx.cpu
TOLERANCE = 1e-4 if ON_CPU else 5e-3  # a GPU picks its kernels by shape, and so sums in another order

study = Study(
    grid={"size": ["small"], "prefix": list(PREFIXES)},
    full={"size": ["full"], "prefix": list(PREFIXES)},
    env={"MLX_ENABLE_TF32": "0"},  # or a GPU may round fp32 operands to 10 bits
    threshold=0.05 if ON_CPU else None,
    budget={"quick": 60},
)


@study.shared
def models() -> Callable[[Config], Model]:
    return cache(random_model)


@study.shared
def passes() -> dict[Any, Any]:
    return {}


@study.setup
def inputs(models: Callable[[Config], Model], size: str, prefix: str) -> tuple[Model, mx.array, list[Question]]:
    if ON_CPU and size == "full":
        raise Skip("the full model needs a GPU, such as Apple Silicon's")
    config = SIZES[size]
    context = random_prefix(config, PREFIXES[prefix], embedded=prefix == "embeddings")
    return models(config), context, [random_question(config, *question) for question in QUESTIONS]


def prefilled(model: Model, context: mx.array, questions: list[Question]) -> tuple[Any, ...]:
    return model, context, questions, prefill(model, context)


def gap(ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    return float(mx.abs(ours["probabilities"] - theirs["probabilities"]).max())


def agrees_with_uncached_passes(
    output: dict[str, Any], inputs: tuple[Any, ...], size: str, prefix: str, passes: dict[Any, Any]
) -> None:
    """Both variants share the cache's code, so only this can tell that it is wrong."""
    found = gap(output, passes.setdefault((size, prefix), uncached(*inputs[:3])))  # lazy, so a repeat never runs
    assert found <= TOLERANCE, f"a probability is {found:.2g} from that of an uncached pass"


@study.reference(prepare=prefilled, check=agrees_with_uncached_passes)
def full(model: Model, context: mx.array, questions: list[Question], past: Cache) -> Iterator[tuple[str, Any]]:
    yield from branch(model, past, questions, trim=False)


@study.variant(prepare=prefilled, check=agrees_with_uncached_passes)  # a near tie may flip a winner: see the summary
def trimmed(model: Model, context: mx.array, questions: list[Question], past: Cache) -> Iterator[tuple[str, Any]]:
    yield from branch(model, past, questions, trim=True)


@study.metric(name="prefill", unit="s", threshold=0.25)  # a round sees it once
def prefill_time(prepare_seconds: float) -> float:
    return prepare_seconds


@study.metric(unit="B")
def cache_bytes(inputs: tuple[Any, ...]) -> int:
    return sum(keys.nbytes + values.nbytes for keys, values in inputs[-1])


@study.metric(better=None)
def probability_change(output: dict[str, Any], reference: dict[str, Any]) -> float:
    return gap(output, reference)


@study.metric(better="higher")
def winners_match(output: dict[str, Any], reference: dict[str, Any]) -> bool:
    return bool(mx.array_equal(output["winners"], reference["winners"]))


@study.summary
def stages(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """Prefill and the four stages, in ms."""
    for cell in (cell for cell in cells if cell.seconds):
        names = ("prefill", "stage:fork", "stage:decoder", "stage:vocab_projection", "stage:extract")
        times = {name.removeprefix("stage:"): 1e3 * cell.figures[name] for name in names}
        yield {"prefix": cell.case["prefix"], "variant": cell.variant, **times}


@study.summary
def trimming(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """Trimmed against full."""
    for ours in (cell for cell in cells if cell.variant == "trimmed" and cell.speedup):
        for theirs in (cell for cell in cells if cell.case == ours.case and cell is not ours):
            # Through the speed-up, which is paired: the two cells' own times may come from different rounds.
            parts = [cell.figures["stage:decoder"] / cell.seconds for cell in (ours, theirs)]
            yield {
                "prefix": ours.case["prefix"],
                "share of decoder time": parts[0] / parts[1] / ours.speedup,
                "prefix cache bytes": int(ours.figures["cache_bytes"]),
                "largest change in probability": ours.figures["probability_change"],
                "winners match": bool(ours.figures["winners_match"]),
            }

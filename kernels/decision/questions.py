"""Several questions about one prefix, each answered by a softmax over single-token option codes.

The prefix is prefilled once. Its cache is forked to a row for each question, and one decoder pass over the
right-padded suffixes answers them all. Shapes are named as in model.py.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from kernels.decision.model import Cache, Config, Model, decoder, embed, vocab_projection

PAD = 0


@dataclass(frozen=True)
class Question:
    kind: str  # "choice", "boolean" (false, then true) or "score" (levels from 0)
    tokens: mx.array  # (length,)
    codes: mx.array  # (options,), the token that stands for each


def random_prefix(config: Config, length: int, *, embedded: bool) -> mx.array:
    """Tokens (1, P), or embeddings (1, P, D) such as a video or speech encoder gives."""
    return mx.random.normal((1, length, config.width)) if embedded else _random_tokens(config, length)[None]


def random_question(config: Config, kind: str, length: int, options: int) -> Question:
    first = mx.random.randint(PAD + 1, config.vocabulary - options)
    return Question(kind, _random_tokens(config, length), first + mx.arange(options))


def prefill(model: Model, prefix: mx.array) -> Cache:
    """MLX is lazy, so the layers that add nothing to the cache never run."""
    _, cache = decoder(model, _embedded(model, prefix))
    return cache


def fork(cache: Cache, rows: int) -> Cache:
    """A real copy for each row, (1, G, P, E) to (B, G, P, E); a broadcast would put the cost off to the decoder."""
    return [(mx.concatenate([keys] * rows), mx.concatenate([values] * rows)) for keys, values in cache]


def branch(model: Model, cache: Cache, questions: Sequence[Question], *, trim: bool) -> Iterator[tuple[str, Any]]:
    """Answers from the prefix's cache, and yields each stage's name and result as it goes."""
    rows = fork(cache, len(questions))
    yield "fork", rows

    lengths = [len(question.tokens) for question in questions]
    longest = max(lengths)
    tokens = mx.stack([mx.pad(q.tokens, (0, longest - len(q.tokens)), constant_values=PAD) for q in questions])
    # The shortest window that holds every row's last real token. Padding comes after it, so causality hides it.
    window = longest - min(lengths) + 1 if trim else longest
    hidden, _ = decoder(model, embed(model, tokens), rows, window)  # (B, window, D)
    yield "decoder", hidden

    last = mx.array(lengths) - 1 - (longest - window)
    logits = vocab_projection(model, hidden[mx.arange(len(questions)), last])  # (B, V)
    yield "vocab_projection", logits

    yield "extract", extract(logits, questions)


def uncached(model: Model, prefix: mx.array, questions: Sequence[Question]) -> dict[str, Any]:
    """The same answers with no cache, batch or padding: a pass over prefix and suffix for each question."""
    logits = []
    for question in questions:
        whole = mx.concatenate([_embedded(model, prefix), embed(model, question.tokens[None])], axis=1)
        hidden, _ = decoder(model, whole)  # (1, P + length, D)
        logits.append(vocab_projection(model, hidden[:, -1]))
    return extract(mx.concatenate(logits), questions)


def extract(logits: mx.array, questions: Sequence[Question]) -> dict[str, Any]:
    """Probabilities (B, most options), with zeros for options that a question lacks; winners (B,); answers (B,)."""
    rows = [mx.softmax(row[question.codes]) for row, question in zip(logits, questions, strict=True)]
    probabilities = mx.stack([mx.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])
    winners = probabilities.argmax(axis=1)
    readings = {
        "choice": winners.astype(mx.float32),
        "boolean": probabilities[:, 1],
        "score": (probabilities * mx.arange(probabilities.shape[1])).sum(axis=1),
    }
    answers = mx.stack([readings[question.kind][row] for row, question in enumerate(questions)])
    return {"probabilities": probabilities, "winners": winners, "answers": answers}


def _embedded(model: Model, prefix: mx.array) -> mx.array:
    return prefix if prefix.ndim == 3 else embed(model, prefix)


def _random_tokens(config: Config, length: int) -> mx.array:
    return mx.random.randint(PAD + 1, config.vocabulary, (length,))

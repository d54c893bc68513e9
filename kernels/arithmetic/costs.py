"""What decoding with the arithmetic model costs on paper. A multiply-add is two operations."""

from kernels.arithmetic.model import CONTEXT, Size
from kernels.arithmetic.problems import ALPHABET, GENERATED, PROMPT

# The (queries, keys) of each forward pass.
PASSES = {
    "padded": [(CONTEXT, CONTEXT)] * GENERATED,
    "growing": [(length, length) for length in range(PROMPT, CONTEXT + 1)],
    "cached": [(PROMPT, CONTEXT)] + [(1, CONTEXT)] * (GENERATED - 1),
}


def attention_operations(width: int, queries: int, keys: int) -> int:
    """Scores and their product with the values, for one example. Masked pairs are computed like the rest."""
    return 4 * queries * keys * width


def pass_operations(size: Size, queries: int, keys: int) -> int:
    """The matrix products of one forward pass over one example, with logits for one position."""
    dense = 2 * queries * size.width * (4 * size.width + 2 * size.mlp)
    return size.layers * (dense + attention_operations(size.width, queries, keys)) + 2 * size.width * len(ALPHABET)


def decoding_operations(size: Size, way: str) -> int:
    return sum(pass_operations(size, queries, keys) for queries, keys in PASSES[way])


def cache_bytes(size: Size, batch: int, itemsize: int) -> int:
    return 2 * size.layers * batch * CONTEXT * size.width * itemsize

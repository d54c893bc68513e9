"""Which token sees which."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Mask:
    """`prefix` tokens, then `chunks` chunks of `chunk` action tokens.

    The first prefix // 2 tokens see each other, and the rest of the prefix is causal. An action sees the whole prefix
    and its own chunk, and sends no gradient to the prefix's keys and values.
    """

    prefix: int
    chunks: int
    chunk: int = 50

    def __post_init__(self) -> None:
        for name, least in (("prefix", 0), ("chunks", 0), ("chunk", 1)):
            if type(value := getattr(self, name)) is not int or value < least:
                raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}")
        if not self.length:
            raise ValueError("there must be a prefix or a chunk")

    @property
    def length(self) -> int:
        return self.prefix + self.chunks * self.chunk

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The length, the prefix and the chunk, as kernels take them."""
        return self.length, self.prefix, min(self.chunk, self.length)

    @property
    def visible(self) -> int:
        """Pairs of a query and a key that it sees."""
        return self.learning + self.chunks * self.chunk * self.prefix

    @property
    def learning(self) -> int:
        """Those of them that send a gradient to the key and its value."""
        half = self.prefix // 2
        return half * half + (half + 1 + self.prefix) * (self.prefix - half) // 2 + self.chunks * self.chunk**2

    def sees(self, query: Any, key: Any) -> Any:
        """For tensors of positions, which broadcast."""
        in_prefix = (key < self.prefix) & ((key <= query) | (key < self.prefix // 2))
        own_chunk = (query - self.prefix) // self.chunk == (key - self.prefix) // self.chunk
        return in_prefix | ((query >= self.prefix) & (key >= self.prefix) & own_chunk)

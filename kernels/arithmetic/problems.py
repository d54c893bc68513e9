"""Arithmetic problems as text, and as one token a character."""

import random

ALPHABET = "0123456789+-*/%= "
OPERATORS = ("+", "-", "*", "//", "%")
PROMPT, GENERATED = 9, 19  # tokens


def problems(count: int, seed: int = 0) -> list[str]:
    """Prompts such as `123+ 456=`. A shorter list is the start of a longer one."""
    draw = random.Random(seed)
    return [f"{draw.randrange(1000):03}{draw.choice(OPERATORS):2}{draw.randrange(1000):03}=" for _ in range(count)]


def encode(text: str) -> list[int]:
    return [ALPHABET.index(character) for character in text]

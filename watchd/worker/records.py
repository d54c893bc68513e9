"""Stand-ins for the records that a worker answers with. Dataclasses are slow to define, and every round starts anew.

mypy reads records.pyi instead, which names the real ones. A stand-in takes keywords only, and has only those fields.
"""

from types import SimpleNamespace


def __getattr__(name: str) -> type:
    if not name[0].isupper():
        raise AttributeError(name)
    return SimpleNamespace

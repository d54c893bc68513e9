"""The KV caches of Hugging Face's transformers. Its model outputs are mappings, and need nothing."""

from contextlib import suppress
from typing import Any

from watchd.worker import adapters
from watchd.worker.adapters import Adapter, Node


class Transformers(Adapter):
    def node(self, value: Any) -> Node | None:
        """Only tensors and the length: the other attributes come and go with the library's releases."""
        if not _is_cache(value):
            return None
        parts = {name: part for name, part in vars(value).items() if _holds_state(part)}
        with suppress(Exception):  # a recurrent layer has no length
            parts["length"] = int(value.get_seq_length())
        return Node(parts)


def _is_cache(value: Any) -> bool:
    """A whole one or a layer, or a model's own kind that has no such base."""
    bases = [kind for kind in type(value).__mro__ if kind.__module__.startswith("transformers.")]
    return any(kind.__module__ == "transformers.cache_utils" or kind.__name__.endswith("Cache") for kind in bases)


def _holds_state(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict)):
        return any(map(_holds_state, value.values() if isinstance(value, dict) else value))
    return _is_cache(value) or adapters.owner(value) is not None


ADAPTER = Transformers()

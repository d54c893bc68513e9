"""All that a variant streams, as arrays: one for each part of each stage, with a row for each time it was yielded."""

import hashlib
import json
import math
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Any

from watchd.worker.adapters import Bits
from watchd.worker.faults import Refusal
from watchd.worker.records import Output
from watchd.worker.values.outputs import Leaves, Walk, bits_of, digest_of, output_of

STREAMED = "(streamed)"  # as in judge/outputs/streams.py, which a worker may not import
# Past so many bytes, as when each step yields the whole KV cache, large parts are kept as their digests.
MOST_BYTES, LARGE = 256 << 20, 1 << 16
TEXT = ("str", "bytes", "bigint")


class Stream:
    """Copies each value as it comes, since the next step may write into the same buffer."""

    def __init__(self) -> None:
        self.steps: list[tuple[str, str]] = []  # stage and structure
        self.parts: dict[tuple[str, str, str], list[Bits]] = {}  # by stage, name and dtype
        self.unread: dict[str, Exception] = {}  # by stage
        self.size = 0

    def add(self, stage: str, value: Any) -> None:
        try:
            structure = (walk := Walk()).visit(value, (), "attributes")
            if structure == type(value).__name__:
                raise Refusal(f"the stage {stage} streams a {structure}; yield arrays, numbers, strings or bytes")
            for name, leaf in walk.leaves:
                self._keep(stage, name, bits_of(leaf))
        except Exception as error:  # it matters only if the stage comes again
            structure, self.unread[stage] = "", error
        self.steps.append((stage, structure))

    def _keep(self, stage: str, name: str, bits: Bits) -> None:
        if bits.data.nbytes > LARGE and self.size + bits.data.nbytes > MOST_BYTES:
            bits = Bits("bytes", [], memoryview(hashlib.sha256(bits.data).digest()))
        self.size += bits.data.nbytes
        self.parts.setdefault((stage, name, bits.dtype), []).append(bits._replace(data=memoryview(bytes(bits.data))))

    def output(self, keep_in: Path | None) -> Output | None:
        """None unless a stage came twice. One that comes once may hold anything, only to have it waited for."""
        counts = Counter(stage for stage, _ in self.steps)
        if len(counts) == len(self.steps):
            return None
        for stage, error in self.unread.items():
            if counts[stage] > 1:
                raise error
        leaves: Leaves = []
        for (stage, name, _), rows in sorted(self.parts.items(), key=lambda item: item[0]):
            leaves.append((".".join(filter(None, (STREAMED, stage.replace(".", "_") or "_", name))), _stacked(rows)))
        runs = ", ".join(f"{len(list(run))}×{stage} {form}" for (stage, form), run in groupby(self.steps))
        shapes = digest_of(runs, [[row.shape for row in self.parts[key]] for key in sorted(self.parts)])
        return output_of(f"{runs[:200]} #{shapes[:8]}", leaves, keep_in)


def _stacked(rows: list[Bits]) -> Bits:
    dtype, shape, _ = rows[0]
    if dtype in TEXT:
        texts = [bytes(row.data).decode(errors="surrogateescape") for row in rows]
        return Bits("str", [], memoryview(json.dumps(texts, ensure_ascii=False).encode(errors="surrogateescape")))
    alike = all(row.shape == shape for row in rows)
    whole = [len(rows), *shape] if alike else [sum(math.prod(row.shape) for row in rows)]
    return Bits(dtype, whole, memoryview(b"".join(row.data for row in rows)))


def joined(last: Output | None, stream: Output | None) -> Output | None:
    """The last value keeps its names, so that tolerances and a reference that does not stream still apply."""
    if stream is None:
        return last
    structure = f"{last.structure if last else None} {STREAMED} {stream.structure}"
    arrays = (*(last.arrays if last else ()), *stream.arrays)
    return Output(digest=digest_of(last and last.digest, stream.digest), structure=structure, arrays=arrays)

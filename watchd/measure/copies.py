"""The copies of builds that confirming rounds run in."""

import time
from collections.abc import Sequence
from pathlib import Path

from watchd.builds.building import Built, fresh_copy
from watchd.files import remove
from watchd.host.context import RunContext

QUICK_COPY = 0.05


class Copies:
    def __init__(self, context: RunContext) -> None:
        self.context = context
        self.copies: dict[tuple[str, int], tuple[Built, bool]] = {}  # and whether another costs little
        self.kept: set[Path] = set()  # those that are slow to start for the first time

    def of(self, built: Built, side: int, *, renew: bool) -> Built:
        """With `renew` it is a new one each time, unless copying is slow."""
        copy, cheap = self.copies.get((built.build.id, side), (None, True))
        if copy is None or (renew and cheap and copy.folder not in self.kept):
            if copy:
                remove(copy.folder)
            start = time.monotonic()
            copy = fresh_copy(self.context, built)
            self.copies[built.build.id, side] = copy, time.monotonic() - start < QUICK_COPY
        return copy

    def keep(self, copies: Sequence[Built]) -> bool:
        """No further copy of these builds is made. False if that was so already."""
        new = not self.kept.issuperset(copy.folder for copy in copies)
        self.kept.update(copy.folder for copy in copies)
        return new

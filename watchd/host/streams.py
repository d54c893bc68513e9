"""Standard output and error that outlive their reader: `| head` must change neither the work nor its exit status."""

import errno
import io
import os
import sys
from typing import Any


class _ForgivingFile(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # A report that a full disk refused is an error; progress is not.
            if self.fileno() == 1 and error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(data)


def outlive_readers() -> None:
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)  # None if it was closed from the start
        raw = _ForgivingFile(old.fileno(), "w", closefd=False) if old else _ForgivingFile(os.devnull, "w")
        by_line = bool(old and (old.line_buffering or old.write_through))
        encoding = old.encoding if old else "utf-8"
        setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", None, by_line))

"""Hands one build's autotuning choices on to another, so that equal kernels are not timed with unequal launches.

Compiled code is never shared. Its cache keys leave things out, such as a constant that a Triton kernel reads from
another module, so a changed kernel could run as the old one.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from watchd.builds.building import Built
from watchd.files import write_atomically
from watchd.records.builds import Capture

# Triton's, from worker/autotuning.py. Inductor's, which it names by the source that it generated, and its timings of
# matmuls by shape. XLA's, by fusion.
CHOICES = "choices/[!.]*", "inductor/*/*.best_config", "inductor/cache/*", "xla/*.textproto"
OF_ONE_CELL = "choices/"  # only Triton's are known to have been used by a cell
_SHARED = "inductor/cache/"  # one file for many choices, which may have gained some since
_PLAIN = r"\w[\w.]*"
_CHOICE = re.compile(rf"choices/{_PLAIN}|inductor/(cache/{_PLAIN}|\w+/\w+\.best_config)|xla/\w+\.textproto")


def inherit_choices(heir: Built, donors: Iterable[Built]) -> None:
    for donor in (donor for donor in donors if donor.build.environment == heir.build.environment):
        for path in (path for pattern in CHOICES for path in donor.caches.glob(pattern)):
            if not (target := heir.caches / path.relative_to(donor.caches)).exists():
                with suppress(OSError, ValueError):  # then it tunes for itself
                    _write(target, path.read_text())


def restore_choices(built: Built, captures: Iterable[Capture]) -> None:
    """Those that goldens were recorded with. Caches are lost and made anew, and a golden may come from elsewhere."""
    for name, text in {name: text for capture in captures for name, text in capture.choices.items()}.items():
        target = built.caches / name
        with suppress(OSError, ValueError):
            kept = target.exists() and (name.startswith(_SHARED) or target.read_text() == text)
            if _CHOICE.fullmatch(name) and not kept:
                _write(target, text)


def _write(target: Path, text: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, text)

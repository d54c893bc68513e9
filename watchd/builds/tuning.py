"""Hands one build's autotuning choices on to another, so that equal kernels are not timed with unequal launches.

Compiled code is never shared. Its cache keys leave things out, such as a constant that a Triton kernel reads from
another module, so a changed kernel could run as the old one.
"""

from collections.abc import Iterable
from contextlib import suppress

from watchd.builds.building import Built
from watchd.files import write_atomically

# Inductor's, which it names by the source that it generated, and its timings of matmuls by shape.
CHOICES = "inductor/*/*.best_config", "inductor/cache/*"


def inherit_choices(heir: Built, donors: Iterable[Built]) -> None:
    for donor in (donor for donor in donors if donor.build.environment == heir.build.environment):
        for path in (path for pattern in CHOICES for path in donor.caches.glob(pattern)):
            if not (target := heir.caches / path.relative_to(donor.caches)).exists():
                with suppress(OSError, ValueError):  # then it tunes for itself
                    target.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(target, path.read_text())

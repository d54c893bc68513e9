"""Bisects a list of changes that are applied one after another, of which some may not run."""

from collections.abc import Callable


def boundary(count: int, is_bad: Callable[[int], bool | None]) -> tuple[int, int]:
    """With none of the changes it is good, and with all it is bad. Gives the last good number and the first bad one.

    Those two are neighbours, unless `is_bad` gave None for all between them.
    """
    good, bad, broken = 0, count, set[int]()
    while left := [number for number in range(good + 1, bad) if number not in broken]:
        number = left[len(left) // 2]
        if (answer := is_bad(number)) is None:
            broken.add(number)
        else:
            good, bad = (good, number) if answer else (number, bad)
    return good, bad

"""The cheapest way to cut a row of points into spans, each in one of a few states."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def partition(costs: Floats, penalty: float, shortest: int) -> tuple[list[int], list[int]]:
    """The spans' bounds, from 0 to the number of points, and their states. `costs` has a row for each state.

    It is exact. Each pass over the whole array allows one more cut, so that no Python loop runs over points.
    """
    points = costs.shape[1]
    sums = np.zeros((len(costs), points + 1))
    np.cumsum(costs, axis=1, out=sums[:, 1:])
    best = sums.min(axis=0)  # of the points before each position
    best[:shortest], best[0] = np.inf, -penalty
    while True:
        opened = np.minimum.accumulate(best[:-shortest] - sums[:, :-shortest], axis=1)
        again = (opened + sums[:, shortest:]).min(axis=0) + penalty
        if (again > best[shortest:] - 1e-6).all():
            break
        best[shortest:] = again
    bounds, states = [points], []
    while end := bounds[-1]:
        starts = end - shortest + 1
        state, start = divmod(int((sums[:, end, None] - sums[:, :starts] + best[:starts]).argmin()), starts)
        bounds.append(start)
        states.append(state)
    return bounds[::-1], states[::-1]

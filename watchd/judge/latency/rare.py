"""Slowdowns that strike few rounds, such as a slow mode in one process of five, or a stall in one call of fifty.

A t-test takes those rounds for noise. But on unchanged code a wild round is as likely to be fast as slow, whatever the
noise is like, so their signs can be counted.
"""

import math
from collections.abc import Sequence
from typing import Literal

# How far from zero a round's log ratio of means must lie to count. A large effect is then not drowned by small noise.
WILD = math.log(1.2), math.log(1.5), math.log(3)
# The e-value bets that so many wild rounds are slow ones.
SLOW_SHARE = 0.9
FOR, AGAINST = math.log(2 * SLOW_SHARE), math.log(2 * (1 - SLOW_SHARE))
# So many rounds meet one process in five 99 times in 100. Each slow round that is not offset earns some more.
ROUNDS, ROUNDS_EARNED = 22, 15
SUSPECT = 3  # slow rounds that are not offset

State = Literal["unseen", "hinted", "suspect", "slower", "ruled out"]


def decide_rare(screening: Sequence[float], confirming: Sequence[float], reach: float, bar: float) -> State:
    """`reach` is the least that counts as wild. `confirming` rounds must show the slowdown by themselves."""
    rounds = confirming or screening
    excess = _excess(rounds, reach)
    if confirming and excess >= SUSPECT and FOR * _excess([*screening, *confirming], reach) > math.log(bar * len(WILD)):
        return "slower"
    if len(rounds) >= ROUNDS + ROUNDS_EARNED * excess:
        return "ruled out"
    if confirming or excess >= SUSPECT:
        return "suspect"
    # One round that is only a little wild is common on a busy machine.
    return "hinted" if excess >= 2 or _excess(rounds, max(reach, WILD[1])) >= 1 else "unseen"


def slow_rounds(rounds: Sequence[float], reach: float) -> list[float]:
    """At the size that gives the best evidence."""
    limit = max(reversed(_limits(reach)), key=lambda limit: _score(rounds, limit))
    return [value for value in rounds if value > limit]


def _excess(rounds: Sequence[float], reach: float) -> float:
    """The log of the e-value, in slow rounds."""
    wild = [value for value in rounds if abs(value) > WILD[0]]
    return max(0.0, *(_score(wild, limit) for limit in _limits(reach))) if wild else 0.0


def _score(rounds: Sequence[float], limit: float) -> float:
    return sum(value > limit for value in rounds) + sum(value < -limit for value in rounds) * AGAINST / FOR


def _limits(reach: float) -> list[float]:
    return [max(limit, reach) for limit in WILD]

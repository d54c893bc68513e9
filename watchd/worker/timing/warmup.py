"""Finds how many calls a cell needs before its times settle, and spends them."""

from time import perf_counter

from watchd.worker.timing.work import Clock

# A slow start can be a plateau, which only outlasting it reveals.
PROBE_CALLS = 320
PROBE_SECONDS = 1.0
LONGEST_PROBE = 10.0
LEVEL = 1.2  # a window this much slower than the last ones has not settled


def probe(clock: Clock) -> tuple[float, float, int]:
    """A settled call's time, its cost on the wall clock, and the calls that it took to get there."""
    windows: list[tuple[int, float, float]] = []  # calls before it, seconds a call, cost a call
    start, done, made, calls = perf_counter(), 0, 0, 1
    while True:
        began = perf_counter()
        trial = clock(calls)
        seconds, made = trial.seconds, made + max(calls, trial.made)
        del trial  # and its output, before the next is made
        now = perf_counter()
        windows.append((done, seconds, (now - began) / calls))
        done += calls
        # Long enough that a window's own cost, such as a device's head start, is shared among its calls.
        calls = max(1, int(min(2 * calls, 5e-4 / max(seconds, 1e-9), 4e-3 / windows[-1][2])))
        within_reach = PROBE_CALLS * windows[-1][2] < LONGEST_PROBE / 2
        enough = (made >= PROBE_CALLS and len(windows) >= 16) or (now - start > PROBE_SECONDS and not within_reach)
        if (enough and not _falling([seconds for _, seconds, _ in windows])) or now - start > LONGEST_PROBE:
            break
    tail = windows[-max(1, len(windows) // 8) :]
    _, level, _ = sorted(tail, key=lambda window: window[1])[len(tail) // 2]
    settled = next(before for before, seconds, _ in windows if seconds <= LEVEL * level)
    return level, min(cost for _, _, cost in tail), settled


def _falling(times: list[float]) -> bool:
    quarter = len(times) // 4
    return quarter > 0 and min(times[-2 * quarter : -quarter]) > LEVEL * min(times[-quarter:])


def warm(clock: Clock, calls: int, most: int, level: float) -> None:
    """Runs until a trial is as fast as the probe's settled ones, or for as long as the probe needed and more."""
    for _ in range(0, 2 * most, calls):
        if clock(calls).seconds <= LEVEL * level:
            return

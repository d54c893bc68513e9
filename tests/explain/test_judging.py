"""The pure parts of explaining: aligning flows, ranking profiles, accuracy and the search."""

import hashlib
import random
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from watchd.builds.lockfile import with_lines, with_version
from watchd.judge.explanation.bits import ALREADY, MOVED, SEVERAL, UNFAITHFUL, VANISHED, first_difference
from watchd.judge.explanation.kernels import kernel_changes
from watchd.judge.explanation.search import boundary
from watchd.judge.explanation.time import Profiles
from watchd.judge.outputs.accuracy import accuracy
from watchd.records.builds import Array, Artefact, Output
from watchd.records.explanations import Explanation, Flame
from watchd.records.results import Latency
from watchd.records.worker_protocol import Flow, Launch, Node, Profile, Step
from watchd.report.explanations import boxes
from watchd.text import phrases
from watchd.text.explaining import bits_line, kernel, time_line


def flow_of(program, changed=None, detours=(), weight="w"):
    """Each step takes earlier values. A detour reaches the same value through one that the other side never has."""
    values, steps = ["x", weight], []
    for number, taken in enumerate(program):
        inputs = tuple(values[place] for place in taken)
        values.append(hashlib.md5(repr((number, inputs, number == changed)).encode()).hexdigest())
        if number in detours:
            steps.append(Step("detour", "operator", inputs, inputs := (f"{values[-1]}'",)))
        steps.append(Step(f"op{number}", "operator", inputs, (values[-1],)))
    return Flow(tuple(steps), (values[-1],))


def test_the_changed_operator_is_found_among_harmless_detours():
    for seed in range(200):
        draw = random.Random(seed)
        program = [(number + 1, draw.randrange(number + 2)) for number in range(draw.randint(2, 40))]
        changed, *others = draw.sample(range(len(program)), len(program))
        golden, candidate = flow_of(program, None, others[::3]), flow_of(program, changed, others[1::3])
        found, doubt = first_difference(golden, candidate)
        assert (found.operator, found.certain, doubt) == (f"op{changed}", True, None)


def test_what_was_not_seen_is_not_stated_as_certain():
    program = [(0,), (1, 2), (3,)]
    golden, changed = flow_of(program), flow_of(program, 1)
    found, doubt = first_difference(golden, flow_of(program, weight="other"))
    assert (found.operator, found.certain, doubt) == ("op1", False, ALREADY)
    found, doubt = first_difference(golden, Flow(changed.steps, changed.outputs, faithful=False))
    assert (found.operator, found.certain, doubt) == ("op1", False, UNFAITHFUL)
    assert first_difference(golden, golden) == (None, VANISHED)
    assert "vanish" in bits_line(Explanation(reason=VANISHED))


def test_a_harmless_edit_or_the_step_after_a_deleted_one_is_not_blamed_as_certain():
    def flow(*lines):
        """Each line is an operator on the last value, and what its text has besides. A view is passive."""
        steps, value = [], "x"
        for line in lines:
            name, inputs, value = line.split()[0], (value,), f"{line}({value})"
            steps.append(Step(name, "operator", inputs, (value,), passive=name == "view", code=line))
        return Flow(tuple(steps), (value,))

    def blamed(golden, *candidate):
        found, doubt = first_difference(flow(*golden), flow(*candidate))
        return found.code, found.removed, doubt

    plain = "relu", "gelu", "mm"
    assert blamed(plain, "relu", "mm") == ("gelu", True, None)
    assert blamed(plain, "view", "relu", "gelu tanh", "mm") == ("gelu tanh", False, MOVED)
    assert blamed(("view", *plain), *plain) == ("view", True, MOVED)
    assert blamed(plain, "pad", "relu", "gelu tanh", "mm") == ("pad", False, SEVERAL)
    assert blamed(plain, "relu", "gelu tanh", "mm fp16") == ("gelu tanh", False, None)


def profile_of(times, draw, kind="operator", shift=0):
    """One operator on each line. A fifth of the turns are disturbed."""
    nodes = [Node(-1, "(the call)", "root", None, None, 0, 0, (0.0,) * 15)]
    for line, (name, seconds) in enumerate(times.items(), 1 + shift):
        turns = tuple(seconds * draw.uniform(0.98, 1.02) * (1 + 2 * (draw.random() < 0.2)) for _ in range(15))
        nodes.append(Node(0, "f", "function", f"m.py:{line}", f"y = {name}(x)", 1, 0, (0.0,) * 15))
        nodes.append(Node(len(nodes) - 1, name, kind, None, None, 1, 0, turns))
    return Profile(tuple(nodes), 0.0, {}, Artefact("", "", 0))


def slower_by(seconds):
    return Latency("slower", seconds, None, None, 1 + seconds, 9, 0.01, golden_seconds=1.0)


def test_a_planted_rise_is_ranked_first_and_noise_is_never_certain():
    for seed in range(100):
        draw = random.Random(seed)
        weights = [draw.expovariate(1) for _ in range(8)]
        times = {f"op{number}": weight / sum(weights) for number, weight in enumerate(weights)}
        golden, planted = profile_of(times, draw), draw.randrange(8)
        candidate = profile_of(times | {f"op{planted}": times[f"op{planted}"] + 0.2}, draw, shift=5)
        (first, *_), _ = Profiles(golden, candidate, slower_by(0.2)).rises(device=False, host=True)
        assert (first.name, first.where) == (f"op{planted}", f"m.py:{planted + 6}")
        rises, reason = Profiles(golden, profile_of(times, draw), slower_by(0.2)).rises(device=False, host=True)
        assert not any(rise.certain for rise in rises)
    assert reason.startswith("the profile does not account for the slowdown")
    assert time_line(Explanation(rises, reason=reason)).endswith("does not account for the slowdown")


def test_a_rise_in_many_places_has_no_certain_one():
    draw, times = random.Random(0), dict.fromkeys("abcd", 0.25)
    both = Profiles(profile_of(times, draw), profile_of(dict.fromkeys(times, 0.5), draw), slower_by(1.0))
    rises, reason = both.rises(device=False, host=True)
    assert [(round(rise.share, 1) in (0.2, 0.3), rise.certain) for rise in rises] == [(True, False)] * 4 and not reason


def test_a_new_name_for_the_same_work_is_not_blamed():
    def first(times):
        draw = random.Random(0)
        golden = profile_of({"mm": 0.9, "add": 0.1}, draw)
        both = Profiles(golden, profile_of(times, draw), slower_by(sum(times.values()) - 1))
        rise = both.rises(device=False, host=True)[0][0]
        return rise.name, rise.certain

    assert first({"bmm": 0.9, "add": 0.1, "sort": 0.3}) == ("sort", True)
    assert first({"bmm": 1.1, "add": 0.1}) == ("bmm", True)
    assert first({"bmm": 5.0, "add": 0.1}) == ("bmm", True)
    assert first({"bmm": 1.3, "add": 0.1, "sort": 0.3}) == ("bmm", False)


def test_kernels_that_came_went_or_changed_are_named():
    was = Launch("k", "a\n", {"grid": "(1,)", "num_warps": "8"}, "@P0 BRA 0x40\nFADD R1, R2", 96, 0)
    now = Launch("k", "a\n", {"grid": "(1,)", "num_warps": "4"}, "@P1 BRA 0x80\nFMUL R7, R2.reuse", 168, 24)
    changes = kernel_changes([was], [now], [], {"k": [1, 1], "gemm": [2, 2], "sort": [0, 1], "scan": [1, 0]})
    assert [kernel(change) for change in changes] == [
        "k: its code and launch changed (num_warps=8 → num_warps=4, 96 → 168 registers, 0 → 24 spills)",
        "sort was added",
        "scan was removed",
    ]
    assert changes[0].diff.endswith("\n @P BRA \n-FADD R, R\n+FMUL R, R") and not kernel_changes([was], [was], [], {})
    long = (replace(was, machine_code="NOP\n" * 9000 + last) for last in ("FADD", "FMUL"))
    assert kernel_changes(*([one] for one in long), [], {})[0].diff.endswith("-FADD\n+FMUL")


def test_a_flame_graph_shows_what_is_gone_and_colours_own_time():
    flames = [Flame(0, "call", 2, 4), Flame(1, "gone", 1, 0), Flame(1, "new", 0, 3), Flame(2, "sort", 0, 3)]
    shapes = [(box.left, box.width, round(box.heat, 2)) for box in boxes(flames)]
    assert shapes == [(0, 1, 0), (0, 0.25, -0.33), (0.25, 0.75, 0), (0.25, 0.75, 1)]


def judged(*sides):
    """Each side is an array, or a list of them."""
    blobs = {}

    def stored(name, value):
        blobs[digest := str(id(value))] = value.tobytes()
        return Array(name, value.dtype.name, value.shape, digest, value.nbytes)

    arrays = (tuple(map(stored, "yz", side if isinstance(side, list) else [side])) for side in sides)
    outputs = [Output(str(place), "*", own) for place, own in enumerate(arrays)]
    return accuracy(*outputs, lambda digest, start, length: blobs[digest][start : start + length])


@pytest.mark.parametrize("columns", [1, 4, 256])
def test_another_order_of_summing_is_as_accurate_and_a_shorter_type_is_not(columns):
    for seed in range(20):
        x = np.random.default_rng(seed).standard_normal((columns, 2048), np.float32) + np.float32(0.1)
        exact, pairwise, serial = x.astype(np.float64).sum(1), x.sum(1), x.cumsum(1)[:, -1].copy()
        coarse = x.astype(ml_dtypes.bfloat16).cumsum(1)[:, -1].astype(np.float32)
        for reference in (exact, pairwise):
            assert judged(pairwise, serial, reference).verdict == "same"
            assert judged(pairwise, coarse, reference).verdict == "worse"
        found = judged(coarse, pairwise, exact)
        assert found.verdict == "better"
        assert found.golden == pytest.approx(np.linalg.norm(coarse - exact) / np.linalg.norm(exact))


def test_a_fall_in_rows_of_small_values_is_found_and_another_rounding_of_them_is_not():
    def slopes(logits, rounding=lambda chances: chances):
        weights = np.exp(logits - logits.max(1, keepdims=True))
        return rounding(weights / weights.sum(1, keepdims=True)) - (np.arange(100) == 0)

    short = ml_dtypes.bfloat16
    for seed in range(20):
        logits = np.random.default_rng(seed).standard_normal((256, 100), np.float32)
        logits[:, 0] = np.linspace(0, 20, 256)  # from a guess to a certainty
        exact, plain = slopes(logits.astype(float)), slopes(logits)
        early = slopes(logits, lambda chances: chances.astype(short).astype(np.float32)).astype(short)
        found = judged(plain.astype(short), early, exact)
        assert found.verdict == "worse" and 30 < found.rows < 200 and found.candidate > 0.5
        assert phrases.accuracy(found).endswith(f"in {found.rows} rows of output y)")
        assert judged(early, plain.astype(short), exact).verdict == "better"
        fill = np.full((1, 100), -1024)
        sides = plain.astype(short), early, exact
        assert judged(*(np.vstack([fill.astype(side.dtype), side]) for side in sides)).verdict == "worse"
        other = np.exp(logits) * (1 / np.exp(logits)[:, ::-1].sum(1, keepdims=True)) - (np.arange(100) == 0)
        for kind in (np.float32, short):
            assert judged(plain.astype(kind), other.astype(kind), exact).verdict == "same"


def test_accuracy_of_short_types_nans_and_integers():
    exact = np.random.default_rng(0).standard_normal(1000)
    rounded, twice, off = ((exact * scale).astype(ml_dtypes.bfloat16) for scale in (1, 1.002, 1.03))
    assert [judged(rounded, other, exact).verdict for other in (twice, off)] == ["same", "worse"]
    lost = rounded.copy()
    lost[3] = np.nan
    assert (judged(rounded, lost, exact).verdict, judged(rounded, lost, exact).candidate) == ("worse", None)
    assert judged(np.arange(4), np.arange(4) + 1, np.arange(4)) is None


def test_a_mask_or_an_output_without_a_measure_does_not_pass_for_as_accurate():
    exact = np.random.default_rng(0).standard_normal((64, 64))
    plain, seen = exact.astype(np.float32), np.tri(64, dtype=bool)
    coarse, reordered = plain.astype(ml_dtypes.bfloat16).astype(np.float32), np.nextafter(plain, 9)

    def masked(candidate, fill, its_fill=None):
        golden, reference = np.where(seen, plain, fill), np.where(seen, exact, fill)
        return judged(golden, np.where(seen, candidate, fill if its_fill is None else its_fill), reference).verdict

    for fill in (-1e4, -1e9, -np.inf):
        assert (masked(coarse, fill), masked(reordered, fill)) == ("worse", "same")
    assert (masked(plain, -np.inf, np.nan), masked(plain, -np.inf, 0)) == ("worse", "worse")
    one, many = plain.copy(), np.where(seen, np.nan, plain)
    one[0, 0] = np.nan
    assert (judged(one, many, exact).verdict, judged(many, one, exact).verdict) == ("worse", "better")

    ids, zeros = np.arange(4), np.zeros(4, np.float32)
    assert judged([plain, ids], [reordered, ids], [exact, ids]).verdict == "same"
    assert judged([plain, ids], [reordered, ids + 1], [exact, ids]) is None
    assert judged([plain, zeros], [reordered, zeros + 0.009], [exact, zeros]) is None
    assert judged([plain, ids], [coarse, ids + 1], [exact, ids]).verdict == "worse"


def test_the_search_ends_at_the_first_bad_change_or_spans_those_that_do_not_run():
    for seed in range(300):
        draw = random.Random(seed)
        count = draw.randint(1, 30)
        first, broken = draw.randint(1, count), {number for number in range(1, count) if draw.random() < 0.3}
        good, bad = boundary(count, lambda n: None if n in broken else n >= first)  # noqa: B023
        assert good < first <= bad and not {good, bad} & broken and set(range(good + 1, bad)) <= broken


def test_locks_are_mixed_by_package():
    old, new = "--no-index\na==1\nb==1\nc==1\n", "--no-index\na==2 --hash=sha256:00  # from i=u\nb==2\nd==1\n"
    mixed = with_lines(old, new, ["a", "c", "d"])
    assert mixed == "--no-index\nb==1\na==2 --hash=sha256:00  # from i=u\nd==1\n"
    assert with_version(mixed, "a", "1.5") == "--no-index\nb==1\na==1.5  # from i=u\nd==1\n"

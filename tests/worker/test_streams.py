"""A variant that streams is judged by all of it, and goldens from before that stay valid."""

import hashlib
from array import array
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest

from tests.support.cells import bound, checked, fault, placed, reader
from watchd import Study
from watchd.judge.outputs.blind_spots import filled_in
from watchd.judge.outputs.verdicts import against_golden
from watchd.worker.faults import Refusal
from watchd.worker.values import streams


def study_of(reference=None, **options):
    def declare(call):
        study = Study(timed=False)
        study.variant(call, name="v", **options)
        if reference:
            study.reference(reference, name="r")
        return placed(study)

    return declare


def streaming(*tokens, stage="token"):
    return lambda: ((stage, token) for token in tokens)


@pytest.fixture
def check(tmp_path):
    return lambda call: checked(study_of()(call), "v", tmp_path)


class Chunk:
    def __init__(self, text):
        self.text = text


def test_every_value_counts_and_so_does_their_order(check):
    def reusing(first):
        buffer = np.zeros(1)
        for buffer[0] in (first, 2):
            yield "token", buffer

    async def awaited():
        for token in "xz":
            yield "token", token

    calls = [streaming(*tokens) for tokens in ("az", "bz", "abz", "baz", ["ab", "", "z"], ["a", "b", "", "z"])]
    calls += [streaming(Chunk(text), None) for text in "ab"] + [lambda: reusing(0), lambda: reusing(1), awaited]
    calls += [streaming([1], [2, 3], 0), streaming([1, 2], [3], 0), streaming(np.ones(1), np.ones(2), 0)]
    calls += [streaming(np.ones(2), np.ones(1), 0), lambda: (step for step in [("first", "a"), *[("token", "z")] * 2])]
    calls += [lambda: (step for step in [("first", "b"), *[("token", "z")] * 2])]
    calls += [streaming({"pcm": array("h", [n])}, 0) for n in (1, 2)] + [streaming([Decimal(n)], 0) for n in (1, 2)]
    checks = list(map(check, calls))
    assert len({one.capture.output.digest for one in checks}) == len(calls)
    assert all(one.samples[0] == one.samples[1] for one in checks)


def test_a_long_stream_is_one_array_and_a_difference_names_its_step(check, tmp_path):
    was, now = (check(streaming(*range(700), token, *range(300))) for token in (1, 2))
    (found,) = against_golden(now, was.capture, was.capture, reader(tmp_path)).differences
    assert (found.output, found.first[0].index) == ("(streamed).token", (700,))


def test_large_parts_are_kept_as_digests(check, monkeypatch):
    monkeypatch.setattr(streams, "MOST_BYTES", 0)
    was, now = (check(streaming(np.full(1 << 16, k), 0)).capture.output for k in (1, 2))
    assert was != now and was.size < 1000


def test_stages_that_come_once_give_the_last_value_alone(check):
    staged = check(lambda: (step for step in [("prefill", object()), ("decode", 1.0)]))
    assert staged.capture.output == check(lambda: 1.0).capture.output
    with pytest.raises(Refusal, match="the stage token streams a object"):
        check(streaming(object(), 1))


def test_the_reference_speaks_for_what_it_streams_too(tmp_path):
    def verdict(ours, theirs, **options):
        return fault(study_of(theirs, **options)(ours), "v", tmp_path, "r")

    assert verdict(streaming(1, 9, 3), streaming(1, 2, 3)) == "wrong: not bit-equal to the reference"
    assert verdict(streaming(1, 3), streaming(1, 2, 3)) == "wrong: not bit-equal to the reference"
    assert verdict(streaming(1, 9, 3), lambda: 3) is verdict(lambda: 3, streaming(1, 2, 3)) is None
    ours, theirs = (streaming({"logits": k}, {"logits": 3.0}) for k in (1.0, 1.5))
    assert verdict(ours, theirs, atol={"logits": 0.5}) is None
    assert verdict(ours, theirs, atol={"logits": 0.4}) == "wrong: outside its tolerance of the reference"


def test_a_stream_that_goes_wrong_later_is_seen_among_the_trials(check):
    tokens = [1, 2]
    call = lambda: (("token", token) for token in tokens)  # noqa: E731
    cell, expected = bound(study_of()(call), "v"), check(call).capture.output.digest
    assert cell.capture(cell.checkable(cell.clock()(3).output)).digest == expected
    tokens[0] = 7
    assert cell.capture(cell.checkable(cell.clock()(3).output)).digest != expected


def test_an_earlier_golden_is_filled_in_where_it_was_blind_and_nowhere_else(check, tmp_path):
    def verdict(stored, rerun, ours):
        return against_golden(ours, filled_in(stored, rerun), rerun.capture, reader(tmp_path))

    old, rerun = replace(check(lambda: 3).capture, reader=0), check(streaming(1, 2, 3))
    assert verdict(old, rerun, rerun).verdict == "exact"
    assert verdict(old, rerun, check(streaming(1, 9, 3))).cause == "code"
    drifted = verdict(old, moved := check(streaming(1, 2, 4)), moved)
    assert drifted.cause == "environment" and "the watchd that recorded it was blind" in drifted.reason
    assert verdict(replace(old, reader=1), rerun, rerun).verdict == "changed"

    (array,) = old.output.arrays
    hollow = replace(old, output=replace(old.output, arrays=(replace(array, digest=hashlib.sha256().hexdigest()),)))
    parts = check(lambda: {"a": 1, "b": 2})
    assert verdict(hollow, parts, parts).verdict == "exact"
    by_type, plain = replace(old, inputs="by type"), check(lambda: 3)
    assert verdict(by_type, replace(plain, opened=True), plain).verdict == "exact"
    assert verdict(by_type, plain, plain).verdict == "changed"

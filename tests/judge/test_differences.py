"""Every figure of a difference, against values worked out another way."""

import hashlib
import math
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from watchd.judge.outputs import differences
from watchd.records.builds import Array
from watchd.records.results import Position
from watchd.store.spool import to_json

QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=100)
SMALL_FLOATS = ["float16", *(name for name in ml_dtypes.__all__ if "float" in name)]


def between(expected, actual, tolerance=None, stored=True, how=differences.difference):
    blobs = {}

    def keep(value):
        text = isinstance(value, str)
        data = value.encode() if text else value.tobytes()
        blobs[digest := hashlib.sha256(data).hexdigest()] = data
        return Array("out", "str" if text else value.dtype.name, () if text else value.shape, digest, len(data))

    def read(digest, offset, length):
        return blobs[digest][offset : offset + length] if stored else None

    return how(keep(expected), keep(actual), read, tolerance)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "longdouble"])
def test_every_figure_on_a_small_example(dtype):
    expected = np.array([[1, 2, 3], [4, np.inf, -6]], dtype)
    actual = np.array([[1, 4, 3], [np.nan, np.inf, -6.5]], dtype)
    found = between(expected, actual)
    assert (found.output, found.mismatch, found.elements, found.differing) == ("out", None, 6, 3)
    assert [position.index for position in found.first] == [(0, 1), (1, 0), (1, 2)]
    assert (float(found.first[2].expected), float(found.first[2].actual)) == (-6, -6.5)
    # From 2 to 4 is one whole binade.
    assert found.max_ulp == {"bfloat16": 2**7, "float16": 2**10, "float32": 2**23, "float64": 2**52}.get(dtype)
    assert (found.max_abs, found.mean_abs) == (2, 2.5 / 4)
    assert found.relative == pytest.approx(math.sqrt(4.25 / 50))
    assert found.cosine == pytest.approx(57 / math.sqrt(50 * 68.25))
    assert (found.nonfinite_expected, found.nonfinite_actual, found.argmax_moved) == (1, 2, True)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_ulps_are_steps_along_the_sorted_values_of_a_dtype(dtype):
    kind = np.dtype(dtype)
    every = np.arange(1 << ml_dtypes.finfo(kind).bits, dtype=f"u{kind.itemsize}").view(kind)
    with np.errstate(all="ignore"):
        wide = every.astype(float)
    _, where = np.unique(wide[np.isfinite(wide)], return_index=True)
    ladder = every[np.isfinite(wide)][where]
    for i, j in [(0, len(ladder) - 1), *np.random.default_rng(0).integers(len(ladder), size=(20, 2))]:
        found = between(ladder[[i]], ladder[[j]])
        assert (found.max_ulp or 0) == abs(i - j)
        assert found.max_abs == abs(float(ladder[i]) - float(ladder[j]))


@QUICK
@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(allow_nan=False, allow_infinity=False))
def test_ulps_of_doubles(a, b):
    def rank(value):
        return int(math.copysign(1, value)) * struct.unpack("q", struct.pack("d", abs(value)))[0]

    found = between(np.array(a), np.array(b), (0, 0.5))
    assert (found.max_ulp or 0) == abs(rank(a) - rank(b))
    assert "Infinity" not in to_json(found)


@QUICK
@given(st.data(), arrays.array_shapes(min_dims=0, max_side=5), st.integers(1, 9), st.sampled_from([0, 0.5]))
def test_figures_match_plain_loops_however_the_array_is_cut_up(data, shape, piece, term):
    elements = st.sampled_from([0.0, -0.0, 1.0, 1.5, -2.0, 1e30, 1e-40, math.inf, -math.inf, math.nan])
    expected, actual = (data.draw(arrays.arrays("f8", shape, elements=elements)).astype("f4") for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(differences, "PIECE", piece)
        found = between(expected, actual, (term, term / 2))
        within = between(expected, actual, (term, term / 2), how=differences.surely_within)
    pairs = {index: (float(expected[index]), float(actual[index])) for index in np.ndindex(shape)}
    finite = [(e, a) for e, a in pairs.values() if math.isfinite(e) and math.isfinite(a)]
    outside = [
        index
        for index, (e, a) in pairs.items()
        if (abs(a - e) > term + term / 2 * abs(e) if (e, a) in finite else str(e) != str(a))
    ]
    assert within == (not outside and len(finite) == len(pairs))
    assert found.differing == sum(expected[index].tobytes() != actual[index].tobytes() for index in pairs)
    assert (found.outside, [position.index for position in found.first]) == (len(outside), outside[:5])
    assert found.max_abs == max((abs(a - e) for e, a in finite), default=None)
    assert found.mean_abs == (pytest.approx(sum(abs(a - e) for e, a in finite) / len(finite)) if finite else None)
    assert found.nonfinite_actual == sum(not math.isfinite(a) for _, a in pairs.values())
    if shape and shape[-1] > 1:
        assert found.argmax_moved == (expected.argmax(-1) != actual.argmax(-1)).any()


def test_signed_zeros_and_nan_payloads_are_bits_but_within_any_tolerance():
    expected = np.array([0x0000_0000, 0x7FC0_0000], "u4").view("f4")
    actual = np.array([0x8000_0000, 0x7FC0_0001], "u4").view("f4")
    assert between(expected, actual).first == (
        Position((0,), "0.0", "-0.0"),
        Position((1,), "nan (0x7fc00000)", "nan (0x7fc00001)"),
    )
    assert between(expected, actual, (0, 0)).outside == 0


@pytest.mark.parametrize(
    ("dtype", "a", "b"),
    [("int64", 2**63 - 1, 2**63 - 2), ("uint64", 2**64 - 1, 0), ("int8", -128, 127), ("bool", 0, 1), ("int4", -8, 7)],
)
def test_integers_neither_wrap_nor_round(dtype, a, b):
    found = between(np.array([a], dtype), np.array([b], dtype), (0.5, 0))
    assert (found.differing, found.outside, found.max_abs, found.max_ulp) == (1, 1, float(abs(a - b)), None)


@pytest.mark.parametrize("dtype", ["complex64", "complex128", *(n for n in ml_dtypes.__all__ if "complex" in n)])
def test_complex_numbers(dtype):
    found = between(np.array([1 + 1j, 2j]).astype(dtype), np.array([4 + 5j, 2j]).astype(dtype), (4.9, 0))
    assert (found.differing, found.outside, found.max_abs) == (1, 1, 5)
    assert found.max_ulp > 0


def test_shapes_dtypes_text_and_missing_bytes():
    ones = np.ones(4, "f4")
    assert between(ones, ones.reshape(2, 2)).mismatch == "shape [4] became [2, 2]"
    assert between(ones, ones.astype("f2")).mismatch == "dtype float32 became float16"
    narrower = between(ones, ones.astype("f2"), (0, 1e-3))
    assert (narrower.mismatch, narrower.outside) == (None, 0)
    assert "only a digest" in between(ones, -ones, stored=False).mismatch
    assert between("the cat", "the cow").first == (Position((5,), "'the cat'", "'the cow'"),)
    assert between(np.array([1, 2], "M8[s]"), np.array([1, 3], "M8[s]")).first[0].index == (1,)
    assert between(np.empty((3, 0)), np.empty((3, 0)), (1, 0)).differing == 0


def test_zeros_pass_only_if_every_element_would():
    small = np.array([4e-6, -3e-6])
    assert between(small, small, (1e-2, 0)).zeros_pass
    assert between(small, small, (0, 1)).zeros_pass
    assert not between(small, small, (3.5e-6, 0)).zeros_pass
    assert not between(0 * small, 0 * small, (1e-2, 0)).zeros_pass

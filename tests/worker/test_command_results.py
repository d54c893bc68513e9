"""What is read from a command's output and files, as programs really write them."""

import io
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from watchd import Field, File
from watchd.worker.commands.array_files import from_npy
from watchd.worker.commands.json_among_logs import scan
from watchd.worker.commands.launching import Ran
from watchd.worker.commands.results import CommandResult
from watchd.worker.faults import Refusal
from watchd.worker.values.outputs import capture

QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)
MS = Field("t.ms", unit="ms")
PRETTY = json.dumps({"name": 'a } [ " é', "t": {"ms": [1, 2.5]}}, indent=2, ensure_ascii=False)


def reading(stdout, stderr=b"", folder=None):
    return CommandResult(Ran(1.0, stdout.encode() if isinstance(stdout, str) else stdout, stderr, None), folder)


def npy(value, **options):
    np.save(file := io.BytesIO(), value, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "printed",
    [
        PRETTY,
        f"[12:00:01] loading {{'a': 1}}\n[1] of [2]\n42\nresult: {PRETTY} (done)\n{{ bye",
        PRETTY.replace("\n", "\r\n").encode("utf-8-sig"),
        PRETTY.encode("utf-16"),
        PRETTY.encode("cp1252"),
        '{"t": {"ms": 1}}\n{"other": 7}\n\n{"t": {"ms": 2.5}}',
        '{"t": {"ms": 1}}{"t": {"ms": "2.5"}}',
        ' 10%|#  |\r100%|###|\r\x1b[1;39m{\x1b[0m"t": {"ms": [[1], [25e-1]]}}',
        '[\n  {"t": {"ms": 1}},\n  {"t": {"ms": 2.5}}\n]',
        '{"t": [{"ms": 1}, {"ms": 2.5}], "loss": NaN}',
        '{"t.ms": [1, 2.5]}',
        '{"config": "cut short\n{"t": {"ms": 1}}\n{"config": 1,\n{"t": {"ms": 2.5}}',
        '{"pad": "' + "x" * 100_000 + '", "t": {"ms": [1, 2.5]}}',
    ],
    ids=range(13),
)
def test_a_report_reads_alike_however_it_is_printed(printed, tmp_path):
    assert reading(printed).seconds(MS) == [0.001, 0.0025]
    data = printed.encode() if isinstance(printed, str) else printed
    assert reading('{"log": 1}', data).seconds(MS) == [0.001, 0.0025]
    (tmp_path / "r.json").write_bytes(data)
    assert reading("", folder=tmp_path).seconds(Field("t.ms", unit="s", file="r.json")) == [1, 2.5]


@pytest.mark.parametrize(
    ("field", "seconds"),
    [
        (Field("runs.t", unit="us"), [1e-6, 2e-6, 4e-6]),
        (Field("runs.-1.t", unit="µs"), [4e-6]),
        (Field("runs.t", unit="ns", where={"name": "a"}), [1e-9, 4e-9]),
        (Field("runs.t", unit="min", where={"name": "a", "n": "64", "gpu": False}), [240]),
        (Field("0", unit="s"), [7]),
    ],
)
def test_paths_units_and_filters(field, seconds):
    runs = [{"name": "a", "n": 8, "t": 1}, {"t": 2}, {"name": "a", "n": 64.0, "t": 4}]
    assert reading(json.dumps({"gpu": False, "runs": runs}) + "\n[7, 8]\n").seconds(field) == seconds


def test_a_bare_number_on_a_line_of_its_own_is_a_document():
    assert reading("3 runs\n1.5\n2e0\n1.2.3\n").seconds(Field("", unit="s")) == [1.5, 2]


@pytest.mark.parametrize(
    ("printed", "message"),
    [
        ("", "printed no JSON object, so there is no field 't.ms'"),
        ("{'t': {'ms': 1}}", "printed no JSON object"),
        ('{"t": {"mss": 1}}', "printed no field 't.ms'; did you mean 't.mss'?"),
        ('{"loss": 1, "acc": [2]}', "it has loss, acc"),
        ('{"t": {"ms": NaN}}', "gave nan as the time 't.ms'"),
        ('{"t": {"ms": [1, null]}}', "gave nan as the time"),
        ('{"t": {"ms": 1e999}}', "gave inf as the time"),
        ('{"t": {"ms": -1}}', "gave -1.0 as the time"),
        ('{"t": {"ms": true}}', "gave true as 't.ms', which is not a number"),
        ('{"t": {"ms": "1,5"}}', "not a number"),
        ('{"t": {"ms": {"p50": 1}}}', "an object with p50"),
        ('{"t": {"ms": []}}', "an empty list"),
        ('{"t": {"ms": 1}}\n{"t": {"ms": -nan}}\n', "broken JSON on line 2"),
        ('{"t": {"ms": 1}}\n{"loss": nan, "t": {"ms": 9}}\n', "broken JSON on line 2"),
        ('{"t": {"ms": [1, 2', "broken JSON on line 1"),
        ('{\n  "loss": nan,\n  "old":\n    {"t": {"ms": 9}},\n  "t": {"ms": 1}\n}', "broken JSON on line 2"),
        ('{"a": ' * 100_000, "nested too deeply"),
        ('{"t": ' + "9" * 5000 + "}", "too long"),
        ('{"a"\n' * 1_000_000, "more than 10,000 pieces of broken JSON"),
    ],
    ids=range(19),
)
def test_a_time_that_cannot_be_trusted_is_refused_with_its_cause(printed, message):
    with pytest.raises(Refusal) as refusal:
        reading(printed).seconds(MS)
    assert message in str(refusal.value)


def test_a_filter_that_matches_nothing_and_a_missing_file_are_named(tmp_path):
    found = reading('{"name": "a", "t": 1, "o": null}', folder=tmp_path)
    with pytest.raises(Refusal, match="no 't' where name=b"):
        found.metric(Field("t", where={"name": "b"}))
    with pytest.raises(Refusal, match=r"did not write the file r\.json"):
        found.metric(Field("t", file="r.json"))
    with pytest.raises(Refusal, match="null as the output"):
        found.output(Field("o"))


def test_bytes_that_are_no_utf_8_stay_apart():
    assert reading(b'\xff log\n{"s": "\xe9\xe8 \xc3\xa9"}').output(Field("s")) == "éè é"


def test_a_metric_is_the_median_and_a_nan_is_kept():
    assert reading('{"m": [1, 9]}\n{"m": 2}').metric(Field("m")) == 2
    assert math.isnan(reading('{"m": [1, 2, NaN, 3, 4]}').metric(Field("m")))


def test_outputs_keep_their_bits_and_lists_of_numbers_are_arrays(tmp_path):
    (tmp_path / "y.bin").write_bytes(np.float32([1, 2]).tobytes())
    report = {"grid": [[1, 2.5], [0.1, -0.0]], "ids": [1, 2], "big": [2**63, 1], "mixed": [2**53 + 1, 0.5], "s": "é"}
    found = reading(printed := json.dumps(report), folder=tmp_path)
    wanted = {name: Field(name) for name in report} | {"y": File("y.bin", dtype="float32"), "all": File("-")}
    expected = {"grid": np.array(report["grid"]), "ids": np.array([1, 2]), "y": np.float32([1, 2])}
    assert capture(found.output(wanted)) == capture(report | expected | {"all": printed.encode()})
    with pytest.raises(Refusal, match=r"wrote y\.bin with 8 bytes, which is no whole number of complex128"):
        found.output(File("y.bin", dtype="complex128"))
    with pytest.raises(Refusal, match="nests deeper than 32"):
        reading('{"a": ' * 100 + "1" + "}" * 100).output(Field("a"))


NUMBERS = [arrays.boolean_dtypes(), arrays.integer_dtypes(), arrays.unsigned_integer_dtypes()]
NUMBERS += [arrays.floating_dtypes(), arrays.complex_number_dtypes()]


@QUICK
@given(arrays.arrays(st.one_of(NUMBERS), arrays.array_shapes(min_dims=0, min_side=0, max_dims=4)), st.booleans())
def test_an_npy_file_gives_the_bits_that_numpy_saved(value, by_column):
    assert capture(from_npy(npy(value.copy(order="F" if by_column else "C")))) == capture(value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"1,2,3", "no .npy array"),
        (npy(np.zeros(4))[:-1], r"31 bytes of data, but float64 of shape \[4\] takes 32"),
        (npy(np.zeros(4))[:20], "header that cannot be read"),
        (npy(np.array([{}]), allow_pickle=True), r"an array of \|O"),
        (npy(np.array(["a"])), "an array of <U1"),
    ],
    ids=range(5),
)
def test_other_npy_files_are_refused(data, message):
    with pytest.raises(Refusal, match=message):
        from_npy(data)


TEXT = st.text('a{}[]"\\\né', max_size=9) | st.integers(230, 260).map("x".__mul__)  # to straddle the first window
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3), max_leaves=8
)
LOGS = st.text(st.sampled_from("ab :[]{}',1\r\n")).map(
    lambda text: "".join(f"log {line}." for line in text.split("\n"))
)


@QUICK
@given(
    st.lists(
        st.tuples(LOGS, st.dictionaries(TEXT, VALUES, min_size=1, max_size=3), st.sampled_from([None, 2])), max_size=3
    )
)
def test_every_object_among_logs_is_found(parts):
    text = "".join(f"{log}\n{json.dumps(document, indent=indent)}\n" for log, document, indent in parts)
    found = [document for document in scan(text.encode()).documents if isinstance(document, dict)]
    assert found == [document for _, document, _ in parts]

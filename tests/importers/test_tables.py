"""CSV and JSON Lines as people save them: layouts, numbers, dates and units."""

import csv
import io
import json
import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.other_tools import MAY, read, reasons, refusal, values
from watchd.errors import BadInput
from watchd.importers.measurements import Hints, tidy
from watchd.importers.merging import merge
from watchd.importers.numbers import read_numbers
from watchd.importers.times import read_time
from watchd.importers.units import parse_unit
from watchd.records.history import Series
from watchd.report import history as transfer

QUICK = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=80,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
HEAD = "name,time,value,unit\n"
CLEAN = HEAD + "größe,2026-05-01,1234.5,ms\ngröße,2026-05-13,2.5,ms\n"
SEMICOLONS = CLEAN.replace(",", ";")
ON_GPU = CLEAN.replace("unit", "unit,machine").replace("ms", "ms,gpu")
LINES = [dict(row, value=float(row["value"])) for row in csv.DictReader(io.StringIO(CLEAN))]


def dated(first, second):
    return CLEAN.replace("2026-05-01", first).replace("2026-05-13", second)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", ", ", " | ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", ",\n", "\n\n", "\n,,,\n", ",more\n")),
        "sep=:\n" + CLEAN.replace(",", ":"),
        '[draft] "Nightly, results\n\n# by name and value\n' + CLEAN,
        CLEAN.replace(HEAD, " Benchmark ,TIMESTAMP,Value ,Units\n").replace("ms", "MS"),
        CLEAN.replace("ms\n", "ms\n" + HEAD),
        HEAD + "größe,2026-05-01,1234.5,ms\nDate,Name,Unit,Value\n2026-05-13,größe,ms,2.5",
        "name,time,value (ms)\ngröße,2026-05-01,1234.5\nname,time,value (us)\ngröße,2026-05-13,2500",
        CLEAN.replace("ö", "o\u0308", 1),
        CLEAN.replace(",unit", " (ms)").replace(",ms", ""),
        CLEAN.replace(",unit", "").replace(",ms", " ms"),
        CLEAN.replace(",unit", "\n,,[ms]").replace(",ms", ""),
        CLEAN.replace("2.5,ms", "2500,µs"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("1234.5", "１.２３４５E+03"),
        *(SEMICOLONS.replace("2.5", "2,5").replace("1234.5", n) for n in ("1234,5", "1.234,5", "1\u00a0234,5")),
        SEMICOLONS.replace("1234.5", "1'234.5"),
        dated("01/05/2026", "13/05/2026"),
        dated("5/1/26 12:00 AM", "5/13/26 12:00 AM"),
        dated("01.05.2026", "13.05.2026"),
        dated("1.5.2026,0.00", "13.5.2026,0.00").replace("time", "date,time"),
        dated("46143", "46155"),
        dated("1 May 2026", '"May 13, 2026"'),
        dated("2026-05-01,0:00", "2026-05-13,0:00").replace("time", "date,time"),
        "\n\n".join(map(json.dumps, LINES)),
        json.dumps(LINES).replace('"name"', '"Name"').replace("2.5", '"2,5"'),
    ],
    ids=lambda _: "",
)
def test_it_reads_like_a_clean_file(tmp_path, content):
    file = read(tmp_path, content)
    found = [(r.name, r.time, r.value, r.unit) for r in file.measurements]
    assert found == [("größe", MAY, 1.2345, "s"), ("größe", MAY + timedelta(days=12), 0.0025, "s")]
    assert not file.skipped


@pytest.mark.parametrize(
    ("content", "cause", "option", "field", "settled"),
    [
        (HEAD + "a,01/05/2026,1,s", "line 2: '01/05/2026' is ambiguous", {"date_order": "dmy"}, "time", MAY),
        (HEAD + "a,26-05-01,1,s", "2026-05-01 with --date-order ymd", {"date_order": "ymd"}, "time", MAY),
        (HEAD + "a,30 Apr 2026 19:00 CDT,1,s", "--timezone", {"zone": ZoneInfo("America/Chicago")}, "time", MAY),
        (HEAD + 'a,2026-05-01,"1,234",s', "1234 with --decimal point", {"decimal": "point"}, "value", 1234),
        ("name;time;value;unit\na;2026-05-01;1.234;s", "--decimal comma", {"decimal": "comma"}, "value", 1234),
        (HEAD + 'a,2026-05-02,"1,25",s\na,2026-05-01,1.234,s', "line 3: '1.234'", {"decimal": "point"}, "value", 1.234),
        ("name,time,value (s),commit\na,2026-05-01,1,52", "'1,52' may be one", {"decimal": "point"}, "commit", "52"),
        ("name,value,unit\na,1,s", "--time", {"time": MAY}, "time", MAY),
        ("name,time,value\na,2026-05-01,1", "--unit", {"unit": "ms"}, "value", 0.001),
        (f"{HEAD}ядро,2026-05-01,1,s".encode("cp1251"), "--encoding", {"encoding": "cp1251"}, "name", "ядро"),
        (f"{HEAD}行列,2026-05-01,1,s".encode("gbk"), "--encoding", {"encoding": "gbk"}, "name", "行列"),
        (CLEAN + "Größe,2026-05-14,1,s", "--letter-case", {"letter_case": "ignore"}, "name", "größe"),
        (CLEAN + "ｇröße.,2026-05-14,1,s", "--letter-case", {"letter_case": "ignore"}, "name", "größe"),
        (ON_GPU + "b,2026-05-01,1,s,GPU", "'GPU' differs from 'gpu'", {"letter_case": "ignore"}, "machine", "gpu"),
        (CLEAN + "Größe,2026-05-14,1,s", "line 4: 'Größe'", {"letter_case": "keep"}, "name", "Größe"),
    ],
    ids=lambda _: "",
)
def test_a_doubt_is_named_with_the_option_that_settles_it(tmp_path, content, cause, option, field, settled):
    assert cause in refusal(tmp_path, content)
    assert getattr(read(tmp_path, content, **option).measurements[-1], field) == settled


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "a,2026-05-01,1,5,ms", "line 4 has more cells"),
        ("name,time,value,unit,commit\na,2026-05-01,1,5,ms", "a number for its unit"),
        ("name,time,value,unit,commit,\na,2026-05-01,1,5,ms,abc", "line 2 has more cells"),
        *(
            (f"name,time,{rest}", "may be one number")
            for rest in (
                "unit,value,commit\na,2026-05-01,ms,1,5",
                "unit,value,machine\na,2026-05-01,ms,1,234.5",
                "unit,value,\na,2026-05-01,ms,1,5",
                "unit,value,Note\na,2026-05-01,ms,-1,5e-3",
                "unit,value,runs\na,2026-05-01,ms,1,5,",
                "unit,value,runs\na,2026-05-01,ms,1,5\na,2026-05-02,ms,2",
                "unit,value,who\na,2026-05-01,ms,1,5\na,2026-05-02,ms,2,Ada",
                "value,unit\na,2026-05-01,1,5 ms",
                "value,unit,commit\na,2026-05-01,2,1,ms",
            )
        ),
        (CLEAN + '"a,2026-05-01,1,s\nb,2026-05-01,1,s', "line 4: a quote"),
        (dated("13/05/2026", "05/14/2026"), "line 3: the order of day and month"),
        *((CLEAN + f"a,{time},1,s", "is no date") for time in ("31/02/2026", "17", "1.7E+12", "14:30", "May 5")),
        ("name,time,seconds\na,2026-05-01,1", "no column `value`"),
        ("name,time,value,Value\n", "two columns are called 'value'"),
        (HEAD + "a,2026-05-01,fast,s", "none of its rows is usable; line 2: 'fast'"),
        (json.dumps(LINES[0]) + "\n[1]", "line 2 is not an object"),
        (json.dumps(LINES[0]) + '\n{"name": "a', "at line 2"),
    ],
    ids=lambda _: "",
)
def test_what_cannot_be_read_is_refused(tmp_path, content, cause):
    assert cause in refusal(tmp_path, content)


def test_rows_without_a_usable_value_are_reported(tmp_path):
    cells = ("", "n/a", "NaN", "inf", "1e999", "#DIV/0!", "about 3", "3 or so", "3 us", "-1", "1.2.3", "10²")
    file = read(tmp_path, CLEAN + "".join(f"a,2026-05-01,{cell},ms\n" for cell in cells) + "Total,,9,\n,2026-05-01,1,s")
    assert len(file.measurements) == 2
    assert set(reasons(file)) == {f"line {line}" for line in range(4, 18)}
    assert [reasons(file)[f"line {line}"] for line in (4, 5, 16)] == [
        "it has no value",
        "'n/a' is no usable number",
        "it has no time",
    ]


def test_one_cell_settles_a_column(tmp_path):
    rows = "name;time;value;unit\na;2026-05-01;1.234;s\nb;2026-05-01;{};s"
    assert values(read(tmp_path, rows.format("0,5"))) == {"a": 1234, "b": 0.5}
    assert read(tmp_path, rows.format("987,5").replace("b;", "a;")).measurements[0].value == 1234
    assert values(read(tmp_path, rows.format("0.125"))) == {"a": 1.234, "b": 0.125}
    assert values(read(tmp_path, HEAD + "ls -r,2026-05-01,1.234,s\nls -R,2026-05-01,2,s")) == {
        "ls -r": 1.234,
        "ls -R": 2,
    }


@pytest.mark.parametrize(
    "text",
    [
        "2026-05-01T14:30:00Z",
        "2026-05-01 20:00:00+0530",
        "2026-05-01 16:30:00 +0200",
        "2026/5/1 2:30 PM",
        "2026年5月1日 14:30",
        "01.05.2026, 16:30 CEST",
        "Fri May  1 07:30:00 PDT 2026",
        "Fri, 01 May 2026 14:30:00 GMT",
        "Fri May 01 2026 16:30:00 GMT+0200 (Central European Summer Time)",
        "01-May-26 14:30",
        "1.5.2026 14.30",
        "2026-05-01 14.30.00",
        "20260501143000",
        "46143,6041666667",
        *("1777645800" + "000" * more for more in range(4)),
    ],
)
def test_spellings_of_a_time(text):
    assert read_time(text, Hints(), "here") == datetime(2026, 5, 1, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("spellings", "name", "value", "better"),
    [
        (("ms", "MS", "msec", "Milliseconds", "ms.", "ms/iter", "ms per call"), "s", 0.0011, "lower"),
        (("us", "µs", "μs", "usec"), "s", 1.1e-6, "lower"),
        (("min",), "s", 66, "lower"),
        (("ms/token",), "s/token", 0.0011, "lower"),
        (("MB", "Megabytes", "mb/op"), "B", 1.1e6, None),
        (("KiB",), "B", 1126.4, None),
        (("GB/s", "GBps", "MB/ms"), "B/s", 1.1e9, "higher"),
        (("Gb/s", "Gbps", "Gbit/s"), "bit/s", 1.1e9, "higher"),
        (("TFLOPS", "TFLOP/s", "TFLOPs/s"), "FLOP/s", 1.1e12, "higher"),
        (("iter/sec", "ops/s", "it/s", "Hz", "1/s"), "ops/s", 1.1, "higher"),
        (("tok/s", "Tokens per second"), "tokens/s", 1.1, "higher"),
        (("TOPS", "Tops/s"), "ops/s", 1.1e12, "higher"),
        (("kIOPS", "kops"), "ops/s", 1100, "higher"),
        (("$/s",), "$/s", 1.1, "lower"),
        (("Score",), "Score", 1.1, None),
    ],
)
def test_units(spellings, name, value, better):
    for unit in map(parse_unit, spellings):
        assert (unit.name, unit.convert(1.1), unit.better) == (name, value, better)
    assert (parse_unit(name).name, parse_unit(name).scale) == (name, 1)


def test_the_direction_of_units_that_are_stored_as_written(tmp_path):
    higher = ["MHz", "GHz", "tokens/s/GPU", "tokens/GPU/s", "samples per second per chip", "TFLOPS/GPU", "GFLOP/W"]
    higher += ["GB/s/core", "tokens/J", "Mpps", "MIPS", "QPS/node", "tokens/day", "img s⁻¹", "TPM"]
    higher += ["tok/s (decode)", "TFLOPS (bf16)", "samples/GPU-hour"]
    lower = ["FLOPs/token", "ops/byte", "J/token", "$/GPU/h", "errors/s/node", "cycles/B", "steps", "GPU-hours", "W"]
    table = HEAD + "".join(f"{number},2026-05-01,2,{unit}\n" for number, unit in enumerate(higher + lower))
    found = merge([read(tmp_path, table)]).changed
    assert [one.better for one in found] == ["higher"] * len(higher) + ["lower"] * len(lower)
    assert {one.values for one in found} == {(2,)}
    assert merge([read(tmp_path, table, better="lower")]).changed[0].better == "lower"


def test_whole_values_before_a_column_of_numbers_are_no_decimals(tmp_path):
    for rest in ("runs\n{}1,5\n{}2,n/a", "commit\n{}1,1234567\n{}2,abcdef0", "stddev\n{}1,0.5\n{}2,"):
        table = "name,time,unit,value," + rest.format("a,2026-05-01,s,", "a,2026-05-02,s,")
        assert [measurement.value for measurement in read(tmp_path, table).measurements] == [1, 2]


@QUICK
@given(st.integers(-(10**12), 10**12), st.integers(0, 5), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_a_number_is_read_rightly_or_called_ambiguous(whole, places, marks):
    number = whole / 10**places
    text = f"{number:,.{places}f}".translate(str.maketrans(",.", marks))
    assert read_numbers({text: ""}, "point" if marks[1] == "." else "comma")[text] == (number, "")
    try:
        assert read_numbers({text: ""}, None, semicolons=True)[text] == (number, "")
    except BadInput:
        assert text[-4] in ".,"


@QUICK
@given(
    st.lists(st.datetimes(datetime(2000, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=3),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%y", "%y-%m-%d", "%d-%m-%Y", "%d %b %Y", "%Y%m%d"]),
)
def test_a_date_is_read_rightly_or_called_ambiguous(tmp_path, times, spelling):
    try:
        file = read(tmp_path, HEAD + "".join(f"a,{time.strftime(spelling)},1,s\n" for time in times))
    except BadInput as error:
        assert "ambiguous" in str(error) and spelling[2] in "/-"
    else:
        assert [measurement.time.date() for measurement in file.measurements] == [time.date() for time in times]


NAMES = (st.text("'=+-@#\", ;aA`", max_size=4) | st.text(max_size=6)).map(tidy).filter(bool)


@pytest.mark.parametrize("write", [transfer.as_csv, transfer.as_jsonl, transfer.as_json])
@settings(QUICK, max_examples=50)
@given(
    st.lists(NAMES, min_size=1, max_size=3, unique=True),
    st.none() | NAMES,
    st.sampled_from(["s", "B/s", "%", "", "=score"]),
    st.floats(0, allow_infinity=False),
    st.datetimes(datetime(1971, 1, 1), datetime(2150, 1, 1), timezones=st.just(UTC)),
)
def test_an_export_reads_back_as_it_was(tmp_path, write, names, machine, unit, value, time):
    series = [Series("", name, machine, unit, "higher", (time, time), (value, 1.234), (None, "1e5")) for name in names]
    points = transfer.points_of(series, None, None)
    assert transfer.points_of(merge([read(tmp_path, write(points))]).changed, None, None) == points


@settings(QUICK, max_examples=200)
@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.binary(max_size=3) | st.text('",;\n/.-:[{', max_size=3))
def test_any_damage_gives_sound_points_or_a_message(tmp_path, at, length, noise):
    noise = noise.encode() if isinstance(noise, str) else noise
    try:
        file = read(tmp_path, CLEAN.encode()[:at] + noise + CLEAN.encode()[at + length :])
    except BadInput as error:
        assert str(error).startswith(str(tmp_path))
    else:
        assert all(r.name and r.time.tzinfo is UTC and math.isfinite(r.value) for r in file.measurements)


def test_each_of_two_joined_tables_has_its_own_row_of_units(tmp_path):
    joined = "name,time,value\n,,ms\na,2026-05-01,1.5\nname,time,value\n,,us\nb,2026-05-02,1500\n"
    file = read(tmp_path, joined)
    assert [(one.value, one.unit) for one in file.measurements] == [(0.0015, "s")] * 2 and not file.skipped


@pytest.mark.parametrize(
    ("written", "unit", "scale"),
    [
        *((written, "ops", 1e12) for written in ("TOPS", "t ops")),
        ("Mops", "ops", 1e6),
        ("kIOPS", "ops", 1024),  # Ki ops: any other scale would put a step into the series
        ("MIOPS", "ops", 1024**2),
        *((written, written, 1) for written in ("k IOPS", "PIOPS", "MHz")),
    ],
)
def test_a_series_goes_on_in_the_unit_that_the_last_release_gave_it(tmp_path, written, unit, scale):
    stored = Series("id", "s/a", None, unit, "lower", (MAY,), (1.5 * scale,), (None,))
    points = (("2026-05-01", 1.5), ("2026-05-02", 2.5))
    table = HEAD + "".join(f"s/a,{day},{value},{written}\n" for day, value in points)
    runs = [{"date": day, "benches": [{"name": "a", "value": value, "unit": written}]} for day, value in points]
    for content in (table, json.dumps({"entries": {"s": runs}})):
        merged = merge([read(tmp_path, content, better="higher")], [stored])
        assert [(one.unit, one.values, one.better) for one in merged.changed] == [(unit, (2.5 * scale,), "higher")]
        assert (merged.found, merged.rounded) == ({"id": {0}}, 0)


def test_a_series_of_counts_takes_no_plain_rate(tmp_path):
    stored = Series("id", "a", None, "ops", "lower", (MAY,), (1.0,), (None,))
    with pytest.raises(BadInput, match="can't hold both"):
        merge([read(tmp_path, HEAD + "a,2026-05-02,1,Mops/s")], [stored])


@pytest.mark.parametrize("name", ["4096×4096", "größe", "ação", "café – “x”", "Übergröße"])
@pytest.mark.parametrize(("rows", "others"), [(1, 0), (40, 0), (1, 300)])
def test_a_western_spreadsheet_is_not_taken_for_another_script(tmp_path, name, rows, others):
    text = HEAD + "gemm,2026-05-01,1,ms\n" * others + f"{name},2026-05-01,1,µs\n" * rows
    file = read(tmp_path, text.encode("cp1252"))
    assert values(file)[name] == 1e-6 and "Windows-1252" in file.notes[0]


@pytest.mark.parametrize(
    ("name", "encoding"), [("矩阵", "gbk"), ("да", "cp1251"), ("δοκιμή", "cp1253"), ("행렬", "cp949")]
)
def test_a_short_name_in_another_script_is_never_stored_garbled(tmp_path, name, encoding):
    content = f"{HEAD}{name},2026-05-01,1,s".encode(encoding)
    assert "--encoding" in refusal(tmp_path, content)
    assert values(read(tmp_path, content, encoding=encoding)) == {name: 1}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_colour_codes_do_not_make_a_table_binary(tmp_path, encoding):
    content = HEAD + "\x1b[1ma\x1b[0m,2026-05-01,1,µs\n" * 10
    assert set(values(read(tmp_path, content.encode(encoding))).values()) == {1e-6}

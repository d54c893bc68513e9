"""Each tool's format and its traps, and the limits on any file."""

import copy
import gzip
import json
import math
import random
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.other_tools import (
    ACTION,
    ASV,
    COMMIT,
    DOCUMENTS,
    GOOGLE,
    HYPERFINE,
    MAY,
    MAY_MS,
    NAN,
    NVBENCH,
    PYPERF,
    PYTEST,
    action_entry,
    read,
    reasons,
    refusal,
    save,
    values,
)
from watchd.errors import BadInput
from watchd.importers import files, formats
from watchd.importers.formats import read_paths
from watchd.importers.measurements import Hints
from watchd.importers.merging import merge


def test_google_benchmark(tmp_path):
    file = read(tmp_path, GOOGLE)
    assert values(file) == {"gemm/64": 2e-6, "brief": 0.003, "row_mean": 7e-9}
    assert reasons(file) == {"broken": "it failed: no device", "later": "it was skipped"}
    assert {(measurement.time, measurement.machine) for measurement in file.measurements} == {(MAY, None)}


def test_old_google_benchmark_has_suffixes_and_local_time(tmp_path):
    rows = {"f_mean": 4, "f_median": 3, "f_stddev": 1, "row_mean": 8, "f_BigO": None, "f_RMS": None}
    listed = [{"name": name, "real_time": time} for name, time in rows.items()]
    file = read(
        tmp_path, {"context": {"date": "2026/05/01-09:00:00"}, "benchmarks": listed}, zone=ZoneInfo("Asia/Tokyo")
    )
    assert (values(file), file.skipped, file.measurements[0].time) == ({"f": 3e-9, "row_mean": 8e-9}, [], MAY)


def test_pytest_benchmark(tmp_path):
    file = read(tmp_path, PYTEST, zone=ZoneInfo("Asia/Tokyo"))
    assert values(file) == {"x.py::test_a": 0.002, "y.py::test_a": 0.004}
    assert {(measurement.time, measurement.commit) for measurement in file.measurements} == {(MAY, COMMIT)}
    assert read(tmp_path, PYTEST | {"commit_info": {"id": "unversioned"}}).measurements[0].commit is None
    assert read(tmp_path, PYTEST | {"benchmarks": []}).measurements == []


def test_pyperf(tmp_path):
    file = read(tmp_path, gzip.compress(json.dumps(PYPERF).encode()))
    found = [(r.name, r.value, r.unit, r.time, r.commit) for r in file.measurements]
    assert found == [("sort", 0.2, "s", MAY, COMMIT), ("sort (memory)", 4096, "B", MAY, COMMIT)]
    assert list(reasons(file)) == ["cold"]


def test_hyperfine(tmp_path):
    file = read(tmp_path, HYPERFINE)
    assert values(file) == {"ls -r": 0.25, "ls -R": 0.5, "true": 0, "flaky": 2, "make (jobs=1)": 1, "make (jobs=2)": 2}
    assert reasons(file) == {"false": "it failed with exit status 3"}


def test_hyperfine_2(tmp_path):
    def runs(*seen):
        return [{"time_wall_clock": {"value": time, "unit": "second"}, "exit_code": code} for time, code in seen]

    results = [
        {"command": "ls -l", "name": "list", "measurements": runs((1, 0), (2, 0), (9, 0), (0, 1))},
        {"command": "brief", "summary": {"time_wall_clock": {"unit": "second", "median": 3, "mean": 4}}},
        {"command": "false", "measurements": runs((1, 3)), "summary": {"time_wall_clock": {"median": 1}}},
        *({"command": "make", "parameters": {"j": {"value": str(n)}}, "measurements": runs((n, 0))} for n in (1, 2)),
    ]
    file = read(tmp_path, {"schema_version": 2, "results": results})
    assert values(file) == {"list": 2, "brief": 3, "make (j=1)": 1, "make (j=2)": 2}
    assert reasons(file) == {"false": "it failed with exit status 3"} and file.measurements[0].unit == "s"


def _google(*rows):
    return {"benchmarks": [{"name": name, "real_time": time, "time_unit": "s", **more} for name, time, more in rows]}


def _repeated(*times):
    return [*(("x", time, {}) for time in times), ("x_mean", 0.5, {}), ("x_stddev", 0.5, {})]


@pytest.mark.parametrize(
    "document",
    [
        {"entries": {"": [action_entry("go", ("x", 1, "s"), ("x", 9, "s"))]}},
        {"entries": {"": [action_entry("googlecpp", *((n, t, "s") for n, t, _ in _repeated(1, 1) + _repeated(9, 9)))]}},
        [{"name": "x", "value": value, "unit": "s"} for value in (1, 9)],
        _google(("x", 1, {}), ("x", 9, {})),
        _google(*_repeated(0, 1, 5), *_repeated(8, 10)),
        _google(*(("x", time, {"repetition_index": n % 2}) for n, time in enumerate((0, 2, 8, 10)))),
        {"results": [{"command": "x", "median": value} for value in (1, 9)]},
        {"benchmarks": [{"fullname": "x", "stats": {"median": value}} for value in (1, 9)]},
        {"metadata": {"name": "x"}, "benchmarks": [{"runs": [{"values": [value]}]} for value in (1, 9)]},
    ],
    ids=lambda _: "",
)
def test_two_benchmarks_of_one_name_are_two_series(tmp_path, document):
    found = {name.lstrip("/"): value for name, value in values(read(tmp_path, document)).items()}
    assert found == {"x (1 of 2)": 1, "x (2 of 2)": 9}


def test_a_benchmark_keeps_its_series_when_its_namesake_fails(tmp_path):
    document = _google(("x", 0, {"error_occurred": True}), ("x", 9, {}))
    assert values(read(tmp_path, document)) == {"x (2 of 2)": 9}


def test_nvbench(tmp_path):
    file = read(tmp_path, NVBENCH)
    assert [(r.name, r.value, r.machine, r.commit) for r in file.measurements] == [
        ("scan Device=0 T=F32", 0.002, "Big GPU", None),
        ("scan Device=1 T=F32 (batch)", 0.003, "Small GPU", None),
        ("scan T=I8 (CPU only)", 0.004, None, None),
        ("old Device=0", 7, "Big GPU", None),
    ]
    assert reasons(file) == {"scan Device=0 T=F64": "it was skipped: too wide"}


def test_github_action_benchmark(tmp_path):
    file = read(tmp_path, f"window.BENCHMARK_DATA = {json.dumps(ACTION, indent=1)};\n")
    assert [(s.name, s.values, s.unit, s.better, s.times, s.commits) for s in merge([file]).changed] == [
        ("Go/Sort", (1.5e-6,), "s", "lower", (MAY,), (COMMIT,)),
        ("Java/Sort", (2000,), "ops/s", "higher", (MAY,), (COMMIT,)),
        ("Size/Free", (2e6,), "B", "higher", (MAY,), (COMMIT,)),
        ("C++/f", (2e-9,), "s", "lower", (MAY,), (COMMIT,)),
    ]
    assert list(reasons(file)) == ["C++/g at 2026-05-01 00:00"]
    custom = read(tmp_path, [{"name": "Load", "unit": "Percent", "value": 50, "range": "5%"}])
    assert (custom.format, custom.measurements[0].unit, custom.measurements[0].time) == (
        "github-action-benchmark",
        "%",
        None,
    )


def test_an_asv_folder(tmp_path):
    old = {
        "version": 1,
        "commit_hash": "b" * 40,
        "date": MAY_MS - 86_400_000,
        "params": {"machine": "bench-1"},
        "python": "3.8",
        "requirements": {"numpy": "1.20"},
        "results": {"time_a": 0.5, "time_b": {"params": [["1", "2"]], "result": [1, 2]}, "time_c": {"result": 3}},
        "benchmark_version": {"time_c": "2"},
    }
    save(tmp_path / "benchmarks.json", {"version": 2, "m.track_speed": {"param_names": [], "unit": "GB/s"}})
    save(tmp_path / "bench-1/machine.json", {"machine": "bench-1", "version": 1})
    save(tmp_path / "bench-1/a.json", ASV)
    save(tmp_path / "bench-1/b.json", old)
    save(tmp_path / "bench-1/c.json", "{ cut short")
    save(tmp_path / "env/pyvenv.cfg", "home = /usr")
    save(tmp_path / ".git/a.json", HYPERFINE)
    (second, first), left_out = read_paths([tmp_path], Hints())
    assert [(r.name, r.value, r.unit) for r in second.measurements] == [
        ("m.time_grid(1, 'a') [conda-py3.12, version 0f0f0f0f]", 1, "s"),
        ("m.time_grid(1, <B>) [conda-py3.12, version 0f0f0f0f]", 2, "s"),
        ("m.peakmem_load [conda-py3.12]", 2048, "B"),
        ("m.track_speed [conda-py3.12]", 3e9, "B/s"),
    ]
    assert {(r.time, r.commit, r.machine) for r in second.measurements} == {(MAY, COMMIT, "bench-1")}
    assert list(reasons(second).values()) == ["it failed", "it was skipped", "it failed"]
    assert values(first) == {
        "time_a [py3.8-numpy1.20]": 0.5,
        "time_b(1) [py3.8-numpy1.20]": 1,
        "time_b(2) [py3.8-numpy1.20]": 2,
        "time_c [py3.8-numpy1.20, version 2]": 3,
    }
    assert first.measurements[0].time == MAY - timedelta(days=1)
    assert [(file.where[-6:], "not valid JSON" in file.reason) for file in left_out] == [("c.json", True)]


def test_a_folder_does_not_hide_a_doubt(tmp_path):
    save(tmp_path / "notes.md", "# Results")
    with pytest.raises(BadInput, match="holds no results"):
        read_paths([tmp_path], Hints())
    save(tmp_path / "a.json", HYPERFINE)
    save(tmp_path / "b.csv", "name,time,value,unit\na,01/02/2026,1,s")
    with pytest.raises(BadInput, match=r"b\.csv: line 2: .* ambiguous"):
        read_paths([tmp_path], Hints())


@pytest.mark.parametrize("tool", DOCUMENTS)
def test_a_format_is_known_by_its_content_however_it_is_saved(tmp_path, tool):
    clean = read(tmp_path, DOCUMENTS[tool])
    text = json.dumps(DOCUMENTS[tool], indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert clean.format == tool and clean.measurements
    saved = [text.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")]
    for content in (*saved, f"// exported\n{text}", f"```json\n{text}\n```\n"):
        assert read(tmp_path, content).measurements == clean.measurements


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        (b"PK\x03\x04\x14\x00", "save the sheet as CSV"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text"),
        (gzip.compress(b"{}")[:-5], "damaged gzip"),
        ('{"results": [', "cut short"),
        ('{"results": [1,\n]}', "a comma follows the last item"),
        ("window.BENCHMARK_DATA = {}; alert(1)", "not valid JSON"),
        ({"weather": "fine"}, "neither rows"),
        ({"machine": "m", "version": 1}, "name the folder"),
        ({"results": [{"command": None}]}, "hyperfine: expected str, got null at results[0].command"),
        (ASV | {"results": {"time_a": [[1], [["1", "2"]]]}}, "not one for each combination"),
        (PYTEST | {"datetime": "soon"}, "datetime: 'soon' is no date"),
        ({"benchmarks": [{"name": "f", "real_time": 1, "time_unit": "MB"}]}, "which is no time"),
        ("[" * 65 + "]" * 65, "more than 64 levels"),
        ("[" * 100_000, "more than 64 levels"),
        ("[" + "[]," * 4_000_000, "more than 4,000,000 lists"),
        ("[" + "1" * 10_000 + "]", "thousands of digits"),
        ({"results": [{"command": "x" * 5000, "median": 1}]}, "longer than 4,096"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    assert cause in refusal(tmp_path, content)


def test_limits_of_size(tmp_path, monkeypatch):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(BadInput, match="larger than 128 MiB"):
        read_paths([tmp_path / "huge"], Hints())
    assert "more than 30,000,000 cells" in refusal(tmp_path, "name,time,value,unit\n" + "," * 30_000_000)
    monkeypatch.setattr(files, "MAX_BYTES", 1 << 20)
    assert "larger than 1 MiB when decompressed" in refusal(tmp_path, gzip.compress(b" " * (1 << 20)) * 500)
    assert "more than 1,000,000 lines" in refusal(tmp_path, "name,time,value,unit" + "\n" * 1_001_000)
    monkeypatch.setattr(formats, "MAX_POINTS", 10)
    with pytest.raises(BadInput, match="more than 10 points"):
        read_paths([save(tmp_path / "six", HYPERFINE)] * 2, Hints())


def _slots(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from _slots(child)


@pytest.mark.parametrize("tool", DOCUMENTS)
def test_any_damage_gives_sound_points_or_a_message(tmp_path, tool):
    rng, outcomes = random.Random(tool), set()
    odd = [None, True, -1, 0, 1e308, 10**400, NAN, math.inf, "", "x", "\ud800", "1", [], [[]], [None], {}, {"a": {}}]
    for _ in range(200):
        document = copy.deepcopy(DOCUMENTS[tool])
        holder, key = rng.choice(list(_slots(document)))
        holder.pop(key) if rng.random() < 0.2 else holder.__setitem__(key, rng.choice(odd))
        try:
            changed = merge([read(tmp_path, document)]).changed
        except BadInput:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        assert all(series.name.encode() and all(map(math.isfinite, series.values)) for series in changed)
    assert outcomes == {"read", "refused"}

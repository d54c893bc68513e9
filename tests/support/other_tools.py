"""Small results in the shapes that other tools write, and ways to read them."""

import json
from datetime import UTC, datetime

import pytest

from watchd.errors import BadInput
from watchd.importers.formats import read_paths
from watchd.importers.measurements import Hints

NAN = float("nan")
COMMIT = "a1b2c3d4" * 5
MAY = datetime(2026, 5, 1, tzinfo=UTC)
MAY_MS = int(MAY.timestamp() * 1000)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def read(folder, content, **hints):
    (file,), _ = read_paths([save(folder / "results", content)], Hints(**hints))
    return file


def values(file):
    return {measurement.name: measurement.value for measurement in file.measurements}


def reasons(file):
    return {row.where: row.reason for row in file.skipped}


def refusal(folder, content, **hints):
    with pytest.raises(BadInput) as caught:
        read(folder, content, **hints)
    assert str(caught.value).startswith(str(folder / "results"))
    return str(caught.value)


def _google(name, time, kind=None, unit="us", **more):
    if kind:
        more |= {"name": f"{name}_{kind}", "run_type": "aggregate", "aggregate_name": kind}
    return {"name": name, "run_name": name, "run_type": "iteration", "real_time": time, "time_unit": unit} | more


def _state(name, device=0, **times):
    summaries = [
        {"tag": "nv/" + tag.replace("__", "/"), "data": [{"name": "value", "type": "float64", "value": value}]}
        for tag, value in times.items()
    ]
    return {"name": name, "device": device, "summaries": summaries, "is_skipped": False}


def action_entry(tool, *benches, day=0):
    listed = [dict(zip(("name", "value", "unit"), bench, strict=True)) for bench in benches]
    commit = {"id": COMMIT, "timestamp": "2020-01-01T00:00:00+09:00"}
    return {"commit": commit, "date": MAY_MS + day * 86_400_000, "tool": tool, "benches": listed}


GOOGLE = {
    "context": {"date": "2026-05-01T02:00:00+02:00", "host_name": "runner-81"},
    "benchmarks": [
        *(_google("gemm/64", time, cpu_time=99, ratio=NAN) for time in (1.0, 2.0, 9.0)),
        *(_google("gemm/64", time, kind) for kind, time in (("mean", 4), ("stddev", 4.4), ("cv", 1.1))),
        *(_google("brief", time, kind, "ms") for kind, time in (("mean", 5), ("median", 3), ("cv", 0.1))),
        _google("row_mean", 7, unit="ns"),
        _google("broken", 0, error_occurred=True, error_message="no device"),
        _google("later", 0, skipped=True),
        {"name": "gemm_BigO", "run_name": "gemm", "run_type": "aggregate", "aggregate_name": "BigO"},
    ],
}
PYTEST = {
    "machine_info": {"node": "runner-82"},
    "commit_info": {"id": COMMIT, "time": "2020-01-01T00:00:00+09:00"},
    "datetime": "2026-05-01T00:00:00",
    "benchmarks": [
        {"name": "test_a", "fullname": "x.py::test_a", "stats": {"median": 0.002, "mean": 0.5, "data": [9, "…"]}},
        {"name": "test_a", "fullname": "y.py::test_a", "stats": {"median": 0.004, "ops": 250}},
    ],
}
PYPERF = {
    "version": "1.0",
    "metadata": {"name": "sort", "loops": 64, "commit_id": COMMIT},
    "benchmarks": [
        {
            "runs": [
                {"metadata": {"date": "2026-05-01 00:00:00"}, "warmups": [[1, 50.0]]},
                {"metadata": {"date": "2026-05-01 00:00:09"}, "values": [0.1, 0.2], "warmups": [[64, 50.0]]},
                {"metadata": {"date": "2026-05-01 00:00:19"}, "values": [0.9]},
            ]
        },
        {"metadata": {"unit": "byte", "date": "2026-05-01 00:00:00"}, "runs": [{"values": [4096]}]},
        {"metadata": {"name": "cold"}, "runs": [{"warmups": [[1, 1.0]]}]},
    ],
}
HYPERFINE = {
    "results": [
        {"command": "ls -r", "median": 0.25, "stddev": None, "times": [0.25], "exit_codes": [0]},
        {"command": "ls -R", "median": 0.5, "mean": 0.7},
        {"command": "true", "median": 0.0, "times": [0.0, 0.0]},
        {"command": "flaky", "median": 0.1, "times": [0.1, 0.1, 2.0], "exit_codes": [1, None, 0]},
        {"command": "false", "median": 0.1, "times": [0.1], "exit_codes": [3]},
        *({"command": "make", "median": jobs, "parameters": {"jobs": str(jobs)}} for jobs in (1, 2)),
    ]
}
NVBENCH = {
    "meta": {"version": {"nvbench": {"git_sha": COMMIT}}},
    "devices": [{"id": 0, "name": "Big GPU"}, {"id": 1, "name": "Small GPU"}],
    "benchmarks": [
        {
            "name": "scan",
            "states": [
                _state("Device=0 T=F32", cold__walltime="5", batch__time__gpu__mean="1", cold__time__gpu__mean="0.002"),
                _state("Device=1 T=F32", 1, batch__time__gpu__mean="0.003"),
                _state("T=I8", None, cpu_only__time__cpu__mean="0.004"),
                {"name": "Device=0 T=F64", "summaries": None, "is_skipped": True, "skip_reason": "too wide"},
            ],
        },
        {
            "name": "old",
            "states": {"Device=0": {"device": 0, "summaries": {"Average GPU Time (Cold)": {"value": {"value": "7"}}}}},
        },
    ],
}
ASV = {
    "version": 2,
    "commit_hash": COMMIT,
    "env_name": "conda-py3.12",
    "date": MAY_MS,
    "params": {"machine": "bench-1"},
    "result_columns": ["result", "params", "version", "started_at", "duration"],
    "results": {
        "m.time_grid": [[1.0, 2.0, None, NAN], [["1", "2"], ["'a'", "<B at 0x7f01>"]], "0f" * 32, 5, 60.0],
        "m.peakmem_load": [[2048], []],
        "m.track_speed": [[3.0]],
        "m.time_broken": [None, [["1"]]],
    },
}
ACTION = {
    "lastUpdate": MAY_MS,
    "entries": {
        "Go": [action_entry("go", ("Sort", 1500, "ns/op\t  4 allocs/op"))],
        "Java": [action_entry("jmh", ("Sort", 2, "ops/ms"))],
        "Size": [action_entry("customBiggerIsBetter", ("Free", 2, "Megabytes"))],
        "C++": [
            action_entry(
                "googlecpp",
                *(("f", value, "ns/iter") for value in (1, 2, 9)),
                ("f_mean", 4, "ns/iter"),
                ("f_stddev", 4.4, "ns/iter"),
                ("g", 0, "ns/iter"),
            )
        ],
    },
}
ROWS = [{"name": "a", "time": "2026-05-01", "value": 1.5, "unit": "ms", "commit": COMMIT, "machine": "m"}]
DOCUMENTS = {
    "google-benchmark": GOOGLE,
    "pytest-benchmark": PYTEST,
    "pyperf": PYPERF,
    "hyperfine": HYPERFINE,
    "nvbench": NVBENCH,
    "asv": ASV,
    "github-action-benchmark": ACTION,
    "json": ROWS,
}

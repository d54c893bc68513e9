"""Suites written for pytest-benchmark and for asv, with neither tool installed."""

import json

from tests.adopted.test_scripts import LIBRARY, QUICK, UNEXPLAINED, verdicts
from tests.support import git
from watchd.records.builds import Cell
from watchd.report.page_paths import cell_page

INI = """
    [pytest]
    required_plugins = pytest-benchmark
    addopts = --strict-markers --benchmark-skip -m 'not benchmark' -p no:anyio -p no:hypothesispytest -n 2
"""
CONFTEST = """
    import random, pytest

    def pytest_benchmark_update_json(config, benchmarks, output_json):
        pass

    @pytest.fixture(scope="session")
    def values():
        return [random.random() for _ in range(5)]

    @pytest.fixture
    def opened(tmp_path):
        with open(tmp_path / "file", "w") as file:
            yield file
"""
TESTS = """
    import decimal, pytest
    import library

    @pytest.mark.benchmark(group="scale", disable_gc=True)
    @pytest.mark.parametrize("n", [1, 2])
    def test_scale(benchmark, values, n):
        assert len(benchmark(library.scale, values * n)) == 5 * n
        assert benchmark.stats.stats.mean > 0

    class TestWaiting:
        @pytest.mark.parametrize("items", [[1]], ids=["one"])
        def test_wait(self, benchmark, opened, items):
            assert benchmark(lambda: opened.tell() + library.wait(items)) == 1

    def test_pedantic(benchmark):
        benchmark.pedantic(list.pop, setup=lambda: (([decimal.Decimal(1)],), {}), rounds=3)

    def test_object(benchmark):
        benchmark(object)

    def test_generator(benchmark):
        benchmark(lambda: (1 / 0 for _ in "a"))

    @pytest.mark.skip(reason="not today")
    def test_skipped(benchmark):
        benchmark(print)

    def test_plain():
        raise SystemError("this is no benchmark")
"""


def test_pytest_benchmarks_run_with_their_own_fixtures_and_parameters(project):
    project.write("library.py", LIBRARY)
    project.write("pytest.ini", INI)
    project.write("watchd.toml", UNEXPLAINED)
    project.write("tests/conftest.py", CONFTEST)
    project.write("tests/test_speed.py", TESTS)
    project.commit()
    assert "Next: watchd trigger" in project.watchd("init", "--adopt", expect=0).out
    project.commit()
    first = project.trigger("--outputs-only", expect=0)
    watched = ["test_scale n=1", "test_scale n=2", "TestWaiting.test_wait id=one", "test_pedantic"]
    others = {"test_object": "unchecked", "test_generator": "unchecked", "test_skipped": None}
    assert verdicts(first, "outputs") == dict.fromkeys(watched, "new") | others
    assert first.cell("test_skipped")["reason"] == "not today"
    assert first.cell("test_object")["notes"] == ["its bits are not watched: watchd cannot read a object"]
    assert git(project.root, "status", "--short") == ""

    project.edit("library.py", "0.0005", "0.002")
    slow = project.trigger(*QUICK, "--variant", "*wait", expect=1).cell("TestWaiting.test_wait")
    assert (slow["latency"]["verdict"], slow["outputs"]["verdict"]) == ("slower", "exact")

    project.edit("library.py", "2.0", "2.0000001")
    project.edit("library.py", "len(values)", "2")
    planted = project.trigger("--outputs-only", "--variant", "*wait", "--variant", "*scale", expect=1)
    assert list(verdicts(planted, "outputs").values()) == ["changed", "changed", "wrong"]
    wrong = planted.cell("TestWaiting.test_wait")["outputs"]
    assert (wrong["verdict"], "tests/test_speed.py:14: AssertionError" in wrong["reason"]) == ("wrong", True)


ASV = """
    import random
    import library

    class Lists:
        params = ([1, 2], ["short", "long"])
        param_names = ["n"]
        open = []

        def setup(self, n, kind):
            if kind == "long":
                raise NotImplementedError
            assert not self.open
            self.open.append(n)
            self.values = [random.random()] * n

        def teardown(self, n, kind):
            self.open.pop()

        def time_scale(self, n, kind):
            return library.scale([self.values.pop()])

    class Cached:
        def setup_cache(self):
            open("kept", "x").write("abc")
            return [1, 2]

        def time_wait(self, cache):
            library.wait(cache)

        def track_size(self, cache):
            return len(open("kept").read()) * library.SIZE
        track_size.unit = "bytes"

    def peakmem_block():
        block = b"x" * (library.SIZE << 20)

    def mem_list():
        return []
"""


def test_asv_benchmarks_get_their_parameters_set_up_and_cache(project):
    project.write("library.py", LIBRARY + "\n    SIZE = 4\n")
    project.write("asv.conf.json", '{\n// a comment\n"benchmark_dir": "speed", "repo": "https://example.com/a.git",\n}')
    project.write("watchd.toml", UNEXPLAINED)
    project.write("speed/__init__.py", "")
    project.write("speed/lists.py", ASV)
    project.commit()
    project.watchd("init", "--adopt", expect=0)
    first = project.trigger("--outputs-only", expect=0)
    scale = "lists.Lists.time_scale n={} param2={}"
    assert verdicts(first, "outputs") == {
        **{scale.format(n, kind): "new" if kind == "short" else None for n in (1, 2) for kind in ("short", "long")},
        **{f"lists.{name}": "unchecked" for name in ("Cached.time_wait", "Cached.track_size", "peakmem_block")},
        "lists.mem_list": None,
    }

    past = {
        "commit_hash": "abc",
        "date": 1.6e12,
        "env_name": "py3",
        "result_columns": ["result", "params"],
        "version": 2,
    }
    past["results"] = {"lists.Lists.time_scale": [[0.5, 0.5, 0.25, 0.5], [["1", "2"], ["'short'", "'long'"]]]}
    project.watchd("import", project.write("../past.json", json.dumps(past)), expect=0)
    page = (
        project.root
        / ".watchd/site"
        / cell_page(Cell("speed", {"n": 2, "param2": "short"}, "lists.Lists.time_scale").id)
    )
    data = json.loads(page.read_text().partition('id="data" type="application/json">')[2].partition("</script>")[0])
    assert [(line["machine"], line["value"]) for line in data["imported"]] == [("imported [py3]", [0.25])]

    project.edit("library.py", "2.0", "2.0000001")
    project.edit("library.py", "0.0005", "0.002")
    project.edit("library.py", "SIZE = 4", "SIZE = 12")
    planted = project.trigger(*QUICK, expect=1)
    assert planted.cell("lists.Lists.time_scale", n=2, param2="short")["outputs"]["verdict"] == "changed"
    assert planted.cell("lists.Cached.time_wait")["latency"]["verdict"] == "slower"
    size = next(one for one in planted.cell("lists.Cached.track_size")["figures"] if one["name"] == "value")
    assert (size["verdict"], size["golden"], size["value"], size["unit"]) == ("worse", 12, 36, "B")
    peak = next(one for one in planted.cell("lists.peakmem_block")["figures"] if one["name"] == "peak_memory")
    assert peak["verdict"] == "worse"

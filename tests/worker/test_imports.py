"""The build's copy of the code runs, however another copy is installed."""

import os
import site
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support import Workspace

SOURCE = """
#include <Python.h>
#define PASSES 1
static PyObject *total(PyObject *self, PyObject *count) {
    long n = PyLong_AsLong(count);
    volatile long sum = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        sum = 0;
        for (long i = 0; i < n; i++) sum += i;
    }
    return PyLong_FromLong(sum);
}
static PyMethodDef methods[] = {{"total", total, METH_O, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};
PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&module); }
"""
# As editable installs of scikit-build-core and meson-python do, it goes ahead of `sys.path`.
FINDER = """
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] == "lib":
            return PathFinder.find_spec(name, [{folder!r} + "/lib" * ("." in name)])

sys.meta_path.insert(0, Finder())
"""


def study(module, value="VALUE"):
    return f"""
    import {module}
    from watchd import Study
    study = Study(timed=False)
    study.variant(lambda: {module}.{value}, name="value")
    """


@pytest.fixture
def scratch(tmp_path):
    """An environment to install into, which also sees the packages of this one."""
    venv.create(tmp_path / "env", symlinks=True)
    packages = Workspace(next((tmp_path / "env").glob("lib/python*/site-packages")))
    packages.write("outer.pth", f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    packages.python = str(tmp_path / "env/bin/python")
    return packages


def install_finder(scratch, folder):
    scratch.write("finder.py", FINDER.format(folder=str(folder)))
    scratch.write("finder.pth", "import finder")


def reasons(outcome):
    return {result["study"]: result["reason"] for result in outcome.json["results"]}


def test_a_slowdown_in_the_extension_of_an_editable_package_is_caught(project, scratch):
    project.write("pyproject.toml", '[project]\nname = "fast"\nversion = "1"')
    project.write(
        "setup.py",
        "from setuptools import Extension, setup\nsetup(ext_modules=[Extension('fast._core', ['csrc/core.c'])])",
    )
    project.write("csrc/core.c", SOURCE)
    project.write("src/fast/__init__.py", "from fast._core import total")
    project.write(".gitignore", "checkpoints/\n*.so\n*.egg-info\nbuild/")
    compile_it = f"cc -O1 -shared -fPIC -I{sysconfig.get_path('include')} csrc/core.c -o src/fast/_core.so"
    compile_it += " -undefined dynamic_lookup" * (sys.platform == "darwin")
    project.write("watchd.toml", f'[source]\ndata = ["checkpoints/"]\n[build]\ncommands = ["{compile_it}"]')
    project.write(
        "studies/total.py",
        """
        import os
        import fast
        from watchd import Study

        study = Study()
        study.setup(lambda: os.path.getsize("checkpoints/model.bin") >> 16)
        study.variant(fast.total)
        """,
    )
    os.truncate(project.write("checkpoints/model.bin", ""), 4 << 30)
    project.commit()
    install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "-e", project.root]
    subprocess.run([scratch.python, *install], check=True)
    assert list(project.root.glob("src/fast/_core*.so"))

    first = project.trigger("--budget", 1, python=scratch.python, expect=0).cell("total")
    assert first["became_golden"]
    project.edit("csrc/core.c", "PASSES 1", "PASSES 10")
    project.commit()
    second = project.trigger("--threshold", 0.3, "--budget", 120, python=scratch.python, expect=1).cell("total")
    assert (second["latency"]["verdict"], second["outputs"]["verdict"]) == ("slower", "exact")
    state = (os.path.join(folder, name) for folder, _, names in os.walk(project.root / ".watchd") for name in names)  # noqa: PTH118
    assert sum(os.lstat(path).st_size for path in state) < 100 << 20


def test_the_build_wins_over_a_finder_an_installed_copy_and_in_child_interpreters(project, scratch):
    install_finder(scratch, project.root / "src")
    scratch.write("copied.py", "VALUE = 'installed'")
    scratch.write("editable.pth", str(project.root / "src"))
    project.write("src/lib/__init__.py", "")
    project.write(
        "studies/s.py",
        """
        import subprocess, sys
        import copied, lib.core
        from watchd import Study

        study = Study(timed=False)
        child = [sys.executable, "-c", "import copied; print(copied.VALUE)"]
        study.variant(lambda: lib.core.VALUE, name="finder")
        study.variant(lambda: copied.VALUE, name="installed")
        study.variant(lambda: int(subprocess.check_output(child)), name="child")
        """,
    )
    for value in (1, 2):
        project.write("src/lib/core.py", f"VALUE = {value}")
        project.write("src/copied.py", f"VALUE = {value}")
        project.commit()
    outcome = project.watchd("compare", "HEAD~", "--json", python=scratch.python, expect=1)
    for variant in ("finder", "installed", "child"):
        (position,) = outcome.cell(variant)["outputs"]["differences"][0]["first"]
        assert (position["expected"], position["actual"]) == ("1", "2")


def test_a_module_that_hides_the_builds_is_refused_by_name(project, scratch, tmp_path):
    project.write("python/editable/__init__.py", "VALUE = 1")
    scratch.write("editable.pth", str(project.root / "python"))
    project.write("studies/a.py", study("editable"))

    project.write("python/copied/__init__.py", "VALUE = 1")
    scratch.write("copied/__init__.py", "VALUE = 1")
    project.write("studies/b.py", study("copied"))

    project.write("lib/__init__.py", "")
    Workspace(tmp_path / "made-by-hand").write("lib/generated.py", "VALUE = 1")
    install_finder(scratch, tmp_path / "made-by-hand")
    project.write("studies/c.py", study("lib.generated"))

    project.write("studies/d.py", study("importlib", "import_module('editable').VALUE"))

    found = reasons(project.trigger(python=scratch.python, expect=3))
    for name, module in {"a": "editable", "b": "copied", "c": "lib.generated", "d": "editable"}.items():
        assert f"module {module} was imported from" in found[name] and "import_paths" in found[name]


def test_code_of_the_repository_around_a_project_is_refused_until_it_is_linked(scratch, tmp_path):
    outer = Workspace(tmp_path / "outer")
    outer.write("src/lib/__init__.py", "VALUE = 1")
    scratch.write("editable.pth", str(outer.root / "src"))
    inner = Workspace(outer.root / "perf")
    inner.write("studies/s.py", study("lib"))
    outer.commit()
    assert "module lib was imported from" in reasons(inner.trigger(python=scratch.python, expect=3))["s"]
    (inner.root / "lib").symlink_to("../src/lib")
    assert inner.trigger(python=scratch.python, expect=0).cell("value")["became_golden"]


def test_files_that_are_only_named_like_a_library_hide_nothing(project):
    project.write("backends/numpy/__init__.py", "from numpy import pi as VALUE")
    project.write("scripts/numpy.py", "raise SystemExit")
    project.write("watchd/__init__.py", "raise SystemExit")
    project.write("studies/numpy.py", study("backends.numpy"))
    assert project.trigger(expect=0).cell("value")["became_golden"]

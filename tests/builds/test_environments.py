"""Each build runs in an environment of its own, and a golden keeps the one that it had."""

import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import Workspace, constant_study, opened, run_here
from tests.support.wheels import add_wheel
from watchd.builds.lockfile import lock_lines, locked_packages
from watchd.builds.sources import freeze
from watchd.errors import BadInput, Unbuilt
from watchd.host.context import open_context
from watchd.host.control import Control
from watchd.measure.workloads import builder

STUDY = constant_study("dep.VALUE", before="import dep")


@pytest.fixture
def index(project, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    folder = tmp_path / "index"
    add_wheel(folder, "dep", "1.0", "VALUE = 1")
    project.write("requirements.txt", f"--no-index\n--find-links {folder}\ndep\nwatchd\n")
    project.write("watchd.toml", '[environment]\nrequirements = "requirements.txt"\n')
    project.write("studies/s.py", STUDY)
    return folder


def only(project):
    (result,) = run_here(project).results
    return result


def installed(project):
    """Makes the project's environment, runs nothing, and lists what is in it."""
    with open_context(
        opened(project), opened(project).home, Control(lambda _: None, lambda _: None), "test", []
    ) as context:
        built = builder(context)(freeze(context)[0])
    found = dict(path.stem.split("-") for path in built.python.parents[1].glob("lib/*/site-packages/*.dist-info"))
    assert found == built.build.environment.packages
    return found


def environments(project):
    return list((opened(project).cache / "environments").iterdir())


def test_uv_may_be_told_in_any_of_its_words_to_stay_offline(project, index, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "Yes")
    assert installed(project) == {"dep": "1.0"}


def test_an_upgrade_under_unchanged_source_is_announced_with_the_package(project, index, receiver):
    project.edit("watchd.toml", "[environment]", f'[[webhook]]\nurl = "{receiver.url()}"\n[environment]')
    assert only(project).outputs.verdict == "new"
    project.write("notes.py", "# harmless")
    assert installed(project) == {"dep": "1.0"} and len(environments(project)) == 1
    (project.root / "notes.py").unlink()

    add_wheel(index, "dep", "2.0", "VALUE = 2")
    result = project.trigger(expect=1).cell("v0")
    assert (result["outputs"]["cause"], result["drift"]) == ("dependencies", ["dep 1.0 → 2.0"])
    (message,) = receiver.requests
    assert "dep 1.0 → 2.0" in str(message.json) and "dependencies" in str(message.json)

    add_wheel(index, "dep", "3.0", "")
    assert "its code is the golden's, but dep 1.0 → 3.0" in only(project).reason
    add_wheel(index, "dep", "4.0", "raise ImportError('no')")
    assert "its code is the golden's, but dep 1.0 → 4.0" in only(project).reason

    add_wheel(index, "dep", "5.0", "VALUE = 2")
    shutil.rmtree(opened(project).cache)  # the golden's environment is made again, from its lock
    assert only(project).outputs.cause == "dependencies"
    project.watchd("baseline", "promote", "--reason", "upgraded", expect=0)
    assert only(project).outputs.verdict == "exact"
    project.watchd("prune", expect=0)
    assert len(environments(project)) == 1


def test_a_golden_whose_packages_are_gone_is_a_finding_and_its_stored_bits_still_count(project, index):
    only(project)
    next(index.iterdir()).unlink()
    add_wheel(index, "dep", "2.0", "VALUE = 1")
    assert only(project).status == "ok"  # its environment is still in the cache
    shutil.rmtree(opened(project).cache)
    result = only(project)
    assert (result.status, result.outputs.verdict) == ("failed", "exact")
    assert "the golden side did not run: the environment of" in result.reason and "dep==1.0" in result.reason
    add_wheel(index, "dep", "3.0", "VALUE = 3")
    result = only(project)
    assert (result.outputs.verdict, result.outputs.cause) == ("changed", None)
    assert "dep 1.0 → 3.0" in result.outputs.reason


def test_exported_goldens_bring_their_versions_along(project, index, tmp_path):
    project.commit()
    only(project)
    project.watchd("baseline", "export", expect=0)
    add_wheel(index, "dep", "2.0", "VALUE = 2")
    runner = Workspace(tmp_path / "runner")
    shutil.copytree(project.root, runner.root, ignore=shutil.ignore_patterns(".watchd"), dirs_exist_ok=True)
    runner.watchd("baseline", "import", expect=0)
    assert only(runner).outputs.cause == "dependencies"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_requirements_as_people_keep_them(project, index, encoding):
    """In a folder, with includes, saved on Windows, and with wheels that git ignores."""
    shutil.move(index, project.root / "wheels")
    project.write(".gitignore", "wheels/\n")
    project.write("requirements/base.txt", "Dep>=1  # why\n")
    text = "--no-index\r\n--find-links ../wheels\r\n-r base.txt\r\n"
    (project.root / "requirements/nightly.txt").write_bytes(text.encode(encoding))
    project.edit("watchd.toml", "requirements.txt", "requirements/nightly.txt")
    project.commit()
    assert installed(project) == {"dep": "1.0"}


def test_a_folder_of_wheels_counts_from_the_included_file_that_names_it(project, index):
    shutil.move(index, project.root / "wheels")
    project.write("requirements.txt", "-r more/base.txt\n")
    project.write("more/base.txt", "--no-index\n-f ../wheels\ndep\n")
    assert installed(project) == {"dep": "1.0"}


def test_prereleases_and_hashes_count_as_they_do_for_pip(project, index):
    add_wheel(index, "dep", "2.0rc1", "")
    assert installed(project) == {"dep": "1.0"}
    project.edit("requirements.txt", "\ndep\n", "\n--pre\ndep\n")
    assert installed(project) == {"dep": "2.0rc1"}
    right = hashlib.sha256((index / "dep-1.0-py3-none-any.whl").read_bytes()).hexdigest()
    project.edit("requirements.txt", "\ndep\n", f"\nDep==1.0 \\\n    --hash=sha256:{right}\n")
    assert installed(project) == {"dep": "1.0"}
    project.edit("requirements.txt", right, "0" * 64)
    with pytest.raises(Unbuilt, match="Hash mismatch"):
        installed(project)


def test_a_package_comes_from_the_index_that_pyproject_ties_it_to(project, index, tmp_path):
    """As PyTorch's builds are chosen."""
    for folder, name, needs in (("usual", "top", ["dep"]), ("usual", "dep", []), ("own", "dep", [])):
        wheel = add_wheel(tmp_path / folder / name, name, "1.0", f"ORIGIN = {folder!r}", needs)
        wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    pyproject = f"""
        project = {{name = "p", version = "1", dependencies = ["top", "dep"]}}
        [tool.uv]
        sources.dep.index = "own"
        index = [
            {{name = "own", url = "{(tmp_path / "own").as_uri()}", explicit = true}},
            {{url = "{(tmp_path / "usual").as_uri()}", default = true}},
        ]
    """
    project.write("pyproject.toml", pyproject)
    project.edit("watchd.toml", "requirements.txt", "pyproject.toml")
    assert installed(project) == {"dep": "1.0", "top": "1.0"}
    assert next(environments(project)[0].rglob("dep.py")).read_text() == "ORIGIN = 'own'"


def test_a_wheel_that_is_replaced_under_the_same_name_is_another_environment(project, index):
    add_wheel(project.root / "vendor", "dep", "1.0", "VALUE = 1")
    project.write("requirements.txt", "--no-index\n./vendor/dep-1.0-py3-none-any.whl\n")
    only(project)
    add_wheel(project.root / "vendor", "dep", "1.0", "VALUE = 20")
    shutil.rmtree(opened(project).cache)
    assert only(project).outputs.cause == "dependencies"


def test_the_daemons_own_packages_stay_out(project, index, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    project.write("studies/s.py", constant_study(1, before="import duckdb"))
    assert "duckdb" in only(project).reason


@pytest.mark.parametrize(
    ("setting", "error", "message"),
    [
        ('requirements = "absent.txt"', BadInput, "environment.requirements names absent.txt, which is not a file"),
        ('requirements = "impossible.txt"', Unbuilt, "impossible.txt could not be resolved"),
        ('requirements = "pyproject.toml"', BadInput, "`poetry export` writes one"),
        ('requirements = "uv.lock"', BadInput, "`uv export` writes one"),
        ('python = "/no/python"', BadInput, "environment.python: /no/python can't be run"),
        ('python = "false"', BadInput, "environment.python: false is no working Python"),
    ],
)
def test_bad_settings_name_their_cause(project, index, setting, error, message):
    project.write("impossible.txt", f"--no-index\n--find-links {index}\ndep==9\n")
    project.write("pyproject.toml", '[tool.poetry.dependencies]\ndep = "*"')
    project.write("uv.lock", "version = 1")
    project.write("watchd.toml", f"[environment]\n{setting}\n")
    with pytest.raises(error, match=message):
        installed(project)


def test_an_existing_interpreter_needs_no_watchd_and_is_shared(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    shutil.unpack_archive(add_wheel(tmp_path, "dep", "1.0", "VALUE = 1"), packages, "zip")
    project.write("watchd.toml", f'[environment]\npython = "{tmp_path}/env/bin/python"\n')
    project.write("studies/s.py", STUDY.replace("timed=False", ""))
    assert run_here(project, budget=0.1).results[0].outputs.verdict == "new"

    shutil.rmtree(packages / "dep-1.0.dist-info")
    shutil.unpack_archive(add_wheel(tmp_path, "dep", "2.0", "VALUE = 20"), packages, "zip")
    report = project.watchd("trigger", "--budget", 0.1, expect=1).out
    assert "no longer gives its own bits; since it was recorded: dep 1.0 → 2.0; cause: environment" in report
    assert "an upgrade's effect on speed shows only if it is gross (since the golden: dep 1.0 → 2.0)" in report


def test_a_lock_keeps_no_folder_of_the_source_and_no_index_of_the_machine(tmp_path):
    asked = {tmp_path / "requirements.txt": "--no-index\n--extra-index-url https://ours\n-e ."}
    resolved = "--index-url https://me:token@host/simple\n--extra-index-url https://ours/\n\n-e .\nlib @ ./lib\na==1\n"
    kept = list(lock_lines(resolved, asked, tmp_path, tmp_path))
    assert kept == ["--no-index", "--extra-index-url https://ours/", "a==1"]


def test_versions_of_every_kind_of_requirement():
    lock = (
        "--no-index\nA_b==1.0+cpu --hash=sha256:01  # from n=https://host\nc @ git+https://host/c.git@0123abc\nd @ https://host/d-2.1%2Bcu1-py3-none-any.whl\n"
        "./e-3-py3-none-any.whl --hash=sha256:0123456789\n"
    )
    assert locked_packages(lock) == {"a-b": "1.0+cpu", "c": "0123abc", "d": "2.1+cu1", "e": "3 (01234567)"}

"""The source that is measured is the one that was meant, and only what may be shared is exported."""

import shutil
import zipfile

import pytest

from tests.support import Workspace, constant_study, git, opened, run_here
from watchd.builds.frozen import files_of
from watchd.builds.sources import freeze, freeze_edits
from watchd.builds.studies import studies_among, studies_in
from watchd.errors import Failure
from watchd.goldens import exporting, importing, moves
from watchd.host.context import borrowed_context
from watchd.host.control import Control
from watchd.measure import choosing, evidence
from watchd.records.builds import Selection
from watchd.records.requests import Options
from watchd.run import comparing

QUIET = Control(len, len)
STUDY = constant_study("kernel.VALUE", before="import kernel")


def frozen(project, ref=None, how=None):
    with borrowed_context(opened(project), opened(project).home, QUIET, "a test") as context:
        return how(context) if how else freeze(context, ref)


def texts(project, source):
    blobs = opened(project).blobs
    return {file.path: (blobs / file.digest).read_bytes() for file in files_of(blobs, source)}


@pytest.fixture
def project(project):
    project.write("studies/s.py", STUDY)
    project.write("kernel.py", "VALUE = 1")
    return project


@pytest.fixture
def code(project, tmp_path):
    made = Workspace(tmp_path / "code")
    made.write("kernel.py", "VALUE = 1")
    project.write("watchd.toml", '[source]\nrepo = "../code"\nref = "HEAD"')
    return made


@pytest.mark.parametrize(
    ("name", "dirty", "watched"),
    [
        ("report.xml", False, True),
        ("scratch.py", False, True),
        ("studies/notes.txt", False, True),
        ("tuned.json", True, True),
        ("fast/__init__.py", True, True),
        ("studies/new.py", True, False),
        ("kernel.py", True, False),
    ],
)
def test_which_files_are_edits(project, name, dirty, watched):
    project.write("kernel.py", "from . import (\n  fast)\nTABLE = 'tuned.json'  # scratch")
    project.commit()
    project.write(name, "1")
    source, is_watched = frozen(project)
    assert (source.dirty, is_watched, name in texts(project, source)) == (dirty, watched, True)


def test_head_follows_a_repository_of_either_hash_and_a_damaged_mirror_is_made_again(project, code, monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "safe.bareRepository", "VALUE_0": "explicit"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    git(code.root, "init", "--quiet", "--object-format=sha256")
    assert code.commit() == frozen(project)[0].commit
    code.write("kernel.py", "VALUE = 2")
    assert code.commit() == frozen(project)[0].commit
    for kind in ("HEAD:kernel.py", "HEAD^{tree}", "HEAD"):
        name = git(code.root, "rev-parse", kind)
        (path,) = opened(project).cache.glob(f"mirrors/*/objects/{name[:2]}/{name[2:]}")
        path.unlink()
        path.write_bytes(b"damaged")
        assert texts(project, frozen(project)[0])["kernel.py"] == b"VALUE = 2"


def test_a_shallow_clone_is_watched_and_gains_its_history(project, code, tmp_path):
    first, last = code.commit("first"), code.commit("last")
    git(tmp_path, "clone", "--quiet", "--depth=1", code.root.as_uri(), "shallow")
    project.write("watchd.toml", '[source]\nrepo = "../shallow"')
    assert frozen(project)[0].commit == last
    git(tmp_path / "shallow", "fetch", "--quiet", "--unshallow")
    assert frozen(project, "HEAD~1")[0].commit == first


def test_compare_sees_a_local_repositorys_edits_or_says_that_there_are_none(project, code):
    code.commit()
    code.write("report.xml", "")
    said = []
    comparing.compare(opened(project), None, Control(said.append, len), Options(Selection()), "HEAD", None)
    assert any("both sides are one source" in line for line in said)
    code.write("kernel.py", "VALUE = 2")
    files = texts(project, frozen(project, how=freeze_edits))
    assert (files["kernel.py"], files["studies/s.py"]) == (b"VALUE = 2", STUDY.encode())


def test_attributes_above_a_subfolder_apply_and_a_refused_repository_is_an_error(project, tmp_path, monkeypatch):
    outer = Workspace(tmp_path / "outer")
    outer.write(".gitattributes", "*.txt text eol=crlf")
    inner = Workspace(outer.root / "perf")
    inner.write("studies/words.txt", "a\r\n")
    outer.commit()
    assert texts(inner, frozen(inner, "HEAD")[0]) == texts(inner, frozen(inner)[0]) == {"studies/words.txt": b"a\r\n"}
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with pytest.raises(Failure, match=r"dubious ownership.*safe\.directory"):
        frozen(inner)


def test_a_submodule_that_is_not_checked_out_comes_from_its_commit(project, tmp_path):
    library = Workspace(tmp_path / "library")
    library.write("core.py", "core")
    library.commit()
    project.commit()
    git(project.root, "-c", "protocol.file.allow=always", "submodule", "add", "--quiet", str(library.root), "lib")
    project.commit()
    whole = frozen(project)
    git(tmp_path, "clone", "--quiet", "project", "clone")
    clone = Workspace(tmp_path / "clone")
    assert frozen(clone) == whole
    shutil.rmtree(library.root)
    shutil.rmtree(opened(clone).cache / "mirrors")
    assert frozen(clone)[0].dirty


def test_files_that_declare_a_study_and_never_run_are_named(project):
    lost = ["Studies/a.py", "studies/attention/forward.py", "studies/b.PY", "studies/c.txt", "studies/data.py"]
    for name in (*lost, "studies/_base.py", "studies/_old/a.py", "studies/s.py.orig", "studies/README.md"):
        project.write(name, STUDY)
    project.write("studies/attention/shapes.py", "SHAPES = [1]")
    project.write(".gitignore", "data*")
    assert [line.split()[0] for line in choosing.never_run(opened(project), frozen(project)[0])] == lost


def exported(project, *named):
    folder = project.root / "baselines"
    shutil.rmtree(folder, ignore_errors=True)
    _, (one,) = exporting.export(opened(project), (), folder, True, named)
    with zipfile.ZipFile(path := exporting.archive_of(folder, one.source)) as archive:
        assert not any(
            b"PRIVATE" in archive.read(name) or b"netrc" in archive.read(name) for name in archive.namelist()
        )
    assert path.with_suffix(".txt").read_text().split() == list(one.held)
    return one


def imported(project, into):
    (one,) = importing.import_goldens(opened(into), opened(into).home, QUIET, (), project.root / "baselines", None)
    return one


def test_a_stray_file_stays_out_of_an_export_whose_commit_is_enough(project, tmp_path):
    project.commit()
    project.write(".netrc", "PRIVATE")
    run_here(project)
    assert exported(project).source.digest == frozen(project, "HEAD")[0].digest
    shutil.rmtree(project.root / "baselines/_sources")
    git(tmp_path, "clone", "--quiet", "project", "clone")
    assert imported(project, Workspace(tmp_path / "clone")).outcome == "reproduced"


def test_a_plain_folder_exports_what_is_named_and_an_import_says_what_to_name(project, tmp_path):
    project.write(".netrc", "PRIVATE")
    run_here(project)
    assert exported(project).withheld == ("kernel.py", "studies/s.py")
    other = Workspace(tmp_path / "other")
    other.write("studies/s.py", STUDY)
    assert "`watchd baseline export --include /kernel.py`" in imported(project, other).reason
    assert exported(project, "/kernel.py").held == ("kernel.py",)
    assert imported(project, other).outcome == "reproduced"


PLACED = """
import os
from watchd import Study
here = os.path.dirname(__file__)
study = Study(timed=False, env={"TABLES": here})
@study.setup
def inputs():
    return here, os.environ["TABLES"].encode()
@study.variant
def where(path, tables):
    return {"path": path, here: [tables.decode()] * 20, "value": 1}
"""


def test_a_builds_own_path_is_no_change_even_to_a_golden_that_hashed_it(project, monkeypatch):
    project.write("studies/s.py", PLACED)
    check_cells = evidence.check_cells

    def as_it_was(pool, built, *rest, **options):
        return check_cells(pool, built, *rest, **options, former=built.build.id)

    with monkeypatch.context() as patch:
        patch.setattr(evidence, "check_cells", as_it_was)
        (early,) = run_here(project).results
    project.write("README.md", "another build")
    (result,) = run_here(project).results
    assert result.capture.inputs != early.capture.inputs and result.capture.output != early.capture.output
    assert (result.status, result.outputs.verdict) == ("ok", "exact")
    project.edit("studies/s.py", '"path": path', '"path": path + "/other"')
    assert run_here(project).results[0].outputs.verdict == "changed"
    exported(project, "*.py")
    moves.retire(opened(project), Selection(("s",)), "ada", "")
    assert imported(project, project).outcome == "reproduced"


def test_an_untracked_file_that_a_glob_finds_is_no_stray(project):
    project.write("tuned.py", "import glob; glob.glob('configs/*.json')")
    project.commit()
    project.write("report.xml", "")
    assert not frozen(project)[0].dirty
    project.write("configs/h100.json", "{}")
    assert frozen(project)[0].dirty


def test_a_folder_and_a_list_of_paths_have_the_same_studies(tmp_path):
    names = ["a.py", "b.c.py", "_helper.py", ".#a.py", "a.py.orig", "A.PY", "inner/d.py", "folder.py/e.py"]
    for path in (tmp_path / "studies" / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert studies_in(tmp_path) == studies_among(["f.py", *(f"studies/{name}" for name in names)]) == ["a", "b.c"]
    assert studies_in(tmp_path / "absent") == []

"""What goes into a build, and when one is made."""

import os
import shutil

import pytest

from tests.support import Workspace, git, opened
from watchd.builds.building import ensure_built, identify
from watchd.builds.settling import fingerprint_data
from watchd.builds.sources import freeze
from watchd.errors import BadInput, Failure
from watchd.host.context import borrowed_context
from watchd.host.control import Control

STUDY = """
from watchd import Study
import kernel

study = Study(timed=False)
study.variant(lambda: kernel.VALUE, name="value")
"""


def quietly(project):
    return borrowed_context(opened(project), opened(project).home, Control(say=len, show=len), "a test")


def frozen(project, ref=None):
    with quietly(project) as context:
        return freeze(context, ref)


def build(project, ref=None):
    with quietly(project) as context:
        return ensure_built(context, identify(context.project, freeze(context, ref)[0]))


def texts(built):
    files = [path for path in built.tree.rglob("*") if path.is_file()]
    return {str(path.relative_to(built.tree)): path.read_text() for path in files}


def snapshot(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and ".watchd" not in path.parts]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture
def project(project):
    project.write("studies/s.py", STUDY)
    project.write("kernel.py", "VALUE = 1")
    return project


def repository(folder, **files):
    made = Workspace(folder)
    for name, text in files.items():
        made.write(f"{name}.py", text)
    made.commit()
    return made


def add_submodule(parent, url, path):
    git(parent.root, "-c", "protocol.file.allow=always", "submodule", "add", "--quiet", url, path)


def test_a_commit_a_dirty_tree_and_a_plain_folder_of_equal_files_are_one_build(project):
    plain = build(project).build
    commit = project.commit("first")
    clean = build(project).build
    assert (plain.source.commit, clean.source.commit, clean.source.dirty) == (None, commit, False)
    assert plain.id == clean.id == build(project, commit).build.id

    project.write("kernel.py", "VALUE = 2")
    project.write("untracked.py", "new")
    dirty = build(project)
    assert dirty.build.source.dirty and dirty.build.id != clean.id
    assert texts(dirty) == {"studies/s.py": STUDY, "kernel.py": "VALUE = 2", "untracked.py": "new"}
    assert texts(build(project, "HEAD")) == {"studies/s.py": STUDY, "kernel.py": "VALUE = 1"}


def test_a_deleted_file_and_a_repository_with_no_commit(project):
    git(project.root, "init", "--quiet")
    assert set(texts(build(project))) == {"studies/s.py", "kernel.py"}
    project.commit()
    (project.root / "kernel.py").unlink()
    built = build(project)
    assert set(texts(built)) == {"studies/s.py"} and built.build.source.dirty


@pytest.mark.parametrize("ref", [None, "HEAD"])
def test_modes_links_and_odd_names_survive(project, ref):
    project.write("tool.sh", "#!/bin/sh").chmod(0o755)
    project.write("a b/é\t'x\n*.py", "odd")
    (project.root / "relative").symlink_to("kernel.py")
    (project.root / "absolute").symlink_to(project.root / "kernel.py")
    project.commit()
    tree = build(project, ref).tree
    assert os.access(tree / "tool.sh", os.X_OK) and not os.access(tree / "kernel.py", os.X_OK)
    assert (tree / "a b/é\t'x\n*.py").read_text() == "odd"
    assert (tree / "relative").resolve() == (tree / "absolute").resolve() == tree / "kernel.py"


def test_a_project_in_a_subfolder_holds_only_that_folder(tmp_path):
    outer = repository(tmp_path / "outer", elsewhere="1")
    inner = Workspace(outer.root / "perf")
    inner.write("studies/s.py", "first")
    first = outer.commit()
    inner.write("studies/s.py", "second")
    outer.commit()
    outer.write("elsewhere.py", "2")
    assert texts(build(inner)) == {"studies/s.py": "second"}
    assert texts(build(inner, first)) == {"studies/s.py": "first"}
    assert not frozen(inner)[0].dirty


def test_a_link_into_the_repository_around_follows_the_commit(tmp_path):
    outer = repository(tmp_path / "outer", **{"src/lib/core": "first", "src/library": "unrelated"})
    outer.write(".gitignore", "*.so")
    outer.write("src/lib/stale.so", "built by hand")
    inner = Workspace(outer.root / "perf")
    inner.write("studies/s.py", "study")
    (inner.root / "lib").symlink_to("../src/lib")
    first = outer.commit()
    assert not frozen(inner)[0].dirty
    outer.write("src/lib/core.py", "edited")
    assert frozen(inner)[0].dirty
    assert texts(build(inner)) == {"studies/s.py": "study", "lib/core.py": "edited"}
    assert texts(build(inner, first)) == {"studies/s.py": "study", "lib/core.py": "first"}


def test_submodules_in_the_working_tree_and_by_commit(project, tmp_path):
    deep, library = repository(tmp_path / "deep", d="deep"), repository(tmp_path / "library", core="first")
    add_submodule(library, str(deep.root), "deep")
    library.commit()
    project.commit()
    add_submodule(project, str(library.root), "vendor/library")
    first = project.commit()
    project.write("vendor/library/core.py", "edited")

    edited = build(project)
    assert texts(edited)["vendor/library/core.py"] == "edited" and edited.build.source.dirty
    by_commit = texts(build(project, first))
    assert (by_commit["vendor/library/core.py"], by_commit["vendor/library/deep/d.py"]) == ("first", "deep")
    assert not any(".git" in name.split("/") for name in (*by_commit, *texts(edited)))


def test_a_source_repository_is_fetched_each_time_with_its_submodules(project, tmp_path):
    repository(tmp_path / "library", core="library")
    remote = repository(tmp_path / "remote", kernel="first")
    add_submodule(remote, "../library", "library")
    first = remote.commit()
    project.write("watchd.toml", f'[source]\nrepo = "file://{remote.root}"')
    files = texts(build(project))
    assert (files["kernel.py"], files["library/core.py"], files["studies/s.py"]) == ("first", "library", STUDY)

    remote.write("kernel.py", "second")
    second = remote.commit()
    source, watched = frozen(project)
    assert (source.commit, watched) == (second, True)
    assert not frozen(project, first)[1]

    git(remote.root, "reset", "--quiet", "--hard", first)
    remote.write("kernel.py", "forced")
    remote.commit()
    assert texts(build(project))["kernel.py"] == "forced"
    with pytest.raises(BadInput, match="unknown ref 'nowhere'"):
        frozen(project, "nowhere")
    shutil.rmtree(remote.root)
    with pytest.raises(Failure, match="could not be fetched"):
        frozen(project)


def test_source_ref_follows_its_branch_and_not_the_checkout(project):
    project.write("watchd.toml", '[source]\nref = "main"')
    project.commit()
    git(project.root, "checkout", "--quiet", "-b", "experiment")
    project.write("kernel.py", "VALUE = 2")
    project.commit()
    assert texts(build(project))["kernel.py"] == "VALUE = 1"


def test_an_unknown_ref_is_bad_input(project):
    with pytest.raises(BadInput, match="not in a git repository"):
        frozen(project, "main")
    project.commit()
    with pytest.raises(BadInput, match="unknown ref '--all'"):
        frozen(project, "--all")


@pytest.mark.parametrize("kind", ["folder", "working tree", "commit"])
def test_what_a_build_holds(project, kind):
    hook = "https://hooks.example.com/T0/s3cr3t"
    project.write(
        "watchd.toml",
        f"""
        [source]
        exclude = ["notebooks/", "./top.txt"]
        include = ["generated/*.h", ".env", "env/"]
        data = ["weights/"]
        [[webhook]]
        url = "{hook}"
        """,
    )
    project.write(".gitignore", "generated/\n*.log")
    left_out = "notebooks/a.py top.txt run.log generated/a.o .env sub/.env .env.local baselines/s.json __pycache__/a"
    for name in (*left_out.split(), "env/pyvenv.cfg", "env/lib/a.py", "conda/conda-meta/a", "conda/bin/python"):
        project.write(name, "no")
    for name in ("generated/a.h", "sub/top.txt", "sub/baselines/a.py", "weights/model.bin"):
        project.write(name, "yes")
    project.write("deploy.sh", f"curl {hook}")
    if kind != "folder":
        project.commit()
    built = build(project, "HEAD" if kind == "commit" else None)
    kept = {".gitignore", "kernel.py", "studies/s.py", "generated/a.h", "sub/top.txt", "sub/baselines/a.py"}
    assert set(texts(built)) == kept
    assert (built.tree / "weights").readlink() == project.root / "weights"


def test_the_size_limit_names_the_largest_file(project):
    project.write("watchd.toml", "[source]\nmax_mb = 1")
    project.write("model.bin", "x" * (2 << 20))
    with pytest.raises(BadInput, match=r"source\.max_mb.*largest is model\.bin"):
        frozen(project)
    project.write("watchd.toml", '[source]\nmax_mb = 1\ndata = ["model.bin"]')
    assert (build(project).tree / "model.bin").is_symlink()
    project.write("watchd.toml", '[source]\ndata = ["absent/"]')
    with pytest.raises(BadInput, match=r"source\.data names .*absent"):
        frozen(project)


@pytest.mark.parametrize("size", [1, (1 << 20) + 1, (9 << 20) + 1])
def test_a_data_fingerprint_sees_the_start_the_middle_and_the_end(tmp_path, size):
    path, marks = tmp_path / "model.bin", set()
    for place in {None, 0, size // 2, size - 1}:
        data = bytearray(size)
        if place is not None:
            data[place] = 1
        path.write_bytes(data)
        marks.add(fingerprint_data(path))
    assert len(marks) == len({None, 0, size // 2, size - 1})


def test_commands_run_once_and_again_when_what_they_use_changes(project, tmp_path, monkeypatch):
    count, compiler, packages = tmp_path / "count", tmp_path / "cc", tmp_path / "packages"
    project.write("watchd.toml", f'[build]\ncommands = ["echo >> {count}", "cp kernel.py made.py"]')
    compiler.write_text("#!/bin/sh\necho cc 1.0")
    compiler.chmod(0o755)
    (packages / "blas-1.0.dist-info").mkdir(parents=True)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.syspath_prepend(packages)

    def times_built():
        assert (build(project).tree / "made.py").exists()
        return len(count.read_text())

    assert [times_built(), times_built()] == [1, 1]
    project.commit()
    assert times_built() == 1
    (packages / "blas-1.0.dist-info").rename(packages / "blas-1.1.dist-info")
    assert times_built() == 2
    compiler.write_text("#!/bin/sh\necho cc 2.0")
    assert times_built() == 3
    monkeypatch.setenv("CFLAGS", "-O1")
    assert times_built() == 4
    (build(project).tree / "made.py").unlink()
    assert [times_built(), times_built()] == [5, 5]
    assert not (project.root / "made.py").exists()


def test_commands_import_the_builds_copy_and_see_no_secret(project, monkeypatch):
    project.write("src/generator.py", "import os; print(__file__, os.environ.get('HOOK'))")
    project.write("watchd.toml", '[build]\ncommands = ["python -m generator > made"]\n[[webhook]]\nurl_env = "HOOK"')
    monkeypatch.setenv("PYTHONPATH", str(project.root / "src"))
    monkeypatch.setenv("HOOK", "https://hooks.example.com/s3cr3t")
    tree = build(project).tree
    assert (tree / "made").read_text().split() == [str(tree / "src/generator.py"), "None"]


def test_a_command_that_hangs_is_ended(project):
    project.write("watchd.toml", '[build]\ncommands = ["sleep 600"]\ntimeout = 0.2')
    with pytest.raises(Failure, match=r"`sleep 600` ran past build\.timeout"):
        build(project)
    assert not list((opened(project).cache / "builds").iterdir())


def test_two_environments_never_share_a_compile_cache(project, tmp_path, monkeypatch):
    names = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "JAX_COMPILATION_CACHE_DIR")
    project.write("watchd.toml", f'[build]\ncommands = ["printenv {" ".join(names)} > caches"]')
    for name in names:
        monkeypatch.setenv(name, str(tmp_path / "everyone"))
    first = texts(build(project))["caches"].split()
    (tmp_path / "packages/triton-9.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "packages")
    second = texts(build(project))["caches"].split()
    assert len({*first, *second, str(tmp_path / "everyone")}) == 2 * len(names) + 1


def test_a_golden_outlives_its_commit_the_cache_and_a_move_and_the_checkout_is_untouched(project, tmp_path):
    project.write("watchd.toml", '[build]\ncommands = ["touch made"]')
    project.commit()
    project.write("staged.py", "")
    git(project.root, "add", "staged.py")
    before = snapshot(project.root)
    assert project.trigger(expect=0).cell("value")["became_golden"]
    build(project, "HEAD")
    after, exclude = snapshot(project.root), project.root / ".git/info/exclude"
    assert after.pop(exclude)[0] == before.pop(exclude)[0] + b"\n.watchd/\n"
    assert after.pop(project.root / ".git/watchd/HEAD")[0] == b"ref: refs/heads/main\n"
    assert after == before

    shutil.rmtree(project.root / ".git")
    shutil.rmtree(opened(project).cache)
    project.root = project.root.rename(tmp_path / "moved é here")
    project.write("kernel.py", "VALUE = 2")
    outputs = project.trigger(expect=1).cell("value")["outputs"]
    # Only a golden that ran again can lay the blame on the code.
    assert (outputs["verdict"], outputs["cause"]) == ("changed", "code")
    assert outputs["differences"][0]["first"] == [{"index": [], "expected": "1", "actual": "2"}]

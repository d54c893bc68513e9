"""watchd as it is installed outside its checkout."""

import re
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import REPO, Workspace

FRAMEWORKS = {"torch", "triton", "jax", "jaxlib", "mlx"}


def pip(*arguments):
    offline = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
    subprocess.run([sys.executable, "-m", "pip", *arguments, *offline], check=True)


def pulled_in(requirements, extras=("",)):
    """The installed distributions that these requirements lead to."""
    found = {}
    for requirement in map(Requirement, requirements):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            distribution = metadata.distribution(requirement.name)
            found[distribution.name.lower()] = distribution
            found |= pulled_in(distribution.requires or (), ("", *requirement.extras))
    return found


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    copy = Workspace(tmp_path_factory.mktemp("checkout"))
    for name in ("watchd", "templates", "studies", "kernels", "tests"):
        shutil.copytree(REPO / name, copy.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPO / name, copy.root)
    copy.commit()
    return copy.root


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", checkout, "--wheel-dir", folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def base(wheel):
    with zipfile.ZipFile(wheel) as archive:
        text = archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA"))).decode()
    return pulled_in(re.findall(r"^Requires-Dist: (.+)", text, re.MULTILINE))


def test_the_wheel_has_one_top_level_name_and_pulls_in_no_framework(wheel, base):
    with zipfile.ZipFile(wheel) as archive:
        assert {name.partition("/")[0] for name in archive.namelist() if ".dist-info/" not in name} == {"watchd"}
        assert "watchd/shipped/templates/examples/c_kernel/csrc/rmsnorm.c" in archive.namelist()
    assert "duckdb" in base and not FRAMEWORKS & base.keys()


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_init_and_trigger_work_with_only_the_stated_dependencies(origin, wheel, checkout, base, project, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    packages, python = next((tmp_path / "env").glob("lib/python*/site-packages")), tmp_path / "env/bin/python"
    for distribution in base.values():  # linked, so that the test needs no network
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(distribution.locate_file(name))
    source = wheel if origin == "wheel" else f"git+file://{checkout}"
    pip("install", "--ignore-installed", "--no-warn-script-location", "--prefix", tmp_path / "env", source)
    where = subprocess.check_output([python, "-P", "-c", "import watchd; print(watchd.__file__)"], text=True)
    assert Path(where.strip()).is_relative_to(packages) and (tmp_path / "env/bin/watchd").exists()

    project.watchd("init", python=python, expect=0)
    results = project.trigger("--budget", 1, python=python, expect=0).json["results"]
    assert results and all(result["became_golden"] for result in results)
    assert "starter" in (project.root / ".watchd/site/index.html").read_text()

    project.watchd("init", "--example", "swiglu", python=python, expect=0)
    (result,) = project.trigger("swiglu", python=python, expect=3).json["results"]
    assert result["status"] == "skipped" and 'watchd\'s "torch" extra' in result["reason"]
    for path in (project.root / "kernels").rglob("*.py"):
        assert path.read_bytes() == (checkout / path.relative_to(project.root)).read_bytes()
    assert (project.root / "kernels/swiglu/matmuls.py").exists()


def test_init_overwrites_nothing(project):
    project.write("watchd.toml", "# mine")
    project.watchd("init", expect=0)
    assert (project.root / "watchd.toml").read_text() == "# mine"
    project.write("kernels/swiglu/matmuls.py", "# mine")
    assert "kernels/swiglu/matmuls.py exists" in project.watchd("init", "--example", "swiglu", expect=2).err
    assert not (project.root / "studies/swiglu.py").exists()
    assert "did you mean 'swiglu'" in project.watchd("init", "--example", "swigloo", expect=2).err

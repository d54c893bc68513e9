import gc
import os
from pathlib import Path

import pytest

from tests.support import Receiver, Workspace
from tests.support.forks import STRETCH
from watchd.host.gpu import find_gpu
from watchd.measure import checks

# Each file runs whole in one process, so these start first, or one of them would end the run alone.
HEAVY_FILES = ("product/test_faults", "remote/test_ssh", "product/test_releases", "studies/", "kernels/")
LONG_FILES = (
    *HEAVY_FILES,
    "adopted/",
    "measure/",
    "bisection/",
    "judge/test_outputs",
    "goldens/",
    "worker/",
    "alerts/",
)
# A run calls each cell for up to a second, to find leaks and rare garbage. These files are about other things, so
# their cells get as few of those calls as a slow cell does.
SHORT_STRETCH = (
    *("bisection/", "builds/", "cli/", "config/", "daemon/", "explain/", "host/", "importers/", "remote/", "run/"),
    *("scheduling/", "site/", "store/", "upkeep/", "admin/test_import", "product/test_faults", "product/test_secrets"),
    *("measure/test_budget", "measure/test_causes", "measure/test_compilers", "measure/test_forking"),
    *("measure/test_import_order", "measure/test_timing"),
)
# A test that asks for no other fixture has no project, server or browser. `make test-quick` runs those.
PLAIN_FIXTURES = {
    "own_machine_lock",
    "own_user_folders",
    "short_stretch",
    "tmp_path",
    "tmp_path_factory",
    "monkeypatch",
    "request",
}

# For the commands that tests start: OpenBLAS's idle threads spin as NumPy loads, for an eighth of a short run's CPU.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# JAX in a test's own process would take most of a GPU from the other tests.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def file_of(node):
    return str(node.path.relative_to(Path(__file__).parent))


def pytest_collection_modifyitems(items):
    def place(item):
        name = file_of(item)
        return next((index for index, start in enumerate(LONG_FILES) if name.startswith(start)), len(LONG_FILES))

    items.sort(key=place)
    needs_gpu = pytest.mark.skipif(find_gpu(0) is None, reason="needs an NVIDIA GPU")
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(needs_gpu)
        heavy = place(item) < len(HEAVY_FILES) or item.get_closest_marker("skipif")
        if not heavy and PLAIN_FIXTURES.issuperset(set(item.fixturenames) - parameters_of(item)):
            item.add_marker("quick")


def pytest_runtest_setup():
    """With three frameworks imported, every full collection would walk a million objects that never die."""
    gc.collect()
    gc.freeze()


def parameters_of(item):
    return set(item.callspec.params) if hasattr(item, "callspec") else set()


@pytest.fixture(autouse=True)
def own_machine_lock(tmp_path, monkeypatch):
    """Tests queue neither behind each other nor behind real runs."""
    monkeypatch.setenv("WATCHD_LOCK", str(tmp_path / "machine.lock"))
    monkeypatch.delenv("WATCHD_MACHINE", raising=False)


@pytest.fixture(autouse=True, scope="session")
def own_user_folders(tmp_path_factory):
    """Tests leave nothing in the user's cache or state folder. Downloaded models stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        patch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(cache / "huggingface"))
        for kind in ("CACHE", "STATE"):
            patch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp(kind.lower())))
        yield


@pytest.fixture(autouse=True, scope="module")
def short_stretch(request):
    with pytest.MonkeyPatch.context() as patch:
        if file_of(request).startswith(SHORT_STRETCH):
            patch.setattr(checks, "STRETCH_SECONDS", 0.001)
            patch.setenv(STRETCH, str(checks.STRETCH_SECONDS))
        yield


@pytest.fixture
def project(tmp_path, request):
    workspace = Workspace(tmp_path / "project")
    if request.node.get_closest_marker("gpu"):
        workspace.write("watchd.toml", "[measure]\ngpu_wait = 0\n")
    yield workspace
    workspace.close()


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server

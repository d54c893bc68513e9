import os

import pytest

from tests.support import Workspace, opened
from tests.support.site import browser, nightly_history  # noqa: F401
from watchd.files import locked


@pytest.fixture(scope="session")
def nights(tmp_path_factory):
    """The address of a site that no test changes. The first of pytest's processes to need it makes it for all."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with locked(shared / "nights.lock"):
        workspace = Workspace(shared / "nights" / "kernels")
        if not (workspace.root / ".watchd/site").exists():
            nightly_history(workspace)
    return opened(workspace).site.as_uri() + "/"

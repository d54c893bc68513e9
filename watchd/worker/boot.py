"""The worker's entry point, run by path. It loads this watchd, whatever the build or the environment holds."""

import importlib.util
import os
import sys

if __name__ == "__main__":
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))  # noqa: PTH100, PTH120
    sys.path[:] = [entry for entry in sys.path if entry != f"{package}/worker"]
    spec = importlib.util.spec_from_file_location("watchd", f"{package}/__init__.py")
    assert spec and spec.loader
    sys.modules["watchd"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["watchd"])

    from watchd.worker.serve import serve

    requests, replies, link = map(int, sys.argv[1:])
    del sys.argv[1:]
    serve(requests, replies, link)

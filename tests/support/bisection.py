"""Commits to bisect, and a bisection in this process."""

from tests.support import opened
from watchd.bisection import bisecting, requests
from watchd.host.control import Control
from watchd.records.bisections import BisectRequest
from watchd.records.builds import Selection
from watchd.records.requests import Options

STUDY = "import work\nfrom watchd import Study\nstudy = Study(timed=False)\nstudy.variant(work.run)\n"


def commit(project, value, note="", folder=""):
    project.write(f"{folder}work.py", f"# {note}\ndef run():\n    return {value}\n")
    if not (project.root / folder / "studies").exists():
        project.write(f"{folder}studies/s.py", STUDY)
    return project.commit(note or "change")


def bisect_here(project, good=None, bad=None, study="s", variants=(), machine=None, say=lambda _: None):
    asked = BisectRequest(study, good, bad, machine=machine), Options(Selection((study,), variants=variants))
    order, options = requests.completed(opened(project), *asked, None)
    return bisecting.bisect(opened(project), Control(say, lambda _: None), options, order, restart=False)

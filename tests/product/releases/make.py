"""Makes the archive that a release leaves for later ones to open: a project, its backup and its export.

With that release's watchd installed: python tests/releases/make.py tests/releases/COMMIT.tar.xz
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

STUDY = """
import numpy as np
import kernel
from watchd import Study
study = Study(grid={"n": [3]}, timed=False)
@study.setup
def inputs(n):
    return np.arange(n, dtype=np.float32), {"scale": 2, "name": "é"}
@study.reference
def plain(x, options):
    return {"z": x * 2, "a": [x + 1, None, "text"], "m": (7, 0.5)}
@study.variant(atol=0.1)
def close(x, options):
    return plain(x, options) | {"z": x * 2 + kernel.ERROR}
@study.variant(check=False)
def undefined(x, options):
    return x * float("nan")
"""
TROUBLED = """
import kernel
from watchd import Study
study = Study(timed=False)
@study.reference
def exact():
    return 1.0
@study.variant
def off():
    return kernel.OFF
@study.variant
def crashes():
    return 1.0 / kernel.DIVISOR
"""
TIMED = "from watchd import Study\nstudy = Study()\n@study.variant\ndef total():\n    return sum(range(500))\n"
SETTINGS = '[[webhook]]\nname = "hook"\nkind = "json"\nurl_env = "RELEASE_HOOK"\nstudies = ["absent"]\n'
HISTORY = "name,time,value,unit\n" + "".join(f"gemm,2026-01-0{day},{day},ms\n" for day in range(1, 4))
KEPT = ("watchd.duckdb", "database-created", "machine", ".gitignore")


def make(root, target):
    who = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    variables = os.environ | who | {"WATCHD_MACHINE": "bench-1", "WATCHD_USER": "test"}

    def run(*argv):
        return subprocess.run(argv, cwd=root, env=variables, stdout=subprocess.PIPE, text=True).stdout

    def watchd(*arguments):
        return run(sys.executable, "-P", "-m", "watchd", *arguments)

    def commit(files):
        for name, text in files.items():
            (root / name).write_text(text)
        run("git", "add", "--all")
        run("git", "commit", "--quiet", "--message=change")

    (root / "studies").mkdir(parents=True)
    run("git", "init", "--quiet", "--template=", "--initial-branch=main")
    studies = {"studies/norm.py": STUDY, "studies/troubled.py": TROUBLED, "studies/timed.py": TIMED}
    commit(studies | {"kernel.py": "ERROR, OFF, DIVISOR = 0.0, 1.0, 1\n", "watchd.toml": SETTINGS, "old.csv": HISTORY})
    watchd("trigger", "--budget=1")
    commit({"kernel.py": "ERROR, OFF, DIVISOR = 0.01, 1.5, 0\n"})
    watchd("trigger", "norm", "troubled")
    watchd("bisect", "norm", "--fail-on=changed")
    watchd("baseline", "promote", "norm", "--reason=meant")
    watchd("alerts", "mute", "troubled/crashes", "--reason=known")
    watchd("import", "old.csv")
    watchd("baseline", "export", "--sources")
    watchd("backup", "../backup.duckdb")
    with tarfile.open(target, "w:xz") as archive:
        archive.add(root.parent, ".", filter=without_caches)


def without_caches(member):
    path = Path(member.name)
    return None if path.parent.name == ".watchd" and path.name not in KEPT else member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder, "project"), Path(sys.argv[1]).absolute())

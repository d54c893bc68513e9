"""python -m benchmarks.fleet FOLDER [MACHINES [NIGHTS]]: what many machines cost the one daemon and its database.

The machines' answers are generated, 500 cells each; all that the daemon does with them is real. The cost of holding
a connection is measured apart, over real SSH on loopback.
"""

import resource
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random
from unittest.mock import patch

import msgspec
import psutil

from benchmarks.generated_history import MACHINE, generated_result
from benchmarks.projects import write
from benchmarks.usage import parser_for
from tests.support import Workspace, constant_study, wait_for
from tests.support.sshd import Sshd
from watchd.config.project import open_project
from watchd.host.context import RunContext
from watchd.host.control import Control
from watchd.records.builds import Build, Cell, Environment
from watchd.records.evidence import Round, Side
from watchd.records.requests import Options
from watchd.records.results import StudyReport
from watchd.remote.protocol import Frame, Measure, Measured, Opened, decode_frame
from watchd.run import machine_runs, pipeline

STUDIES, CELLS, ROUNDS, TRIALS = 10, 50, 10, 32
CONNECTIONS, HELD_SECONDS = 8, 10
_SIDES = (Side(tuple(map(Random.random, [Random(seed)] * TRIALS))) for seed in range(10_000))
_POOL = [Round(candidate, next(_SIDES), 100) for candidate in _SIDES]


def answers(context: RunContext, task: Measure) -> Iterator[Frame]:
    workload, draw = task.workload, Random()
    goldens = {golden.cell.id: golden.id for golden in workload.goldens}
    packages = {f"package-{i}": "1.0" for i in range(150)}
    build = Build(workload.candidate.digest[:16], workload.candidate, Environment("3.11", packages))
    yield Opened(replace(MACHINE, name=context.machine.name), build)
    for study in workload.studies:
        cells = [Cell(study, {"rows": rows}, "fused") for rows in range(CELLS)]
        results = tuple(
            replace(generated_result(cell, workload.candidate), golden=goldens.get(cell.id)) for cell in cells
        )
        rounds = {cell.id: tuple(draw.sample(_POOL, ROUNDS)) for cell in cells}
        yield decode_frame(msgspec.json.encode(Measured(StudyReport(study, results, rounds=rounds))))


def nights(root: Path, machines: int, count: int) -> None:
    entries = "".join(f'[[machine]]\nname = "m{number:03}"\nkind = "ssh"\n' for number in range(machines))
    write(root, {"watchd.toml": entries} | {f"studies/s{number}.py": "" for number in range(STUDIES)})
    project, said = open_project(root), []
    for night in range(1, count + 1):
        start = time.monotonic()
        control = Control(lambda text: said.append((time.monotonic(), text)), lambda _: None)
        with patch.object(machine_runs, "answers_to", answers):
            reports = pipeline.trigger(project, Options(), control)
        assert all(report.run.state == "finished" for report in reports), reports[0].run.reason
        stored, end = max(at for at, text in said if text.endswith(f"{CELLS} same")), time.monotonic()
        site = sum(path.stat().st_size for path in project.site.rglob("*") if path.is_file())
        print(
            f"night {night}: {sum(len(report.results) for report in reports):,} cells stored in {stored - start:.0f} s,"
            f" then {end - stored:.0f} s for findings and the site;"
            f" peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB;"
            f" database {project.database.stat().st_size / 1e6:.0f} MB, site {site / 1e6:.0f} MB",
            flush=True,
        )


def connections(root: Path) -> None:
    workspace, marks = Workspace(root / "project"), root / "marks"
    marks.mkdir()
    held = f"import os, time\nopen(f'{marks}/{{os.getpid()}}', 'w')\ntime.sleep(300)"
    workspace.write("studies/held.py", constant_study(1, before=held))
    with Sshd(root / "hosts") as hosts:
        entry = f'kind = "ssh"\nhost = "one"\nssh_config = "{hosts.config}"\npython = "{sys.executable}"\n'
        entries = (f'[[machine]]\nname = "m{i}"\nlock = "{root}/{i}.lock"\n{entry}' for i in range(CONNECTIONS))
        workspace.write("watchd.toml", "".join(entries))
        run = psutil.Process(workspace.start("trigger").pid)
        wait_for(lambda: len(list(marks.iterdir())) == CONNECTIONS)
        family = [run, *run.children(recursive=True)]
        before = sum(sum(process.cpu_times()[:2]) for process in family)
        time.sleep(HELD_SECONDS)
        share = (sum(sum(process.cpu_times()[:2]) for process in family) - before) / HELD_SECONDS
        memory = sum(process.memory_full_info().pss for process in family[1:])
        print(
            f"a connection: {(len(family) - 2) / CONNECTIONS:g} processes, {memory / CONNECTIONS / 1e6:.1f} MB,"
            f" {run.num_fds() / CONNECTIONS:.1f} open files, {share / CONNECTIONS:.2%} of a core"
        )
        workspace.close()


if __name__ == "__main__":
    parser = parser_for(__doc__, "folder")
    parser.add_argument("machines", type=int, nargs="?", default=100)
    parser.add_argument("nights", type=int, nargs="?", default=3)
    asked = parser.parse_args()
    connections(asked.folder / "ssh")
    nights(asked.folder / "fleet", asked.machines, asked.nights)

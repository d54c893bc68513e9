"""python -m benchmarks.detection.pools FILE SECONDS [WORKLOAD...]: records real rounds of unchanged code.

`python -m benchmarks.simulation FILE` replays them under the deciding rule, which is how to tune it without
running anything again.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks.detection.workloads import STUDY, WORKLOADS, neighbour, source
from benchmarks.projects import write
from watchd.config.project import open_project
from watchd.host.control import Control
from watchd.records.requests import Options
from watchd.run.comparing import calibrate

if __name__ == "__main__":
    pools = {}
    for name in sys.argv[3:] or WORKLOADS:
        for busy in (False, True):
            with tempfile.TemporaryDirectory() as folder, neighbour(busy):
                write(Path(folder), {"studies/one.py": STUDY, "work.py": source(name, 0, random.Random())})
                control = Control(lambda _: None, lambda _: None)
                (report,) = calibrate(
                    open_project(Path(folder)), None, control, Options(budget=float(sys.argv[2]))
                ).studies
            (rounds,) = report.rounds.values()
            pools[f"{name}, {'busy' if busy else 'idle'}"] = {
                "seconds": report.seconds,
                "rounds": msgspec.to_builtins(rounds),
            }
    Path(sys.argv[1]).write_text(json.dumps(pools))

"""python -m benchmarks.detection.pools FILE SECONDS [WORKLOAD...]: records real rounds of unchanged code.

`python -m benchmarks.simulation FILE` replays them under the deciding rule, which is how to tune it without
running anything again.
"""

import json
import random
import tempfile
from pathlib import Path

import msgspec

from benchmarks.detection.workloads import STUDY, WORKLOADS, neighbour, source
from benchmarks.projects import write
from benchmarks.usage import parser_for
from watchd.config.project import open_project
from watchd.host.control import Control
from watchd.records.requests import Options
from watchd.run.comparing import calibrate

if __name__ == "__main__":
    parser = parser_for(__doc__, "file")
    parser.add_argument("seconds", type=float)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    asked, pools = parser.parse_args(), {}
    for name in asked.workloads:
        for busy in (False, True):
            with tempfile.TemporaryDirectory() as folder, neighbour(busy):
                write(Path(folder), {"studies/one.py": STUDY, "work.py": source(name, 0, random.Random())})
                control = Control(lambda _: None, lambda _: None)
                (report,) = calibrate(open_project(Path(folder)), None, control, Options(budget=asked.seconds)).studies
            (rounds,) = report.rounds.values()
            pools[f"{name}, {'busy' if busy else 'idle'}"] = {
                "seconds": report.seconds,
                "rounds": msgspec.to_builtins(rounds),
            }
    asked.file.write_text(json.dumps(pools))

"""A wrapped command on one placement. Each call is a process, and gives a time, outputs and metrics all at once."""

import math
import os
import re
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any, cast

from watchd.study_commands import Command, Field, File
from watchd.text.redaction import clipped, redacted
from watchd.worker.commands.command_lines import filled, timing_of_command
from watchd.worker.commands.launching import launch
from watchd.worker.commands.results import CommandResult
from watchd.worker.faults import Refusal, build_root
from watchd.worker.timing.clocks import evict
from watchd.worker.timing.work import Clock, Trial, Work


class Script:
    def __init__(self, command: Command, case: Mapping[str, Any], timed: bool) -> None:
        self.command, self.timed = filled(command, case), timed
        self.argv, self.cwd = cast(list[str], self.command.argv), Path(build_root(), self.command.cwd)
        self.timing = timing_of_command(self.command, self.argv)
        self.last: Trial | None = None
        self.seen: dict[str, list[float]] = {}  # each run's metrics and peak memory
        self.most_memory = 0  # of the runs whose peak is not known

    def __call__(self) -> Any:
        """An untimed run, for its outputs."""
        return self.run(echo=True).output

    def clock(self, work: Work) -> Clock:
        def trial(_: int) -> Trial:
            time.sleep(work.pace)
            if work.cold:
                evict()
            return self.run(echo=False)

        return trial

    def figures(self) -> dict[str, float]:
        return {name: math.nan if any(map(math.isnan, runs)) else median(runs) for name, runs in self.seen.items()}

    def run(self, echo: bool) -> Trial:
        try:
            self.last = self._run(echo)
        except Refusal as refusal:
            line = shlex.join(redacted(part).replace(build_root(), "") for part in self.argv)
            raise Refusal(f"`{line if len(line) <= 120 else clipped(line, 119) + '…'}` {refusal}") from None
        return self.last

    def _run(self, echo: bool) -> Trial:
        command = self.command
        if not self.cwd.is_dir():
            raise Refusal(f"could not start: the build has no folder {command.cwd}")
        self._clear_files()
        ran = launch(self.argv, self.cwd, {**os.environ, "PWD": str(self.cwd), **command.env}, echo)
        result = CommandResult(ran, self.cwd)
        samples = result.seconds(command.time) if command.time and self.timed else []
        if command.time and samples and not median(samples):
            raise Refusal(f"gave 0 as the time {command.time.path!r}; it must time more work, or print more digits")
        stages = {name: median(result.seconds(field)) for name, field in command.stages.items() if self.timed}
        for name, field in command.metrics.items():
            self.seen.setdefault(name, []).append(result.metric(field))
        if ran.peak and self.timed:
            self.seen.setdefault("peak_memory", []).append(ran.peak)
        elif not ran.peak:
            self.most_memory = max(self.most_memory, ran.most)
        return Trial(median(samples or [ran.seconds]), samples, stages, result.output(command.outputs))

    def _clear_files(self) -> None:
        """What an earlier run left, or what was committed, must never pass for this run's."""
        command = self.command
        outputs = command.outputs.values() if isinstance(command.outputs, Mapping) else [command.outputs]
        for pick in (command.time, *command.stages.values(), *command.metrics.values(), *outputs):
            name = pick.file if isinstance(pick, Field) else pick.path if isinstance(pick, File) else None
            if name is None or name == "-":
                continue
            path = self.cwd / name
            if not path.resolve().is_relative_to(Path(build_root()).resolve()):
                raise Refusal(
                    f"is to write {name}, which lies outside the build; watchd deletes the file before each run, "
                    "so give it a path inside the project, and not in [source] data"
                )
            if path.is_dir():
                raise Refusal(f"is to write {name}, which is a folder; name the files in it")
            path.unlink(missing_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)

    def refuse_checkout(self, checkout: str) -> None:
        """A path into the user's own folder is the same file on both sides, so no change to it could be seen."""
        build = Path(build_root()).resolve()
        own = [value for name, value in self.command.env.items() if value != os.environ.get(name)]
        pieces = (part for word in (*self.argv, *own) for part in re.split("[=:]", word))  # as in --config=PATH
        for part in (*self.argv, self.command.cwd, *pieces):
            if f"{part}{os.sep}".startswith(checkout):
                copy = build / (inner := part[len(checkout) :] or ".")
                if copy.exists() and copy.resolve().is_relative_to(build):
                    raise Refusal(
                        f"its command names {part}, outside the build, so both sides would run the same code; "
                        f"write {inner}"
                    )

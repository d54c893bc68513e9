"""A machine that is a Slurm allocation. The daemon's host and the nodes share a folder, and talk through its files."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from watchd.config.settings import MachineSettings
from watchd.errors import Failure
from watchd.files import remove
from watchd.host.context import RunContext
from watchd.host.processes import POLL, Log, run_logged
from watchd.remote.keepalive import BEAT, beating
from watchd.remote.links import BOOTSTRAP, LOADER, Lost, converse

COMMAND_SECONDS = 60
HURRIED_WAIT = 60  # seconds for a node, for `doctor`
LONGEST_POLL = 30  # seconds between questions to the controller, which a whole cluster shares
LATE_SECONDS = 90  # a network file system may show a finished job's last words this much later
_WAITING = ("PENDING", "CONFIGURING")
_ALIVE = (*_WAITING, "RUNNING", "SUSPENDED", "COMPLETING")
_PASSING = ("Unable to contact", "Socket timed out", "temporarily", "try again", "Connection refused")
# A site may set these for everyone. They count where the machine's entry leaves the choice open.
_SITE_DEFAULTS = ("account", "partition", "qos", "constraint", "reservation", "wckey")


class Slurm:
    def __init__(self, context: RunContext, entry: MachineSettings, *, hurried: bool = False) -> None:
        self.context, self.entry, project = context, entry, context.project
        self.python = str(Path(entry.python or sys.executable).expanduser())
        self.folder = str(project.root / Path(entry.folder).expanduser() if entry.folder else project.cache / "slurm")
        self.patience = entry.timeout or 300
        self.wait = min(entry.wait, HURRIED_WAIT) if hurried else entry.wait
        # Slurm's variables beat a script's directives, and can hide a job from squeue and scancel.
        kept = [f"SBATCH_{key.upper()}" for key in _SITE_DEFAULTS if not getattr(entry, key, None)]
        self.variables = {
            name: value
            for name, value in project.secrets.scrub(os.environ).items()
            if name in kept or not name.startswith(("SBATCH_", "SQUEUE_", "SCANCEL_"))
        }

    def bootstrap(self, request: dict[str, Any], upload: IO[bytes] | None = None) -> Generator[bytes, None, None]:
        if stray := next((name for name in ("sbatch", "squeue", "scancel", "srun") if not shutil.which(name)), None):
            raise Failure(f"`{stray}` is not on PATH; watchd must run on a host that can submit Slurm jobs")
        if not shutil.which(self.python):
            raise Failure(f"its python, {self.python}, can't be run here; this host and the nodes must both see it")
        status, said = yield from converse(self.context, [self.python, "-c", LOADER], request, upload, self.patience)
        if status:
            raise Failure(f"its folder could not be set up: {said[-1]}")

    def run(self, request: dict[str, Any]) -> Generator[bytes, None, None]:
        """Starts a task, and yields what comes back. Closing the generator stops the task."""
        task_file = Path(request["folder"], request["task"])
        scratch, output, alive = map(task_file.with_suffix, ("", ".out", ".alive"))
        name = f"watchd-{self.entry.name}-{task_file.stem}"
        try:
            scratch.mkdir()
            (scratch / "bootstrap.py").write_bytes(BOOTSTRAP)
            (scratch / "request.json").write_text(json.dumps(request | {"through_files": True}))
            output.touch()
            alive.touch()
            with self._cancelled_after(name), beating(lambda: alive.write_text(repr(time.monotonic()))):
                yield from self._follow(self._submit(name, scratch), scratch, output)
        finally:
            for path in (alive, task_file, output, scratch):
                with suppress(OSError):  # a node may still hold a file there open
                    remove(path)

    @contextmanager
    def _cancelled_after(self, name: str) -> Iterator[None]:
        """Cancels the job from a process that outlives this one, so that kill -9 leaves no job behind either."""
        argv = ["/bin/sh", "-c", 'read _; exec scancel --name="$0"', name]
        nowhere = subprocess.DEVNULL
        keeper = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, env=self.variables, start_new_session=True
        )
        try:
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):
                keeper.communicate(timeout=5)

    def _submit(self, name: str, scratch: Path) -> str:
        entry = self.entry
        parameters = {
            "job_name": name,
            "time": entry.minutes,
            "partition": entry.partition,
            "gpus_per_node": entry.gpus or None,
            "exclusive": entry.exclusive or None,
            "cpus_per_task": entry.cpus,
            "mem": entry.memory_mb and f"{entry.memory_mb}M",
            "account": entry.account,
            "constraint": entry.constraint,
            "qos": entry.qos,
            "wckey": None,
            "use_srun": False,
            # A pre-empted job is tried again from here, where the tries are counted.
            "additional_parameters": {"no-requeue": True, "chdir": str(scratch), "output": "said", "error": "said"},
        }
        command = "exec " + shlex.join([self.python, "bootstrap.py", "request.json"])
        program = [sys.executable, "-P", str(Path(__file__).with_name("sbatch.py"))]
        status, said = self._command([*program, str(scratch), command, json.dumps(parameters)], scratch)
        if status is None or (status and any(sign in said for sign in _PASSING)):
            raise Lost(f"Slurm did not take the job: {said or 'no answer'}")
        if status:
            raise Failure(f"Slurm refused the job: {said}")
        return said

    def _command(self, argv: Sequence[str], scratch: Path) -> tuple[int | None, str]:
        """Its status, and the last line that it printed."""
        context = self.context
        with Log(scratch / "commands.log", context.project.secrets) as log:
            status = run_logged(context.guardian, argv, scratch, self.variables, log, COMMAND_SECONDS, context.tick)
        return status, "".join(log.last_lines()[-1:])

    def _state(self, job: str, scratch: Path) -> tuple[str, str] | None:
        """The job's state, and Slurm's reason for it. None while the controller does not answer."""
        argv = ["squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T %r"]
        status, said = self._command(argv, scratch)
        if "Invalid job id" in said or (status == 0 and not said):
            return "FORGOTTEN", ""
        state, _, reason = said.partition(" ")
        return (state, reason) if status == 0 else None

    def _follow(self, job: str, scratch: Path, output: Path) -> Iterator[bytes]:
        context, state, reason, offset = self.context, "PENDING", "", 0
        context.say(f"Slurm job {job} is submitted")
        submitted = heard = asked = time.monotonic()
        while True:
            context.tick()
            now = time.monotonic()
            with output.open("rb") as file:  # anew each time, or NFS would serve it from its cache
                file.seek(offset)
                data = file.read(1 << 22)
            if data:
                offset += len(data)
                yield data
                state, heard = "RUNNING" if state in _WAITING else state, time.monotonic()
                continue
            if state not in _ALIVE and (state != "COMPLETED" or now > asked + LATE_SECONDS):
                raise self._ending(job, state, scratch / "said", begun=bool(offset))
            silent = now - (submitted if state in _WAITING else heard)
            if state in _ALIVE and silent > 2 * BEAT and now > asked + min(max(BEAT, silent / 4), LONGEST_POLL):
                before, asked = state, now
                state, reason = self._state(job, scratch) or (state, "the controller does not answer")
                heard = now if before in _WAITING else heard
                continue
            if state in _WAITING:
                why = f" ({reason})" if reason not in ("", "None") else ""
                context.show(f"Slurm job {job} waits for a node{why}")
                if silent > self.wait:
                    limit = "`wait` is the limit" if self.wait == self.entry.wait else "a run waits longer"
                    raise Failure(f"Slurm gave it no node in {self.wait:g} s ({reason}); {limit}")
            elif silent > self.patience:
                raise Lost(f"its Slurm job gave no sign of life for {self.patience:g} s")
            time.sleep(2 * POLL)

    def _ending(self, job: str, state: str, said: Path, *, begun: bool) -> Failure:
        self.context.say(f"Slurm job {job} ended as {state}")
        if state == "FAILED" and not begun:
            if not said.exists():
                return Failure(f"its Slurm job did not start; do the nodes see {self.folder}? `folder` names another")
            last = "".join(said.read_text(errors="replace").strip().splitlines()[-1:])
            shown = self.context.project.secrets.redact(last)[:300]
            return Failure(f"watchd could not be started on the node: {shown}")
        advice = {"TIMEOUT": "; `minutes` is its limit", "OUT_OF_MEMORY": "; `memory_mb` is its limit"}
        return Lost(f"its Slurm job ended as {state}{advice.get(state, '')}")

"""A real Slurm cluster of one node on loopback, with no accounting and no cgroups."""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support import wait_for
from tests.support.servers import Server, free_ports, kill, listens, processes_with, program, unavailable


def _own_address():
    """Slurm listens either on every address or on that of the host's name, so that one has to be loopback."""
    with contextlib.suppress(OSError):
        if (address := socket.gethostbyname(socket.gethostname())).startswith("127."):
            return address
    return unavailable("Slurm needs a host name that resolves to loopback")


class Slurm:
    """Node `node` has 2 CPUs, a fake GPU and the feature `fast`. Jobs go to partition `bench`; clients need `env`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def __enter__(self):
        for name in ("munged", "slurmctld", "slurmd", "sbatch"):
            program(name)
        self.address = _own_address()
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            # The path of a Unix socket holds about 100 bytes, too few for a test's own folder.
            sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
            sockets.chmod(0o755)  # munged insists
            controller_port, node_port = free_ports(2)
            self._configure(sockets, controller_port, node_port)

            def serve(ready, *command):
                server = Server(self.folder, *command, env=self.env)
                stack.callback(server.end)
                server.await_ready(ready)

            files = [f"--{name}-file={sockets / name}" for name in ("key", "pid", "seed")]
            serve((sockets / "munge").exists, "munged", "--foreground", f"--socket={sockets}/munge", *files)
            serve(lambda: listens(self.address, controller_port), "slurmctld", "-D")
            serve(lambda: self.run("sinfo", "-h", "-p", "bench", "-o", "%t") == "idle", "slurmd", "-D", "-N", "node")
            stack.callback(self.clear)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def run(self, *command):
        done = subprocess.run(command, env=os.environ | self.env, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def jobs(self):
        """The state of every job by its id, finished ones too."""
        return dict(line.split() for line in self.run("squeue", "-h", "-t", "all", "-o", "%i %T").splitlines())

    def processes(self):
        """What jobs have left running."""
        return processes_with(lambda env: "SLURM_JOB_ID" in env and self.env.items() <= env.items())

    def preempt(self):
        """A short job of higher priority takes the whole node. Returns when it has given the node back."""
        job = self.run("sbatch", "--parsable", "-p", "urgent", "--exclusive", "-o", os.devnull, "--wrap", "true")
        wait_for(lambda: self.jobs()[job] == "COMPLETED")

    def clear(self):
        """Ends every job, so that tests can share one cluster."""
        self.run("scancel", "--user", getpass.getuser())
        wait_for(lambda: not self.run("squeue", "-h"))
        while left := self.processes():
            kill(left)

    def _configure(self, sockets, controller_port, node_port):
        (sockets / "key").touch(mode=0o600)
        (sockets / "key").write_bytes(os.urandom(128))
        for folder in (self.folder / "state", sockets / "spool"):
            folder.mkdir()
        (self.folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        (self.folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost={socket.gethostname().split(".")[0]}({self.address})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={getpass.getuser()}
SlurmdUser={getpass.getuser()}
AuthInfo=socket={sockets}/munge
StateSaveLocation={self.folder}/state
SlurmdSpoolDir={sockets}/spool
SlurmctldPidFile={sockets}/slurmctld.pid
SlurmdPidFile={sockets}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=3
MinJobAge=3600
ReturnToService=2
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeAddr={self.address} CPUs=2 RealMemory=4096 Gres=gpu:1 Features=fast
PartitionName=bench Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2 PreemptMode=OFF
""")

"""Workloads whose planted slowdown is only more of the same steps, and a neighbour to run beside them."""

import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.projects import write


@dataclass(frozen=True)
class Workload:
    steps: int
    code: str


WORKLOADS = {
    "interpreter": Workload(
        10_000,
        """
def inputs():
    return ()

def run():
    state = 1
    for step in range(STEPS):
        state = (state * 31 + step) & 0xFFFF
    return state >= 0
""",
    ),
    "blas": Workload(
        40,
        """
import numpy as np

def inputs():
    return np.random.rand(96, 96).astype("float32"), np.random.rand(96, 96).astype("float32")

def run(a, b):
    for _ in range(STEPS):
        product = a @ b
    return product
""",
    ),
    "memory": Workload(
        100,
        """
import numpy as np

def inputs():
    return (np.ones((110, 1 << 17), np.int64),)  # rows of 1 MiB

def run(rows):
    return rows[:STEPS].max()
""",
    ),
    "pytorch": Workload(
        100,
        """
import torch

def inputs():
    return torch.randn(8, 128), torch.randn(128, 128)

def run(x, weight):
    for _ in range(STEPS):
        out = torch.relu(x @ weight)
    return out
""",
    ),
    "jax": Workload(
        40,
        """
import jax
import numpy as np

layer = jax.jit(lambda x, weight: jax.nn.relu(x @ weight))

def inputs():
    return jax.device_put((np.random.randn(8, 128).astype("float32"), np.random.randn(128, 128).astype("float32")))

def run(x, weight):
    for _ in range(STEPS):
        out = layer(x, weight).block_until_ready()
    return out
""",
    ),
    "mlx": Workload(
        40,
        """
import mlx.core as mx

def inputs():
    return mx.random.normal((8, 32)), mx.random.normal((32, 32))

def run(x, weight):
    for _ in range(STEPS):
        mx.eval(out := mx.maximum(x @ weight, 0))
    return out
""",
    ),
}
STUDY = """
import work
from watchd import Study

study = Study()
study.setup(work.inputs)
study.variant(work.run)
"""
# Bursts of arithmetic and of memory traffic, with pauses between, as a build or another test job gives.
NEIGHBOUR = """
import random, time
block = bytearray(64 << 20)
while True:
    end, copies = time.monotonic() + random.uniform(0.02, 0.4), random.random() < 0.5
    while time.monotonic() < end:
        bytes(block) if copies else sum(range(100_000))
    time.sleep(random.uniform(0, 0.1))
"""


def source(name: str, planted: float, draw: random.Random) -> str:
    """Each call gives other text, so unchanged code is a harmless edit that is built separately."""
    workload = WORKLOADS[name]
    unused = f"def unused_{draw.getrandbits(32)}():\n    return {list(range(draw.randrange(40)))}\n"
    return f"{unused}\nSTEPS = {round(workload.steps * (1 + planted))}\n{workload.code}"


def commit(root: Path, files: dict[str, str]) -> str:
    write(root, files)
    who = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for arguments in (
        ["-c", "init.defaultBranch=main", "init", "-q"],
        ["add", *files],
        [*who, "commit", "-q", "-m", "edit"],
    ):
        subprocess.run(["git", *arguments], cwd=root, check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, text=True).strip()


@contextmanager
def neighbour(busy: bool) -> Iterator[None]:
    process = subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) if busy else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()

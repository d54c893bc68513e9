"""Compiles Triton kernels for sm_90 with no GPU, just as a launch on one would specialise them.

python -m tests.support.hopper MODULE FUNCTION    calls it, and prints a line of JSON for each kernel that it launches

The function should make its tensors on the "meta" device, where real sizes cost nothing.
"""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.support.register_races import races_in

SHARED_MEMORY = 227 * 1024


def compiled(function, cache):
    """What `function` launches. It runs in a process of its own, since this one may have the interpreter."""
    done = subprocess.run(
        [sys.executable, "-m", __name__, function.__module__, function.__name__],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_CACHE_DIR": str(cache), "TRITON_DISABLE_LINE_INFO": "1"},  # it compiles faster
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    kernels = [SimpleNamespace(**json.loads(line)) for line in done.stdout.splitlines()]
    assert kernels
    assert all(kernel.shared <= SHARED_MEMORY for kernel in kernels), kernels
    assert not any(kernel.races for kernel in kernels), kernels
    return kernels


def compile_instead_of_launching():
    """Returns the list that each launch adds its compiled kernel to. Call it before importing kernels."""
    os.environ["TRITON_INTERPRET"] = "0"
    import triton
    from triton.backends.compiler import GPUTarget

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
        )
    )
    kernels, run = [], triton.JITFunction.run
    triton.JITFunction.run = lambda *given, **options: kernels.append(run(*given, **options | {"warmup": True}))
    return kernels


def resources(kernel):
    import triton

    tools = triton.knobs.nvidia
    matrix = next((name for name in ("wgmma", "mma") if re.search(rf"\b{name}\.(mma|sync)", kernel.asm["ptx"])), None)
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([tools.cuobjdump.path, "-res-usage", file.name], text=True)
        found = {"PATH": str(Path(tools.nvdisasm.path).parent)}
        argv = [tools.cuobjdump.path, "-sass", file.name]
        sass = subprocess.check_output(argv, text=True, env=found) if matrix == "wgmma" else ""
        assert ("HGMMA" in sass) == (matrix == "wgmma")
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    sizes = {"shared": kernel.metadata.shared, "registers": registers, "spilled": stack}
    return {"name": kernel.name, **sizes, "matrix": matrix, "races": races_in(sass)}


if __name__ == "__main__":
    launched = compile_instead_of_launching()
    getattr(importlib.import_module(sys.argv[1]), sys.argv[2])()
    for kernel in {kernel.hash: kernel for kernel in launched}.values():
        print(json.dumps(resources(kernel)))

"""Which ptxas and libdevice make a kernel. Triton compiles for sm_80 here, and needs no GPU for that."""

import json
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import needs

STUDY = """
import json, os, pathlib, types
from concurrent.futures import ThreadPoolExecutor
import torch, torch.utils.cpp_extension, triton
import triton.language as tl
from torch._inductor import async_compile, config
from torch._inductor.runtime import compile_tasks, hints, triton_helpers, triton_heuristics
from triton.backends.compiler import GPUTarget
from watchd import Study

study = Study(timed=False, env={"TRITON_INTERPRET": "0", "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0"})
study.setup(lambda: ())
TARGET, TOOLS = GPUTarget("cuda", 80, 32), pathlib.Path(os.environ["TOOLS"])
triton.runtime.driver.set_active(
    types.SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: TARGET
    )
)
# Where PyTorch's CUDA build has its tools, which its CPU build lacks.
compile_tasks.__file__ = str(TOOLS / "torch/_inductor/runtime/compile_tasks.py")
torch.utils.cpp_extension.CUDA_HOME = str(TOOLS)
config.compile_threads, config.emulate_precision_casts = 1, True
triton_helpers.set_driver_to_gpu = lambda: None

# Compiles as Inductor's generated kernels do, which a CPU cannot load.
GENERATED = '''
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def fused(x):
    tl.store(x, 1.0)

class generated:
    autotune_cache_info = None

    def set_compile_info(*_):
        pass

    def precompile(**_):
        source = triton.compiler.ASTSource(fused, {"x": "*fp32"})
        generated.compiled = triton.compile(source, target=GPUTarget("cuda", 80, 32))
'''

@triton.jit
def fill(x, VALUE: tl.constexpr):
    tl.store(x, VALUE)

def own(value):
    return triton.jit(fill.fn).warmup(torch.float32, value, grid=(1,))

@triton.jit
def tiled(x, XBLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, XBLOCK), 1.0)

def tiling(block):
    "As Inductor compiles one while it tunes, in a thread or at a first launch."
    device = hints.DeviceProperties("cuda", 0, 108, 80, warp_size=32)
    meta = {"signature": {"x": "*fp32", "XBLOCK": "constexpr"}, "device": device, "constants": {}, "configs": [{}]}
    configs = [triton.Config({"XBLOCK": block})]
    tuner = triton_heuristics.CachingAutotuner(tiled, meta, configs, None, [], False, hints.HeuristicType.POINTWISE)
    tuner.precompile(warm_cache_only=True)
    return tuner.compile_results[0].kernel

@study.variant
def mixed():
    if (TOOLS / "kernels.json").exists():
        return 1
    before, backend = own(1.0), torch.utils._triton.triton_hash_with_backend.__wrapped__()
    torch.version.cuda = "13.0"
    inductor = async_compile.AsyncCompile().triton("generated", GENERATED).compiled
    torch.version.cuda = None
    with ThreadPoolExecutor(2) as threads:
        tilings = list(threads.map(tiling, (32, 64)))
        with triton.AsyncCompileMode(threads):
            ahead = own(3.0)
    direct = triton.compile(triton.compiler.ASTSource(fill, {"x": "*fp32", "VALUE": "constexpr"}, {"VALUE": 4.0}))
    torch.utils._triton.triton_backend.cache_clear()
    same = backend == torch.utils._triton.triton_hash_with_backend.__wrapped__()
    kernels = before, own(1.0), own(2.0), ahead.result(), direct, inductor, *tilings
    made = [(kernel.hash, dict(kernel.metadata.extern_libs)["libdevice"]) for kernel in kernels]
    chooses = hasattr(compile_tasks, "_set_triton_libdevice_path")  # PyTorch 2.13 does, and 2.11 does not
    (TOOLS / "kernels.json").write_text(json.dumps([made, chooses, same, os.environ.get("TRITON_PTXAS_PATH")]))
    return 1
"""
PTXAS = """#!/bin/sh
for word; do case $word in
    *.ptx) grep -o 'entry [a-z]*' "$word" >> "$TOOLS/assembled";;
    --version) echo PyTorch;;
esac; done
exec {real} "$@"
"""


@needs("torch", "triton")
@pytest.mark.parametrize("users_choice", [False, True])
def test_inductor_s_tools_reach_only_its_own_kernels_unless_the_user_chose_them(
    project, tmp_path, monkeypatch, users_choice
):
    bundled = Path(find_spec("triton").origin).parent / "backends/nvidia"
    ptxas, libdevice = tmp_path / "torch/bin/ptxas", tmp_path / "nvvm/libdevice/libdevice.10.bc"
    for path in (ptxas, libdevice):
        path.parent.mkdir(parents=True)
    ptxas.write_text(PTXAS.format(real=shlex.quote(str(bundled / "bin/ptxas"))))
    ptxas.chmod(0o755)
    (tmp_path / "torch/_inductor").symlink_to(".")  # PyTorch 2.11 looks in torch/bin, and 2.13 in here
    libdevice.symlink_to(bundled / "lib/libdevice.10.bc")
    monkeypatch.setenv("TOOLS", str(tmp_path))
    if users_choice:
        monkeypatch.setenv("TRITON_PTXAS_PATH", str(ptxas))
    project.write("studies/mixed.py", STUDY)

    assert project.trigger(expect=0).cell("mixed")["became_golden"]
    assembled = (tmp_path / "assembled").read_text().replace("entry", "").split()
    assert sorted(assembled) == ["fill"] * 4 * users_choice + ["fused", "tiled", "tiled"]
    made, chooses_libdevice, same_backend, inherited = json.loads((tmp_path / "kernels.json").read_text())
    assert made[0] == made[1], "it has the same key in Triton's cache"
    assert [used == str(libdevice) for _, used in made] == [False] * 5 + [chooses_libdevice] * 3
    assert same_backend, "Inductor writes it into its kernels' source, by which their tuned choices are named"
    assert inherited == (str(ptxas) if users_choice else None), "by a command"

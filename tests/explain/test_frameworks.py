"""Findings of many kinds in one run for each framework, explained from real profiles and real calls."""

import json

from tests.support import needs

NUMPY_STUDY = """
import numpy as np
import ops
from watchd import Study

study = Study(timed=False)
study.setup(lambda: np.random.rand(64, 256).astype(np.float32))
study.reference(lambda x: np.tanh(x.astype(np.float64)).sum(0).astype(np.float32), name="plain")
for name in ("reordered", "coarse", "drifting"):
    study.variant(getattr(ops, name), rtol=1e-2)
"""
NUMPY_OPS = """
import itertools
import time
import numpy as np

calls = itertools.count()

def reordered(x):
    bent = np.tanh(x)
    return bent.sum(0)

def coarse(x):
    unused = x + 1
    bent = np.tanh(
        x
    )
    return bent.astype('f4').sum(0)

def drifting(x):
    bent = np.tanh(x)
    return bent.sum(0)

def waiting(x):
    pass  # <b>
    return x

def layers(x):
    return np.exp(waiting(x))
"""


def timed(study, variant):
    """A timed study with the same set-up."""
    head, _, rest = study.replace("timed=False", "threshold=0.5").partition("study.setup")
    return f"{head}study.setup{rest.splitlines()[0]}\nstudy.variant({variant})"


def line_of(project, name, text):
    (number,) = (n for n, line in enumerate((project.root / name).read_text().splitlines(), 1) if text in line)
    return f"{name}:{number}"


def test_python_findings_are_explained_in_every_report(project, receiver):
    project.write("studies/sums.py", NUMPY_STUDY)
    project.write("studies/speed.py", timed(NUMPY_STUDY, "ops.layers"))
    project.write("ops.py", NUMPY_OPS)
    hooks = [("slack", "warning"), ("json", "critical")]
    project.write(
        "watchd.toml",
        "".join(f'[[webhook]]\nurl = "{receiver.url()}/{k}"\nkind = "{k}"\nseverity = "{s}"\n' for k, s in hooks),
    )
    project.commit()
    assert all(result["explanation"] is None for result in project.trigger(expect=0).json["results"])
    project.edit("ops.py", "bent.sum(0)\n\ndef coarse", "bent[::-1].sum(0)\n\ndef coarse")
    project.edit(
        "ops.py", "x + 1\n    bent = np.tanh(\n        x", "x + 2\n    bent = np.tanh(\n        x.astype('f2')"
    )
    project.edit("ops.py", "bent.sum(0)\n\ndef waiting", "bent.sum(0) + next(calls) * 1e-5\n\ndef waiting")
    project.edit("ops.py", "pass  #", "time.sleep(0.003)  #")
    project.commit()
    run = project.trigger(expect=1)

    first = run.cell("layers")["explanation"]["time"][0]
    sleep = line_of(project, "ops.py", "time.sleep")
    assert (first["name"], first["kind"], first["where"], first["calls"]) == ("waiting", "function", sleep, [1, 1])
    assert first["candidate"] >= 0.002 > first["golden"] and first["share"] > 0.5
    for name, text, accuracy in (("reordered", "[::-1]", "same"), ("coarse", "np.tanh(", "worse")):
        cell = run.cell(name)
        assert (cell["outputs"]["accuracy"]["verdict"], cell["explanation"]["bits"]["certain"]) == (accuracy, True)
        assert text in cell["explanation"]["bits"]["code"] and cell["explanation"]["bits"]["operator"] == name
    assert run.cell("drifting")["explanation"]["bits"]["where"] == line_of(project, "ops.py", "next(calls)")

    sent = {request.path.rpartition("/")[2]: request for request in receiver.requests}
    slack = sent["slack"].json["text"]
    assert f"in waiting at {sleep}" in slack and "accuracy fell" in slack and "first fails to repeat" in slack
    assert "accept less accurate sums/coarse" in slack and "accept changed sums/reordered" in slack
    urgent = sent["json"].json["data"]["findings"]
    assert [(one["variant"], one["severity"]) for one in urgent] == [("drifting", "critical"), ("coarse", "critical")]

    site = project.root / ".watchd" / "site"
    page = next(path for path in site.rglob("*.html") if run.json["run"] in path.name).read_text()
    assert 'class="flames"' in page and "time.sleep(0.003)  # &lt;b&gt;" in page
    traces = [json.loads(path.read_text())["traceEvents"] for path in site.rglob("perfetto-*.json")]
    assert len(traces) == 2 and all(any(event["name"] == "waiting" for event in events) for events in traces)

    full = project.watchd("explain", "s*", expect=0).out
    assert "time.sleep(0.003)" in full and "the golden runs return bent.sum(0)" in full
    (only,) = project.watchd("explain", "speed", "--variant", "layers", "--json", expect=0).json["results"]
    assert only["explanation"]["time"][0] == first
    assert "unknown study 'sum'" in project.watchd("explain", "sum", expect=2).err
    comment = project.watchd("compare", "HEAD~", "--outputs-only", "--study", "sums", "--markdown", expect=1).out
    assert "**changed, and less accurate**" in comment and "first differs at" in comment


def test_explaining_that_hangs_or_crashes_costs_only_the_explanation(project):
    study = """
        import os, sys, time
        from watchd import Study

        study = Study(timed=False)
        study.variant(lambda: os.abort() if sys.gettrace() else 1, name="a_crash")
        study.variant(lambda: time.sleep(600) if sys.gettrace() else 1, name="hang")
    """
    project.write("studies/shy.py", study)
    project.write("watchd.toml", "[measure]\nexplain = 4")
    project.commit()
    project.edit("studies/shy.py", "else 1", "else 2")
    run = project.watchd("compare", "HEAD", "--json", expect=1)
    assert [result["outputs"]["verdict"] for result in run.json["results"]] == ["changed", "changed"]
    assert "SIGABRT" in run.cell("a_crash")["explanation"]["reason"]
    assert "the time" in run.cell("hang")["explanation"]["reason"]
    project.write("watchd.toml", "[measure]\nexplain = 0")
    assert project.watchd("compare", "HEAD", "--json", expect=1).cell("hang")["explanation"] is None


def test_a_call_that_is_too_long_to_watch_is_explained_by_its_start(project):
    study = """
        import numpy as np
        from watchd import Study

        study = Study(timed=False)
        study.setup(lambda: np.random.rand(4096, 512))

        @study.variant
        def rows(x):
            out = np.zeros_like(x)
            for i in range(len(x)):
                out[i] = x[i] / 3
            return out[::64].copy()
    """
    project.write("studies/rows.py", study)
    project.write("watchd.toml", "[measure]\nexplain = 10")
    project.commit()
    project.edit("studies/rows.py", "/ 3", "* (1 / 3)")
    found = project.watchd("compare", "HEAD", "--json", expect=1).cell("rows")["explanation"]
    assert (found["bits"]["code"], found["bits"]["certain"]) == ("out[i] = x[i] * (1 / 3)", False)
    assert "too many steps" in found["reason"]


TORCH_STUDY = """
import torch
import model
from watchd import Study

study = Study(timed=False, env={"TRITON_INTERPRET": "1"})
study.setup(lambda: (model.Net(), torch.randn(64, 64)))
study.variant(lambda net, x: net(x), name="forward")
for name in "gradient sliced parts launched wrapped shaky scalar garbage shortened outside".split():
    study.variant(getattr(model, name))
"""
TORCH_MODEL = """
import os
import torch
import triton
import triton.language as tl

class Block(torch.nn.Module):
    def __init__(self, odd):
        super().__init__()
        self.linear, self.act = torch.nn.Linear(64, 64), torch.nn.GELU("none" if odd else "none")

    def forward(self, x):
        x = self.linear(x) * 2
        return self.act(x)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.Sequential(*(Block(number == 2) for number in range(4)))

    def forward(self, x):
        return self.blocks(x)

class Twice(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x + x)
    backward = staticmethod(lambda context, slope: slope * 2.0)

def gradient(net, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(Twice.apply(x).sin().sum(), x)

def sliced(net, x):
    half = x[:32]
    return half.exp()

def parts(net, x):
    out = torch.empty(2, 64, 64)
    out[0] = x.cos()
    out[1] = x.tan()
    return out

@triton.jit
def scale_kernel(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) * 3)

def launched(net, x):
    out = torch.empty_like(x)
    scale_kernel[(4,)](x.abs(), out, 1024)
    return out.sqrt()

@torch.library.custom_op("test::shift", mutates_args=())
def shift(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    scale_kernel[(4,)](x.neg(), out, BLOCK=1024)
    return out + 1

def wrapped(net, x):
    return shift(x).cos()

def shaky(net, x):
    noise = torch.ones(64)
    return x.relu() + noise

def scalar(net, x):
    size = x.square().mean().item()
    return x / (size + 1)

def garbage(net, x):
    return torch.zeros(4096) + 1

def shortened(net, x):
    return x.exp().log()

def outside(net, x):
    values = x.numpy() * 5
    return torch.from_numpy(values).floor()

def ranked(net, x):
    y = x + 1
    return y
"""


@needs("torch", "triton")
def test_pytorch_operators_and_triton_launches_are_named(project):
    project.write("studies/net.py", TORCH_STUDY)
    project.write("studies/speed.py", timed(TORCH_STUDY, "model.ranked"))
    project.write("model.py", TORCH_MODEL)
    project.commit()
    for old, new in (
        ('"none" if odd', '"tanh" if odd'),
        ("x = self.linear(x) * 2", "x = self.linear(x)\n        x = (x * 4).t().t() / 2"),  # other steps, the same bits
        ("slope * 2.0", "slope * 2.001"),
        ("x[:32]", "x[32:]"),
        ("x.tan()", "x.tanh()"),
        ("at) * 3", "at) * 3.5"),
        ("[(4,)](x.abs(), out, 1024)", "[(2,)](x.abs(), out, 2048)"),
        ("torch.ones(64)", "torch.rand(64, generator=torch.Generator().manual_seed(int.from_bytes(os.urandom(4))))"),
        ("x.square().mean()", "x.square().sum()"),
        ("torch.zeros(4096) + 1", "torch.empty(4096) + 1"),
        (".exp().log()", ".exp()"),
        ("x.numpy() * 5", "x.numpy() * 7"),
        ("y = x + 1", "y = x + 1\n    y.repeat(16, 1).sort()"),
    ):
        project.edit("model.py", old, new)
    run = project.watchd("explain", "*", "HEAD", "--json", expect=1)  # `compare` would stop where time is short
    for variant, operator, module, text in (
        ("forward", "aten::gelu", "blocks.2.act", "self.act(x)"),
        ("gradient", "aten::mul", "TwiceBackward", "2.001"),
        ("sliced", "aten::slice", None, "x[32:]"),
        ("parts", "aten::tanh", None, "x.tanh()"),
        ("launched", "scale_kernel", None, "[(2,)]"),
        ("wrapped", "scale_kernel", None, "x.neg()"),
        ("shaky", "aten::rand", None, "torch.rand("),
        ("scalar", "aten::sum", None, "x.square()"),
        ("shortened", "aten::log", None, "return x.exp()"),
        ("outside", "outside", None, "x.numpy()"),
    ):
        found = run.cell(variant)["explanation"]
        bits, removed = found["bits"], variant == "shortened"
        assert bits, found["reason"]
        assert (bits["operator"], bits["module"], bits["certain"], bits["removed"]) == (operator, module, True, removed)
        assert removed or bits["where"] == line_of(project, "model.py", text)
    (kernel,) = run.cell("launched")["explanation"]["kernels"]
    assert (kernel["name"], kernel["changed"]) == ("scale_kernel", ["code", "launch"])
    assert kernel["launch"] == ["grid=(4,) BLOCK=1024", "grid=(2,) BLOCK=2048"] and "+    tl.store" in kernel["diff"]
    garbage = run.cell("garbage")["explanation"]
    assert garbage["bits"] is None and "vanish" in garbage["reason"]
    first = run.cell("ranked")["explanation"]["time"][0]
    assert (first["name"], first["kind"], first["calls"]) == ("aten::sort", "operator", [0, first["calls"][1]])
    assert first["where"] == line_of(project, "model.py", ".sort()") and first["golden"] == 0


JAX_STUDY = """
import jax
import model
from watchd import Study

study = Study(timed=False)
study.setup(lambda: jax.random.normal(jax.random.key(0), (64, 64)))
study.variant(model.looped)
"""
JAX_MODEL = """
import jax
import jax.numpy as jnp

def step(_, x):
    x = jnp.tanh(x)
    with jax.named_scope("norm"):
        return x * jax.lax.rsqrt((x * x).mean() + 1e-5)

@jax.jit
def looped(x):
    return jax.lax.fori_loop(0, 2, step, x)

@jax.jit
def ranked(x):
    wide = jnp.exp(x)
    return wide.max(1)
"""


@needs("jax")
def test_jax_operators_are_named_inside_jit(project):
    project.write("studies/net.py", JAX_STUDY)
    project.write("studies/speed.py", timed(JAX_STUDY, "model.ranked"))
    project.write("model.py", JAX_MODEL)
    project.commit()
    project.edit("model.py", "1e-5", "1e-3")
    project.edit("model.py", "wide.max(1)", "jnp.sort(jnp.tile(wide, 8))[:, -1]")
    run = project.watchd("compare", "HEAD", "--json", "--budget", 1, expect=1)
    bits, first = run.cell("looped")["explanation"]["bits"], run.cell("ranked")["explanation"]["time"][0]
    assert (bits["operator"], bits["module"], bits["where"]) == ("add", "norm", line_of(project, "model.py", "1e-3"))
    assert (first["name"], first["calls"], first["where"]) == ("sort", [0, 1], line_of(project, "model.py", "jnp.sort"))

"""An adopted script on a real GPU, where a large output is kept as a sample and a digest."""

import pytest

from tests.adopted.test_scripts import STUDY

pytestmark = pytest.mark.gpu

SCRIPT = """
    import torch
    from triton.testing import do_bench

    def double(x):
        return x * 2

    x = torch.rand(1 << 20, device="cuda")
    do_bench(lambda: double(x))
"""


def test_the_sampling_of_a_large_output_is_no_part_of_its_explanation(project):
    project.write("bench.py", SCRIPT)
    project.write("studies/bench.py", STUDY.format('"bench.py"'))
    project.commit()
    project.edit("bench.py", "x * 2", "(x * 2).neg()")
    bits = project.watchd("compare", "HEAD", "--json", "--outputs-only", expect=1).cell("double")["explanation"]["bits"]
    assert (bits["operator"], bits["golden"]) == ("aten::neg", None)


COMPILED = """
    import torch, triton
    import triton.language as tl

    @triton.jit
    def scale_kernel(x, out, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at) * 2)

    def scale(x):
        out = torch.empty_like(x)
        scale_kernel.warmup(x, out, BLOCK=1024, grid=(1,))[1, 1, 1](x, out, 1024)
        return out + 1

    x = torch.rand(1024, device="cuda")
    torch.cuda.set_stream(torch.cuda.Stream())
    triton.testing.do_bench(lambda: scale(x))
"""


def test_a_kernel_that_is_launched_from_its_compiled_form_is_named(project):
    project.write("bench.py", COMPILED)
    project.write("studies/bench.py", STUDY.format('"bench.py"'))
    project.commit()
    project.edit("bench.py", "* 2", "* 3")
    found = project.watchd("compare", "HEAD", "--json", "--outputs-only", expect=1).cell("scale")["explanation"]
    assert (found["bits"]["operator"], found["bits"]["certain"]) == ("scale_kernel", True)

"""An adopted script on a real GPU, where a large output is kept as a sample and a digest."""

import pytest

from tests.adopted.test_scripts import STUDY
from watchd.host.gpu import find_gpu

pytestmark = pytest.mark.skipif(find_gpu(0) is None, reason="needs an NVIDIA GPU")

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

"""The SwiGLU kernels: under the interpreter on a CPU, compiled on a GPU."""

import pytest

from tests.support import hopper, needs

pytestmark = needs("torch", "triton")


def operands(m, n, k):
    import torch

    from kernels.device import DEVICE

    torch.manual_seed(m * n * k)
    shapes = (((m, k), 0.1), ((n, k), k**-0.5), ((n, k), k**-0.5))
    return [(torch.randn(shape, device=DEVICE) * scale).bfloat16() for shape, scale in shapes]


@pytest.mark.parametrize("shape", [(1, 64, 128), (3, 70, 300), (16, 1, 1), (8, 129, 513)])
def test_kernels_match_float64(shape):
    import torch

    from kernels.swiglu import fused_swiglu, read_weights, skinny_matmul

    x, up, gate = operands(*shape)
    ups, gates = x.double() @ up.double().T, x.double() @ gate.double().T
    # One rounding to bf16, and fp32 sums.
    torch.testing.assert_close(skinny_matmul(x, up).double(), ups, rtol=2**-8, atol=1e-6)
    torch.testing.assert_close(fused_swiglu(x, up, gate).double(), ups * gates * gates.sigmoid(), rtol=2**-8, atol=1e-7)
    assert read_weights(up, gate).sum().item() == pytest.approx((up.double() + gate.double()).sum().item(), abs=1e-3)


def test_the_studys_tolerance_fails_a_slightly_wrong_sigmoid():
    import torch

    from studies import swiglu

    torch.manual_seed(0)
    x, up, gate = given = swiglu.inputs("small", 8)
    ups, gates, variant = x.float() @ up.float().T, x.float() @ gate.float().T, swiglu.study.variants["fused"]

    def passes(sigmoid):
        return torch.allclose(ups * gates * sigmoid, swiglu.unfused(*given).float(), variant.rtol, variant.atol)

    assert passes(gates.sigmoid())
    assert not passes((1.02 * gates).sigmoid())
    assert not passes(gates.sigmoid() + 0.005)


def test_kernels_refuse_what_they_cannot_take():
    from kernels.swiglu import fused_swiglu, read_weights

    x, up, gate = operands(17, 32, 32)
    for arguments, cause in (
        ((x, up, gate), "M from 1"),
        ((x[:2], up, gate[:5]), "each weight"),
        ((x[:2], up.T, gate), "contiguous"),
    ):
        with pytest.raises(ValueError, match=cause):
            fused_swiglu(*arguments)
    with pytest.raises(ValueError, match="gate must be"):
        read_weights(up, gate[:5])


def launch_at_full_size():
    import torch

    from kernels.swiglu import fused_swiglu, read_weights, skinny_matmul

    x, weight = (torch.empty(rows, 4096, dtype=torch.bfloat16, device="meta") for rows in (8, 11008))
    fused_swiglu(x, weight, weight)
    skinny_matmul(x, weight)
    read_weights(weight, weight)


def test_kernels_compile_for_hopper(tmp_path):
    fused, matmul, _ = kernels = hopper.compiled(launch_at_full_size, tmp_path)
    assert fused.matrix == matmul.matrix == "mma"
    assert not any(kernel.spilled for kernel in kernels)
    assert 8 * (fused.shared + 1024) <= hopper.SHARED_MEMORY  # the widest model is one wave


def test_the_shipped_study_runs_and_sees_a_change_within_its_tolerance(project):
    project.watchd("init", "--example", "swiglu", expect=0)
    project.edit("studies/swiglu.py", "    context=", "    timed=False,\n    context=")
    fused = project.trigger("--case", "m=8", expect=0).cell("fused")
    assert fused["outputs"]["verdict"] == "new"
    assert fused["reference"]["cosine"] > 0.9999
    assert [figure["value"] for figure in fused["figures"] if figure["name"] == "launches"] == [1]

    project.edit(
        "kernels/swiglu/matmuls.py", "ups * gates * tl.sigmoid(gates)", "ups * gates * tl.sigmoid(gates) * 1.002"
    )
    run = project.trigger("--case", "m=8", expect=1)
    assert [run.cell(name)["outputs"]["verdict"] for name in ("torch", "gemm_chain", "fused")] == [
        "exact",
        "exact",
        "changed",
    ]

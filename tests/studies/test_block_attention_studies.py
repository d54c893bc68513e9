"""The block attention studies, and a user's file of shapes."""

import json
import warnings

import pytest

from kernels.block_attention.mask import Mask
from tests.support import needs

pytestmark = needs("torch", "triton")

SHAPE = {"name": "bras é", "batch": 1, "prefix_len": 7, "action_blocks": 2, "action_block_size": 3}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_shapes_are_read_however_they_were_saved(tmp_path, encoding):
    from studies._block_attention import Shape, read_shapes

    entries = [SHAPE, SHAPE | {"name": "wide", "batch": 2.0, "kv_heads": 8, "dtype": "fp32"}]
    path = tmp_path / "shapes.json"
    path.write_text(json.dumps(entries, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    assert read_shapes(path) == {"bras é": Shape(1, Mask(7, 2, 3)), "wide": Shape(2, Mask(7, 2, 3), 8, "fp32")}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"name": "a",}]', "not valid JSON.*line 1"),
        ('[{"batch": 1, "batch": 2}]', "'batch' twice"),
        (SHAPE, "must hold a list"),
        ([[4, 700, 5]], "shape 1: it must be an object"),
        ([{"name": "a", "batch": 1}], "lacks prefix_len, action_blocks, action_block_size"),
        ([SHAPE | {"prefix": 3}], "unknown key 'prefix'"),
        ([SHAPE | {"name": 3}], "name must be some text"),
        ([SHAPE, SHAPE], "shape 2: the name 'bras é' is taken"),
        ([SHAPE | {"name": "small"}], "is taken"),
        *(([SHAPE | {"batch": bad}], "batch must be a whole number") for bad in (0, 1.5, "4", True, float("inf"))),
        ([SHAPE | {"prefix_len": 0, "action_blocks": 0}], "a prefix or a chunk"),
        ([SHAPE | {"kv_heads": 3}], "must divide"),
        ([SHAPE | {"dtype": ["bf16"]}], "dtype must be one of"),
    ],
)
def test_a_bad_shape_is_refused_with_its_cause(tmp_path, content, cause):
    from studies._block_attention import read_shapes

    path = tmp_path / "shapes.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(ValueError, match=f"shapes.json.*{cause}"):
        read_shapes(path)


def test_tolerances_pass_bf16_and_catch_one_wrong_key_or_a_missing_detach():
    import torch

    from kernels.block_attention.baselines import matmuls, sdpa
    from studies._block_attention import Shape, atol, rtol, run

    torch.manual_seed(0)
    shape, tokens = Shape(1, Mask(700, 1)), torch.arange(750)
    tensors = [torch.randn(1, heads, 750, 32).bfloat16() for heads in (8, 1, 1, 8)]
    right = torch.where(shape.mask.sees(tokens[:, None], tokens), 0.0, -torch.inf)
    strict = right.clone()
    strict.diagonal()[350:700] = -torch.inf

    def results(attend, dtype, whole, cut=700):
        return run(attend, [tensor.to(dtype) for tensor in tensors], "both", (whole[:cut, :cut], whole[cut:]))

    def outside(ours):
        terms = atol(shape, "bf16", "both").items()
        return [name for name, term in terms if not ours[name].float().allclose(wanted[name], rtol("bf16"), term)]

    wanted = results(sdpa, torch.float32, right)
    assert outside(results(matmuls, torch.bfloat16, right)) == []
    assert outside(results(sdpa, torch.float32, strict)) == ["out", "dq", "dk", "dv"]
    assert outside(results(sdpa, torch.float32, right, cut=750)) == ["dk", "dv"]


def test_the_shipped_study_checks_a_users_shape_even_without_a_compiler(project):
    from kernels.device import DEVICE

    project.watchd("init", "--example", "block_attention", expect=0)
    project.edit("studies/block_attention.py", "    compilers=14,\n", "")
    project.edit("studies/block_attention.py", 'lambda passes: passes == "forward" or not INTERPRETED', "False")
    project.write("studies/block_attention_shapes.json", json.dumps([SHAPE | {"name": "mine"}]))
    selection = ("--profile", "full", "--case", "shape=mine", "--case", "passes=both")
    run = project.trigger(*selection, expect=0, env={"CXX": "absent"} if DEVICE == "cpu" else {})
    assert run.cell("triton")["outputs"]["verdict"] == "new"
    assert run.cell("triton")["reference"]["cosine"] > 0.9999
    for variant in ("manual", "flex"):
        assert run.cell(variant)["status"] == ("skipped" if DEVICE == "cpu" else "ok")
    if DEVICE == "cpu":
        assert all("needs a CUDA GPU" in run.cell(variant)["reason"] for variant in ("sdpa_cudnn", "flex_flash"))


def test_a_back_end_that_refuses_a_case_is_skipped_with_its_reason_but_one_that_breaks_fails():
    from studies._block_attention import skip_if_refused
    from watchd import Skip

    def call(error):
        warnings.warn("Flash attention has been runtime disabled.", stacklevel=1)
        warnings.warn("cuDNN takes heads of up to 128. (Triggered internally at sdp_utils.cpp:1.)", stacklevel=1)
        raise RuntimeError(error)

    with pytest.raises(Skip, match=r"^cuDNN refuses this case: cuDNN takes heads of up to 128\.$"):
        skip_if_refused("cuDNN", lambda: call("No available kernel. Aborting execution."))
    with pytest.raises(RuntimeError, match="illegal memory access"):
        skip_if_refused("cuDNN", lambda: call("CUDA error: an illegal memory access was encountered"))


def test_the_sweep_is_on_demand_and_its_presets_are_advisory():
    from studies.block_attention_sweep import study

    presets = [variant for variant in study.variants.values() if not variant.reference]
    assert (study.on_demand, len(study.profiles["full"]), len(presets)) == (True, 12, 9)
    assert all(preset.advisory for preset in presets)

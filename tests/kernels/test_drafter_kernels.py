"""The drafter's kernels against float64: under the interpreter on a CPU, compiled on a GPU."""

import os
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import pytest

from tests.support import hopper
from tests.support.register_races import races_in

if not os.environ.get("WATCHD_TEST_ALL") and not (find_spec("torch") and find_spec("triton")):
    pytest.skip("needs torch and triton", allow_module_level=True)

import torch

from kernels.device import DEVICE
from kernels.drafter import (
    experts,
    fp8,
    linear,
    mixes,
    model,
    norm,
    picking,
    plain,
    reply,
    router,
    step,
    streams,
    trellis,
    window,
)
from tests.support import drafter_reference as exact

TINY = model.Size(
    width=128,
    stages=1,
    heads=2,
    channels=128,
    window=8,
    query_rank=128,
    groups=2,
    group_rank=64,
    experts=4,
    inner=128,
    vocabulary=256,
    bias_rank=16,
    frequent=20,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*shape, **options):
    return model.normal(*shape, device=DEVICE, **options)


def integers(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def assert_near(got, wanted, noise):
    """One rounding of the result, and `noise` times its RMS for the roundings on the way."""
    rtol = 2**-8 if got.dtype == torch.bfloat16 else 0
    torch.testing.assert_close(exact.wide(got), wanted, rtol=rtol, atol=noise * wanted.square().mean().sqrt().item())


@pytest.mark.parametrize(
    ("state", "weight"), [(0, -3.453125), (1, 0.64111328125), (2, -0.448486328125), (0x1234, -0.5771484375)]
)
def test_published_states_decode_exactly(state, weight):
    layer = trellis.random_layer(128, 128, 4, DEVICE)
    layer.weights[0, 0, 0, 0, 0] = state  # the word's low half ends at bit 32, so it is the state of weight 7
    assert trellis.decode(layer).weights[0, 0, 8, 9].item() == weight
    assert exact.trellis_weights(layer.weights[0, 0])[9, 8].item() == weight


@pytest.mark.parametrize("bits", range(1, 7))
def test_every_weight_decodes_exactly(bits):
    layer = trellis.random_layer(256, 128, bits, DEVICE, experts=2)
    decoded = trellis.decode(layer).weights
    for e in range(2):
        assert torch.equal(exact.wide(decoded[e, 0].T), exact.trellis_weights(layer.weights[e, 0]))


@pytest.mark.parametrize(
    ("rows", "K", "N", "bits", "tile"),
    [(1, 256, 384, 5, {"programs": 1, "teams": 2}), (3, 384, 128, 2, {"n": 64}), (33, 256, 128, 6, {})],
)
def test_a_layer_matches_float64_and_its_decoded_form(rows, K, N, bits, tile):
    x, layer = normal(rows, K), trellis.random_layer(K, N, bits, DEVICE)
    tile = replace(linear.TILE, **tile)
    out, decoded = linear.linear(x, layer, tile=tile), trellis.decode(layer)
    assert_near(out, exact.linear(x, layer), 2e-3)
    assert_near(plain.linear(x, decoded), exact.linear(x, layer), 2e-3)
    assert torch.equal(linear.linear(x, decoded, tile=tile), out)


def test_projections_in_one_call_keep_their_bits():
    x, layer = normal(2, 256), trellis.random_layer(256, 128, 5, DEVICE, projections=2)
    apart = [linear.linear(x, layer.projection(p), wide=True) for p in range(2)]
    assert torch.equal(linear.linear(x, layer, wide=True), torch.cat(apart, 1))


@pytest.mark.parametrize("choice", [[[2, 0, 3], [3, 1, 2]], [[1, 1, 1]] * 6, [[0, -1], [4, 3]]], ids=str)
def test_experts_match_float64(choice):
    weights, choice = model.random_experts(replace(TINY, inner=256), 4, 2, DEVICE), integers(choice, torch.int64)
    x, shares = normal(len(choice), 128, std=8), torch.rand(choice.shape, device=DEVICE)  # large, to meet the clamps
    wanted = exact.routed(x, weights, choice, shares)
    assert_near(experts.grouped_experts(x, weights, choice, shares), wanted, 4e-3)
    used, counts = (part.tolist() for part in choice.unique(return_counts=True))
    if used[0] >= 0:
        chosen = [weights.expert(e).decoded() for e in used]
        assert_near(plain.sorted_experts(x, chosen, choice, shares, counts), wanted, 4e-3)


@pytest.mark.parametrize(
    ("rows", "groups", "N", "K"), [(1, 1, 32, 64), (5, 3, 96, 192), (15, 1, 64, 512), (35, 2, 128, 576)]
)
def test_the_fp8_matmul_matches_float64(rows, groups, N, K):
    sizes = torch.kron(normal(groups, N // 32, K // 32).float().exp(), torch.ones(1, 32, 32, device=DEVICE))
    original = normal(groups, N, K) * sizes
    x, weights = normal(rows, groups, K), fp8.quantise(original)
    assert weights.scales.log2().frac().count_nonzero() == 0
    assert (fp8.widen(weights) - original).norm() < 0.04 * original.norm()
    assert_near(fp8.grouped_matmul(x, weights), exact.grouped_matmul(x, weights), 1e-5)
    assert_near(plain.grouped_matmul(x, fp8.widen(weights)), exact.grouped_matmul(x, weights), 1e-2)


def test_every_e4m3_number_is_read_exactly():
    codes = torch.arange(1024, device=DEVICE).remainder(256).to(torch.uint8).view(1, 32, 32)
    codes = torch.cat([codes, codes.flip(1, 2)], 2)  # in each byte of a pair, beside another number
    values = codes.masked_fill(codes & 127 == 127, 0).view(torch.float8_e4m3fn)
    weights = fp8.Fp8(fp8.paired(values), torch.full((1, 1, 2), 2.0**-9, device=DEVICE))
    identity = torch.eye(64, dtype=torch.bfloat16, device=DEVICE)[:, None].contiguous()
    assert torch.equal(fp8.grouped_matmul(identity, weights)[:, 0].T.float(), values[0].float() * 2.0**-9)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5120), (2, 129), (2, 256), (1, 1023)])
def test_the_norm_matches_float64(shape):
    x, gain = normal(*shape, std=30), normal(shape[1])
    assert_near(norm.rms_norm(x, gain), exact.rms_norm(x, gain), 1e-6)


@pytest.mark.parametrize(("T", "H", "C", "W", "ends"), [(5, 8, 512, 128, [300]), (3, 7, 200, 20, [0, 7, 20, 21])])
def test_window_attention_matches_float64(T, H, C, W, ends):
    B = len(ends)
    given = normal(B, T, H, C), normal(B, T, C), normal(B, W, C), integers(ends), normal(H, dtype=torch.float32, std=3)
    wanted = exact.window_attention(*given)
    assert_near(plain.window_attention(*given), wanted, 0.1)
    for buffer, end in zip(given[2], ends, strict=True):
        buffer[end:] = torch.nan  # never written
    assert_near(window.window_attention(*given), wanted, 0.02)


@pytest.mark.parametrize(("rows", "width", "splits"), [(1, 5120, 40), (2, 77, 10), (33, 64, 1)])
def test_mixes_match_float64(rows, width, splits):
    x, weight = normal(rows, 4, width, std=5), model.random_mixes(model.Size(width=width), DEVICE)
    for got in (mixes.stream_mixes(x, weight, splits=splits), plain.stream_mixes(x, weight)):
        for part, wanted in zip(got, exact.stream_mixes(x, weight), strict=True):
            assert_near(part, wanted, 3e-5)


def test_streams_are_gathered_and_updated_as_in_float64():
    x, y = normal(2, 4, 600), normal(2, 600)
    gates = mixes.Mixes(*(normal(2, *shape, dtype=torch.float32) for shape in ((4,), (4,), (4, 4))))
    gather, spread, matrix = map(exact.wide, gates)
    assert_near(streams.gather_streams(x, gates), (gather[:, None] @ exact.wide(x))[:, 0], 1e-6)
    wanted = matrix.mT @ exact.wide(x) + spread[..., None] * exact.wide(y)[:, None]
    assert_near(streams.update_streams(x, gates, y), wanted, 1e-6)


def test_the_router_matches_float64_and_a_tie_goes_to_the_lower_expert():
    x, weights = normal(2, 1100), normal(5, 1100, std=0.03, dtype=torch.float32)
    x[1] = 0
    choice, shares = router.route(x, weights, 3)
    scores, wanted = (exact.wide(x) @ exact.wide(weights).T).sigmoid().topk(3)
    assert choice.tolist() == [wanted[0].tolist(), [0, 1, 2]]
    assert_near(shares, 1.5 * scores / scores.sum(1, keepdim=True), 1e-5)


def test_picks_match_float64_and_the_cache_changes_no_bit():
    bias = model.random_bias(replace(TINY, vocabulary=300), DEVICE)
    logits, last = normal(3, 4, 300, dtype=torch.float32), integers([0, 299, 7])
    logits[0, :, 128:256] = -torch.inf  # a whole block of banned tokens
    picks = picking.pick(logits, last, bias)
    ids, confidences, margins = exact.pick(logits, last, bias)
    assert picks.ids.tolist() == ids.tolist()
    assert_near(picks.confidences, confidences, 1e-2)
    assert_near(picks.margins, margins, 1e-2)

    everything = picking.cached_bias(bias.codes, bias.keys, torch.arange(300, device=DEVICE))
    hits = picking.pick(logits, last, replace(everything, keys=torch.zeros_like(bias.keys)), margins=False)
    assert torch.equal(hits.ids, picks.ids)
    assert torch.equal(hits.confidences, picks.confidences)
    assert hits.margins is None


def test_a_tie_goes_to_the_lower_id():
    zeros = torch.zeros(300, 16, dtype=torch.float16, device=DEVICE)
    logits = torch.zeros(1, 1, 300, device=DEVICE).index_fill(2, integers([5, 9, 200], torch.int64), 1)
    picks = picking.pick(logits, integers([0]), picking.cached_bias(zeros, zeros, integers([3], torch.int64)))
    assert (picks.ids.item(), picks.margins.item()) == (5, 0)


def test_the_step_matches_float64():
    weights, requests = model.random_model(TINY, DEVICE), model.random_requests(TINY, 2, DEVICE)
    got, wanted = exact.wide(step.logits_of(weights, requests)), exact.logits_of(weights, requests)
    errors = (got - wanted).norm(dim=2) / wanted.norm(dim=2)
    assert errors.flatten().sort().values[-2] < 0.02  # rounding may send one row of the ten to another expert


@pytest.mark.parametrize("way", [reply.packed_after, reply.packed_inside])
def test_a_reply_holds_the_picks_of_the_present_inputs(way):
    bias, logits, last = model.random_bias(TINY, DEVICE), normal(2, 2, 256, dtype=torch.float32), integers([1, 2])
    answer = way(lambda: picking.pick(logits, last, bias))
    logits.normal_()
    assert answer() == b"".join(part.cpu().numpy().tobytes() for part in picking.pick(logits, last, bias))


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_kernels_refuse_what_they_cannot_take():
    layer, bias = trellis.random_layer(128, 128, 5, DEVICE), model.random_bias(TINY, DEVICE)
    x, two = normal(2, 128), model.random_experts(TINY, 2, 2, DEVICE)
    choice, ends, sinks = integers([[0] * 129] * 2, torch.int64), integers([1]), normal(1, dtype=torch.float32)
    one, wo = two.expert(0), fp8.quantise(normal(1, 32, 64))
    loud = replace(one.down, before=torch.full_like(one.down.before, 6e4))
    for call, cause in (
        (lambda: trellis.random_layer(192, 128, 5, DEVICE), "multiples of 128"),
        (lambda: trellis.random_layer(128, 128, 7, DEVICE), "1 to 6 bits"),
        (lambda: linear.linear(normal(2, 256), layer), r"x must be \(rows, 128\), not \(2, 256\)"),
        (lambda: linear.linear(x[:0], layer), r"not \(0, 128\)"),
        (lambda: linear.linear(x.float(), layer), "must be torch.bfloat16, not torch.float32"),
        (lambda: linear.linear(normal(128, 2).T, layer), "contiguous"),
        (lambda: linear.linear(x.to("meta"), layer), "not meta"),
        (lambda: linear.linear(x, two.down), "one expert, not 2"),
        (lambda: linear.Tile(n=16, warps=2), "16 outputs for each warp"),
        (lambda: linear.linear(torch.full_like(x, 1e6), layer), "within fp16's range"),
        (lambda: linear.linear(x * torch.nan, layer), "must be finite"),
        (lambda: experts.one_expert(x, replace(one, down=loud)), "within fp16's range"),
        (lambda: experts.one_expert(x, two), "one expert, not 2"),
        (lambda: router.route(x, x.float(), 3), "from 1 to the 2 experts"),
        *((partial(fp8.Fp8, wo.pairs, wo.scales * 0 + bad), "powers of two up to 128") for bad in (3, 256, 0, -1)),
        (lambda: fp8.Fp8(torch.full_like(wo.pairs, torch.nan), wo.scales), "no weight may be NaN"),
        (lambda: fp8.Tile(k=96), "power of two from 64"),
        (lambda: fp8.Tile(warps=3), "1, 2, 4 or 8 warps"),
        (lambda: fp8.Tile(stages=0), "at least one stage"),
        (lambda: fp8.paired(normal(32, 64)), r"must be \(groups, N, K\)"),
        (lambda: fp8.paired(normal(1, 32, 65)), "not 32 and 65"),
        (lambda: window.Tile(rows=24), "powers of two from 16"),
        (lambda: experts.Experts(layer, layer), "gate_up must be"),
        (lambda: experts.grouped_experts(x, two, choice, choice.float()), "at most 256, not 258"),
        (lambda: fp8.quantise(normal(1, 32, 96)), "multiple of 32 and K of 64, not 32 and 96"),
        (lambda: fp8.quantise(normal(1, 32, 64) / 0), "finite"),
        (lambda: norm.rms_norm(normal(1, 40000), normal(40000)), "at most 32768"),
        (
            lambda: window.window_attention(normal(1, 17, 1, 8), normal(1, 17, 8), normal(1, 4, 8), ends, sinks),
            "16 tokens",
        ),
        (lambda: mixes.stream_mixes(normal(1, 3, 8), x), r"\(rows, 4, width\)"),
        (lambda: picking.pick(normal(17, 1, 256).float(), integers([0] * 17), bias), "at most 16 requests"),
        (lambda: picking.cached_bias(bias.codes, bias.keys, integers([256], torch.int64)), "from 0 to 255"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()


def launch_a_full_size_step():
    size = model.Size(stages=1)
    weights, requests = model.random_model(size, "meta"), model.random_requests(size, 1, "meta")
    table, cache = (torch.empty(size.vocabulary, n, dtype=torch.float16, device="meta") for n in (256, 1))
    step.draft(weights, picking.Bias(table, table, requests.last.new_empty(size.vocabulary), cache), requests)
    wo_a = weights.stages[0].wo_a
    fp8.grouped_matmul(model.normal(20, size.groups, size.group_width, device="meta"), wo_a)  # by warp groups


def test_the_step_compiles_for_hopper_without_spills_or_races(tmp_path):
    kernels = hopper.compiled(launch_a_full_size_step, tmp_path)
    assert not [kernel for kernel in kernels if kernel.spilled]
    with_matrices = {"_trellis_kernel", "_fp8_kernel", "_window_kernel", "_project_kernel", "_scores_kernel"}
    assert {kernel.name for kernel in kernels if kernel.matrix} == with_matrices


@pytest.mark.parametrize(
    ("top", "races"),
    [("WARPGROUP.DEPBAR.LE gsb0, 0x0", 0), ("WARPGROUP.DEPBAR.LE gsb0, 0x1", 1), ("NOP", 1)],
)
def test_an_operand_that_the_next_step_loads_too_soon_is_a_race(top, races):
    loop = [top, "LDSM.16.M88.4 R38, [R2]", "HGMMA.64x32x16.F32.BF16 R24, R40, gdesc[UR4], R24, gsb0", "@P0 BRA 0x0"]
    sass = "\n".join(f"/*{16 * place:04x}*/ {text} ;" for place, text in enumerate([*loop, "EXIT"]))
    assert races_in(sass) == ["10: LDSM.16.M88.4 R38, [R2]"] * races

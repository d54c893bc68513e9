"""The block attention kernels and their baselines: under the interpreter on a CPU, compiled on a GPU."""

import pytest

from kernels.block_attention.mask import Mask
from kernels.block_attention.tiles import Tile, Tiles, compact_tiles, default_tiles
from tests.support import hopper, needs

pytestmark = needs("torch", "triton")

# Of the largest value. The kernels round the weights and the result to the inputs' dtype.
ERRORS = {"bfloat16": 1.2e-2, "float16": 1.5e-3, "float32": 2e-5}


def sees(query, key, mask):
    if query < mask.prefix // 2:
        return key < mask.prefix // 2
    if query < mask.prefix:
        return key <= query
    return key < mask.prefix or (key - mask.prefix) // mask.chunk == (query - mask.prefix) // mask.chunk


def exact(q, k, v, mask):
    """In float64, from the definition."""
    import torch

    tokens, device = range(mask.length), q.device
    visible = torch.tensor([[sees(query, key, mask) for key in tokens] for query in tokens], device=device)
    in_prefix = torch.arange(mask.length, device=device) < mask.prefix
    frozen = ~in_prefix[:, None] & in_prefix
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    scores = torch.where(frozen, q @ k.detach().mT, q @ k.mT) / q.shape[3] ** 0.5
    weights = scores.masked_fill(~visible, -torch.inf).softmax(-1)
    return (weights * frozen) @ v.detach() + (weights * ~frozen) @ v


def operands(mask, batch=1, heads=2, kv_heads=1, size=16, dtype="float32"):
    import torch

    from kernels.device import DEVICE

    torch.manual_seed(mask.length)
    shapes = [(batch, count, mask.length, size) for count in (heads, kv_heads, kv_heads, heads)]
    return [torch.randn(shape, device=DEVICE).to(getattr(torch, dtype)) for shape in shapes]


def both(attend, tensors, *settings):
    import torch

    leaves = [tensor.detach().requires_grad_() for tensor in tensors[:3]]
    out = attend(*leaves, *settings)
    return [out.detach(), *torch.autograd.grad(out, leaves, tensors[3])]


def assert_right(results, tensors, mask):
    wanted = both(exact, [tensor.double() for tensor in tensors], mask)
    error = ERRORS[str(tensors[0].dtype).removeprefix("torch.")]
    for name, ours, theirs in zip(("out", "dq", "dk", "dv"), results, wanted, strict=True):
        assert (ours.dtype, ours.shape) == (tensors[0].dtype, theirs.shape)
        assert (ours - theirs).abs().max() <= error * max(theirs.abs().max(), 1), name


def small_tiles(splits, channels=256):
    return Tiles(*[Tile(16, 16, 4, 2, channels, channels)] * 3, splits)


@pytest.mark.parametrize(
    ("mask", "sizes", "tiles"),
    [
        # Small tiles: whole, partial and skipped ones, jumps over chunks, and parts that end inside a head.
        (Mask(37, 3, 11), {}, small_tiles(4)),
        (Mask(3, 2, 19), {"heads": 3, "dtype": "float16", "size": 32}, small_tiles(2, 16)),
        (Mask(0, 7, 3), {"heads": 1}, small_tiles(1)),
        (Mask(1, 0), {"batch": 2, "size": 128}, None),
        (Mask(32, 0), {"heads": 4, "kv_heads": 2, "size": 64, "dtype": "float16"}, None),
        (Mask(9, 4, 1), {"batch": 2, "kv_heads": 2, "size": 256, "dtype": "bfloat16"}, None),
        (Mask(131, 1, 7), {"heads": 1, "size": 256, "dtype": "bfloat16"}, default_tiles(12, 2)),
        (Mask(33, 1, 2), {"heads": 1, "dtype": "float16"}, compact_tiles(1, 2)),
    ],
)
def test_outputs_and_gradients_match_float64(mask, sizes, tiles):
    from kernels.block_attention.fused import block_attention

    tensors = operands(mask, **sizes)
    assert_right(both(block_attention, tensors, mask, tiles), tensors, mask)


def test_actions_send_the_prefix_no_gradient_and_bits_repeat_in_any_layout():
    import torch

    from kernels.block_attention.fused import block_attention

    mask = Mask(5, 2, 3)
    tensors = operands(mask)
    tensors[3][:, :, : mask.prefix] = 0
    first = both(block_attention, tensors, mask)
    assert all(not gradient[:, :, :5].any() and gradient[:, :, 5:].all() for gradient in first[2:])
    token_major = [tensor.transpose(1, 2).contiguous().transpose(1, 2) for tensor in tensors]
    token_major[1] = torch.cat([tensors[1].new_zeros(1), tensors[1].flatten()])[1:].view_as(tensors[1])  # misaligned
    assert all(map(torch.equal, first, both(block_attention, token_major, mask)))

    q = tensors[0].requires_grad_()  # with frozen keys and values
    assert torch.equal(first[1], *torch.autograd.grad(block_attention(q, *tensors[1:3], mask), q, tensors[3]))


@pytest.mark.parametrize("mask", [Mask(13, 3, 4), Mask(0, 2, 3), Mask(6, 0)], ids=str)
def test_the_mask_and_the_dense_baselines_follow_the_definition(mask):
    import torch

    from kernels.block_attention import baselines

    pairs = [(query, key) for query in range(mask.length) for key in range(mask.length) if sees(query, key, mask)]
    assert mask.visible == len(pairs)
    assert mask.learning == sum(not key < mask.prefix <= query for query, key in pairs)
    tensors = operands(mask, batch=2, heads=4, kv_heads=2)
    masks = baselines.dense_masks(mask, torch.float32, tensors[0].device)
    assert_right(both(baselines.sdpa, tensors, masks), tensors, mask)
    assert_right(both(baselines.matmuls, tensors, masks), tensors, mask)


def test_what_the_kernels_cannot_take_is_refused():
    from kernels.block_attention.fused import block_attention

    mask = Mask(4, 1, 2)
    q, k, v, _ = operands(mask, heads=3, kv_heads=3, size=32)
    for tensors, cause in (
        ((q[0], k, v), "batch, heads, length, D"),
        ((q, k, v[:, :1]), "KV heads, length, D"),
        ((q[:0], k[:0], v[:0]), "empty"),
        ((q, k[:, :2], v[:, :2]), "2 KV heads must divide the 3"),
        ((q[..., :24], k[..., :24], v[..., :24]), "head size"),
        ((q[:, :, :5], k[:, :, :5], v[:, :, :5]), "has 6 tokens, but q has 5"),
        ((q, k.half(), v), "must all be"),
        ((q.double(), k.double(), v.double()), "must all be"),
        ((q, k.to("meta"), v), "one GPU"),
    ):
        with pytest.raises(ValueError, match=cause):
            block_attention(*tensors, mask)
    for make, cause in (
        (lambda: Mask(-1, 1), "prefix must"),
        (lambda: Mask(4, 1, 0), "chunk must"),
        (lambda: Mask(4, 1.5), "chunks must"),
        (lambda: Mask(0, 0), "a prefix or a chunk"),
        (lambda: Tile(48, 16, 4, 2), "powers of two"),
        (lambda: small_tiles(0), "splits"),
    ):
        with pytest.raises(ValueError, match=cause):
            make()


def train_at_full_size():
    import torch

    from kernels.block_attention.fused import block_attention

    for batch, mask in ((4, Mask(700, 5)), (4, Mask(512, 5)), (5, Mask(701, 8, 1))):
        shapes = [(batch, heads, mask.length, 256) for heads in (8, 1, 1, 8)]
        both(block_attention, [torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in shapes], mask)


def test_four_kernels_serve_all_lengths_on_hopper_without_spills(tmp_path):
    kernels = hopper.compiled(train_at_full_size, tmp_path)
    assert [(kernel.name, kernel.matrix, kernel.spilled) for kernel in kernels] == [
        ("forward_kernel", "wgmma", 0),
        ("dq_kernel", "wgmma", 0),
        ("dkv_kernel", "wgmma", 0),
        ("sum_kernel", None, 0),
    ]


@pytest.mark.parametrize(
    ("batch", "mask", "kv_heads", "size", "dtype"),
    [
        (4, Mask(700, 5), 1, 256, "bfloat16"),
        (1, Mask(700, 5), 1, 256, "bfloat16"),
        (3, Mask(897, 8, 33), 1, 256, "bfloat16"),
        (4, Mask(700, 5), 8, 256, "bfloat16"),
        (40, Mask(130, 9, 7), 2, 128, "float16"),  # several jobs for each program
        (70, Mask(0, 3, 90), 4, 64, "bfloat16"),
        (150, Mask(1, 0), 1, 256, "float16"),
        (4, Mask(700, 5), 1, 256, "float32"),
    ],
    ids=str,
)
@pytest.mark.gpu
def test_full_sizes_are_right_and_repeat_on_a_gpu(batch, mask, kv_heads, size, dtype):
    import torch

    from kernels.block_attention.fused import block_attention

    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch's CUDA build")
    tensors = operands(mask, batch, 8, kv_heads, size, dtype)
    first = both(block_attention, tensors, mask)
    assert_right(first, tensors, mask)
    for _ in range(5):
        assert all(map(torch.equal, first, both(block_attention, tensors, mask)))

"""What counts as an output's bits, in each framework."""

import collections
import dataclasses
import warnings

import ml_dtypes
import numpy as np
import pytest

from tests.support import needs
from watchd.judge.outputs.differences import difference
from watchd.records.builds import Array
from watchd.worker.faults import Refusal
from watchd.worker.values.outputs import capture, fingerprint

EXOTIC = [name for name in ml_dtypes.__all__ if isinstance(getattr(ml_dtypes, name), type) and "info" not in name]
PLAIN = sorted({np.dtype(code).name for code in "?bhilBHILefdFD"})


def digest(value):
    return capture(value).digest


@pytest.fixture
def one_bit(tmp_path):
    """Checks that bytes which `make` turns into an array come back whole, and that one flipped bit is found."""

    def check(make, width):
        data = np.zeros((2, 3, width), np.uint8)
        data[0, 0, 0] = 1
        other = data.copy()
        other[1, 1, 0] = 1
        found = []
        for values in (data, other):
            (fields,) = capture(make(values.reshape(2, -1)), tmp_path).arrays
            assert (tmp_path / fields.digest).read_bytes() == values.tobytes()
            found.append(Array(**vars(fields)))
        seen = difference(*found, lambda name, start, size: (tmp_path / name).read_bytes()[start : start + size])
        assert (seen.differing, seen.first[0].index) == (1, (1, 1)), found[0].dtype
        if "float" in found[0].dtype and found[0].dtype not in ("float128", "float4_e2m1fn_x2"):
            assert seen.max_ulp == 1 and seen.max_abs > 0, found[0].dtype

    return check


@pytest.mark.parametrize("name", [*PLAIN, *EXOTIC, "g", "G", "M8[s]", "m8[ns]", "S3", "U2", "V5"])
def test_numpy_dtypes(one_bit, name):
    one_bit(lambda data: data.view(name), np.dtype(name).itemsize)


@needs("torch")
def test_torch_dtypes(one_bit):
    import torch

    kinds = {kind for kind in vars(torch).values() if isinstance(kind, torch.dtype) and ".q" not in str(kind)}
    assert {torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2} <= kinds
    for kind in kinds:
        one_bit(lambda data, kind=kind: torch.from_numpy(data).view(kind), kind.itemsize)


@needs("jax")
def test_jax_dtypes(one_bit):
    import jax

    with jax.enable_x64():
        for name in (*PLAIN, "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int4", "uint4"):
            one_bit(lambda data, name=name: jax.device_put(data.view(name)), np.dtype(name).itemsize)
    assert digest(jax.random.key(0)) != digest(jax.random.key(1))
    assert digest(jax.numpy.arange(6.0).reshape(2, 3).T) == digest(np.arange(6, dtype="f4").reshape(2, 3).T)


@needs("mlx")
def test_mlx_dtypes(one_bit):
    import mlx.core as mx

    kinds = [kind for kind in vars(mx).values() if isinstance(kind, mx.Dtype)]
    assert mx.bfloat16 in kinds
    with mx.stream(mx.cpu):
        for kind in kinds:
            one_bit(lambda data, kind=kind: mx.array(data).view(kind), kind.size)
    grid, same = mx.arange(6.0).reshape(2, 3), np.arange(6, dtype="f4").reshape(2, 3)
    for view in (lambda a: a.T, lambda a: a[:, ::2], lambda a: a[0, ::-1], lambda a: a[1, 1], lambda a: a[:0]):
        assert digest(view(grid)) == digest(view(same))
    assert digest(mx.broadcast_to(grid[0, 1], (4,))) == digest(np.ones(4, "f4"))


@needs("torch")
def test_torch_layouts_are_not_bits():
    import torch

    grid, same = torch.arange(6.0, requires_grad=True).reshape(2, 3), np.arange(6, dtype="f4").reshape(2, 3)
    for view in (lambda a: a.T, lambda a: a[:, ::2], lambda a: a[1:, 1], lambda a: a[1, 1], lambda a: a[:0]):
        assert digest(view(grid)) == digest(view(same))
    assert digest(torch.ones(1).expand(4)) == digest(np.ones(4, "f4"))
    assert digest(torch.tensor([1 + 2j]).conj()) == digest(np.array([1 - 2j], "c8"))
    assert digest(torch.tensor([1 + 2j]).conj().imag) == digest(np.array([-2], "f4"))
    assert digest(torch.tensor(1.5, dtype=torch.bfloat16)) == digest(ml_dtypes.bfloat16(1.5))
    with warnings.catch_warnings(action="ignore"):
        assert digest(torch.eye(3).to_sparse_csr()) == digest(torch.eye(3).to_sparse())
        assert digest(torch.eye(3).to_sparse()) != digest((2 * torch.eye(3)).to_sparse())
        scaled = [torch.quantize_per_tensor(torch.ones(2), scale, 0, torch.qint8) for scale in (0.5, 0.25)]
    assert digest(scaled[0]) != digest(scaled[1])


def test_numpy_layouts_and_dict_order_are_not_bits():
    grid = np.arange(6.0).reshape(2, 3)
    for same in (np.asfortranarray(grid), grid.astype(">f8"), np.repeat(grid, 2, 1)[:, ::2], grid[::-1].copy()[::-1]):
        assert digest(same) == digest(grid)
    assert digest({"a": 1, 2: {"x": 1, "y": 2}}) == digest(collections.OrderedDict({2: {"y": 2, "x": 1}, "a": 1}))
    assert digest(np.ma.array([1, 2], mask=[0, 1])) == digest(np.ma.array([1, 9], mask=[0, 1]))
    padded = np.dtype([("a", "u1"), ("b", "u4")], align=True)
    assert digest(np.array([1, 7, 7, 7, 2, 0, 0, 0], "u1").view(padded)) == digest(np.array([(1, 2)], padded))


def test_type_shape_and_structure_are_bits():
    point = dataclasses.make_dataclass("Point", ["x"])
    values = [0, 0.0, -0.0, False, 0j, "", b"", "0", 2**64, 2**65, (0,), [0], [[0]], [0, None], {"0": 0}, {0: 0}]
    values += [[], (), {}, point(0), point(1), ["ab", "c"], ["a", "bc"], "\ud800", [0] * 20, [0.0] * 20, [False] * 20]
    values += [(0,) * 20, [2**64] * 20, ["a"] * 20, np.zeros(2), np.zeros((1, 2)), np.zeros(2, "i8"), np.zeros((0, 1))]
    values += [np.zeros((1, 0)), np.array([{"a": 1}]), np.array([{"a": 2}])]
    assert len(set(map(digest, values))) == len(values)


def test_what_has_no_bits_is_refused_as_an_output_and_allowed_as_an_input():
    loop = []
    loop.append(loop)
    with pytest.raises(Refusal, match=r"output a\.0 is a object"):
        capture({"a": [object()]})
    with pytest.raises(Refusal, match="nests deeper"):
        capture(loop)
    assert fingerprint((object(), loop, 1)) == fingerprint((object(), loop, 1)) != fingerprint((object(), loop, 2))

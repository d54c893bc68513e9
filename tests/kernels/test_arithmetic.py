"""The arithmetic model against independent computations, and its costs and simulations against worked examples."""

import re

import numpy as np
import pytest

from kernels.arithmetic import serving
from kernels.arithmetic.problems import ALPHABET, encode, problems
from kernels.arithmetic.serving import Request
from tests.support import needs

with_jax = needs("jax")


def float64_logits(weights, tokens):
    """For the token after one sequence: a position and a head at a time, with no mask and no cache."""

    def wide(array):
        return np.asarray(array, np.float64)

    def norm(x, gain):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * wide(gain)

    x = wide(weights["tokens"])[tokens] + wide(weights["positions"])[: len(tokens)]
    for layer in weights["layers"]:
        normed, heads = norm(x, layer["attention_gain"]), []
        for head in range(layer["qkv"].shape[2]):
            q, k, v = (normed @ wide(layer["qkv"])[:, part, head] for part in range(3))
            scores = [np.exp(k[: t + 1] @ q[t] / np.sqrt(q.shape[1])) for t in range(len(tokens))]
            heads.append([row @ v[: len(row)] / row.sum() for row in scores])
        x = x + np.concatenate(heads, axis=1) @ wide(layer["out"])
        up = norm(x, layer["mlp_gain"]) @ wide(layer["up"])
        x = x + up / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (up + 0.044715 * up**3))) @ wide(layer["down"])
    return norm(x[-1], weights["gain"]) @ wide(weights["head"])


@pytest.fixture(scope="module")
def model():
    """No two sizes are equal, so a swapped axis can't pass. With the tokens and logits of decoding in float64."""
    from kernels.arithmetic.model import Size, random_weights

    size, prompts = Size(layers=2, width=35, heads=5, mlp=52), [encode(problem) for problem in problems(4)]
    weights, sequences, logits = random_weights(size, seed=1), [list(prompt) for prompt in prompts], []
    for sequence in sequences:
        for _ in range(19):
            logits.append(float64_logits(weights, sequence))
            sequence.append(logits[-1].argmax())
    return size, weights, np.array(prompts, np.int32), np.array(sequences)[:, 9:], np.reshape(logits, (4, 19, -1))


@with_jax
@pytest.mark.parametrize(("name", "steps"), [("jit_step", 19), ("jit_full", 19), ("kv_cache", 19), ("growing", 2)])
def test_decoders_match_float64(model, name, steps):
    from kernels.arithmetic import decoding

    _, weights, prompts, tokens, logits = model
    output = getattr(decoding, name)(weights, prompts, steps)
    np.testing.assert_array_equal(output["tokens"], tokens[:, :steps])
    np.testing.assert_allclose(output["logits"], logits[:, :steps], rtol=0, atol=1e-5)


@with_jax
def test_cached_matches_uncached_on_tokens_that_vary(model):
    from kernels.arithmetic.decoding import kv_cache, score

    _, weights, prompts, _, _ = model
    cached = kv_cache(weights, prompts, 19)
    np.testing.assert_allclose(cached["logits"], score(weights, prompts, cached["tokens"]), rtol=0, atol=1e-5)
    rows = np.asarray(cached["tokens"]).tolist()
    assert len({tuple(row) for row in rows}) == 4
    assert min(len(set(row)) for row in rows) >= 6
    with pytest.raises(ValueError, match="room for 1 to 19 steps, not 20"):
        kv_cache(weights, prompts, 20)


@with_jax
def test_int8_is_the_model_with_each_weight_rounded_to_half_a_step(model):
    import jax

    from kernels.arithmetic.decoding import kv_cache
    from kernels.arithmetic.model import MATRICES, quantise

    _, weights, prompts, _, _ = model
    packed, layers = quantise(jax.device_put(weights)), []
    for ours, theirs in zip(packed["layers"], weights["layers"], strict=True):
        layers.append(
            theirs | {name: np.asarray(ours[name].values) * np.asarray(ours[name].scales) for name in MATRICES}
        )
        for name in MATRICES:
            assert ours[name].values.dtype == np.int8
            assert (np.abs(layers[-1][name] - theirs[name]) <= np.abs(theirs[name]).max(0) / 253.9).all()
    output = jax.device_get(kv_cache(packed, prompts))
    expected = float64_logits(weights | {"layers": layers}, [*prompts[0], *output["tokens"][0, :-1]])
    np.testing.assert_allclose(output["logits"][0, -1], expected, rtol=0, atol=1e-5)


@with_jax
def test_what_a_gpu_is_given_has_no_tf32_and_no_scatter(model):
    from kernels.arithmetic.decoding import jit_full, kv_cache

    _, weights, prompts, _, _ = model
    for decoder in (jit_full, kv_cache):
        text = decoder.trace(weights, prompts, 19).lower(lowering_platforms=("cuda",)).as_text()
        products = [line for line in text.splitlines() if "dot_general" in line]
        assert len(products) >= 13
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
        assert "scatter" not in text


@with_jax
def test_costs_match_the_traced_program(model):
    import jax

    from kernels.arithmetic.costs import cache_bytes, decoding_operations
    from kernels.arithmetic.decoding import jit_full, kv_cache
    from kernels.arithmetic.model import Size, empty_cache, random_weights

    def operations(jaxpr):
        total = 0
        for step in jaxpr.eqns:
            if step.primitive.name == "dot_general":
                summed = np.take(step.invars[0].aval.shape, step.params["dimension_numbers"][0][0])
                total += 2 * step.outvars[0].aval.size * int(summed.prod())
            elif "jaxpr" in step.params:
                total += step.params.get("length", 1) * operations(step.params["jaxpr"])
        return total

    size, weights, prompts, _, _ = model
    for way, decoder in (("padded", jit_full), ("cached", kv_cache)):
        assert operations(decoder.trace(weights, prompts, 19).jaxpr) == 4 * decoding_operations(size, way)
    assert cache_bytes(size, 3, 4) == sum(part.nbytes for part in jax.tree.leaves(empty_cache(weights, 3, 27)))
    # Without layers' attention, work is positions: 9 + 10 + … + 27 of them against 27.
    wide = Size(layers=1, width=1 << 20, heads=1, mlp=1)
    assert decoding_operations(wide, "growing") / decoding_operations(wide, "cached") == pytest.approx(342 / 27, 1e-4)
    full = random_weights(Size(layers=6, width=384, heads=6, mlp=1536))
    assert 10.6e6 < sum(weight.size for weight in jax.tree.leaves(full)) < 10.7e6


def test_problems_are_nine_characters_over_all_five_operators():
    found = [re.fullmatch(r"\d{3}(\+ |- |\* |//|% )\d{3}=", problem) for problem in problems(100)]
    assert len({match[1] for match in found}) == 5
    assert "".join(ALPHABET[token] for token in encode("123+ 456=")) == "123+ 456="


def test_batching_and_paging_on_a_worked_example():
    queue = [Request("123+ 456=", steps) for steps in (5, 1, 1, 3)]
    # Two slots. Static: 5 steps, then 3. Continuous: the last three follow each other beside the first.
    assert serving.static_batching(queue, slots=2) == {"useful": 10, "spent": 16}
    assert serving.continuous_batching(queue, slots=2) == {"useful": 10, "spent": 10}
    # In the fifth step they hold 13 and 11 positions.
    assert serving.paged_cache(queue, page=4, slots=2) == {"useful": 24, "spent": 16 + 12}
    assert serving.reserved_cache(queue, slots=2) == {"useful": 24, "spent": 2 * 27}


def test_prefix_caching_on_a_worked_example():
    queue = [Request(prompt, 1) for prompt in ("123+ 456=", "123- 456=", "123+ 456=")]
    assert serving.full_prefill(queue) == {"useful": 16, "spent": 27}
    assert serving.prefix_caching(queue) == {"useful": 16, "spent": 9 + 6 + 1}
    # With room for one prompt, the second leaves only "123" of the first.
    assert serving.prefix_caching(queue, kept=8) == {"useful": 16, "spent": 9 + 6 + 6}

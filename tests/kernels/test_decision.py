"""The decision model against independent computations, and its study against planted faults."""

import runpy
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import REPO, needs

pytestmark = needs("mlx")

STUDY = "studies/decision_cache.py"
STAGES = ("fork", "decoder", "vocab_projection", "extract")


def awkward(embedded, lengths=(7, 3, 9, 1), sharing=3):
    """A model with two KV heads, a prefix, and questions of unequal lengths."""
    import mlx.core as mx

    from kernels.decision.model import Config, random_model
    from kernels.decision.questions import random_prefix, random_question

    mx.random.seed(1)
    config = Config(5, sharing, 64, 4, 2, 8, 96, 301, 32)
    kinds = zip(("choice", "boolean", "boolean", "score"), lengths, (3, 2, 2, 3), strict=True)
    questions = [random_question(config, *kind) for kind in kinds]
    return random_model(config), random_prefix(config, 11, embedded=embedded), questions


def answered(model, cache, questions, trim):
    from kernels.decision.questions import branch

    return {
        name: np.array(value) for name, value in dict(branch(model, cache, questions, trim=trim))["extract"].items()
    }


def dense(matrix):
    codes = (np.array(matrix.codes)[..., None] >> np.arange(0, 32, 4, dtype=np.uint32)) & 15
    scales, biases = (np.array(part, np.float64)[..., None] for part in (matrix.scales, matrix.biases))
    return (codes.reshape(*scales.shape[:2], -1) * scales + biases).reshape(len(codes), -1)


def norm(x, gain):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * np.array(gain, np.float64)


def rotated(x):
    """(positions, heads, size), each pair of channels as a complex number."""
    half = x.shape[-1] // 2
    angles = np.arange(len(x))[:, None, None] * 10_000.0 ** (-np.arange(half) / half)
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def float64_logits(model, prefix, question):
    """One pass over prefix and suffix, with nothing of MLX but the weights' bits."""
    config, table = model.config, dense(model.embedding)
    scaled = table * np.sqrt(config.width)
    start = np.array(prefix[0], np.float64) if prefix.ndim == 3 else scaled[np.array(prefix[0])]
    x = np.concatenate([start, scaled[np.array(question.tokens)]])
    heads, seen = (len(x), -1, config.head_size), np.tri(len(x), dtype=bool)
    for index, layer in enumerate(model.layers):
        h = norm(x, layer.norms[0])
        if index < config.layers - config.sharing:
            keys = rotated(norm((h @ dense(layer.kv.key).T).reshape(heads), layer.kv.key_norm))
            values = (h @ dense(layer.kv.value).T).reshape(heads)
        queries, mixed = rotated(norm((h @ dense(layer.query).T).reshape(heads), layer.query_norm)), []
        for head in range(config.heads):
            group = head // (config.heads // config.kv_heads)
            scores = queries[:, head] @ keys[:, group].T / np.sqrt(config.head_size)
            mixed.append(softmax(np.where(seen, scores, -np.inf)) @ values[:, group])
        x = x + norm(np.hstack(mixed) @ dense(layer.out).T, layer.norms[1])
        gate, up = (norm(x, layer.norms[2]) @ dense(matrix).T for matrix in (layer.gate, layer.up))
        gelu = gate / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3)))
        x = x + norm((gelu * up) @ dense(layer.down).T, layer.norms[3])
    return 30 * np.tanh(table @ norm(x[-1], model.norm) / 30)


@pytest.mark.parametrize("trim", [False, True])
@pytest.mark.parametrize("embedded", [False, True])
def test_branches_match_float64(embedded, trim):
    from kernels.decision.questions import branch, prefill

    model, prefix, questions = awkward(embedded, lengths=(7, 5, 9, 6))
    stages = dict(branch(model, prefill(model, prefix), questions, trim=trim))
    assert tuple(stages) == STAGES
    assert stages["decoder"].shape == (4, 5 if trim else 9, 64)
    logits = [float64_logits(model, prefix, question) for question in questions]
    np.testing.assert_allclose(np.array(stages["vocab_projection"]), logits, atol=1e-4)

    choice, first, second, score = (softmax(row[np.array(q.codes)]) for row, q in zip(logits, questions, strict=True))
    found = {name: np.array(value) for name, value in stages["extract"].items()}
    np.testing.assert_allclose(found["probabilities"], [choice, [*first, 0], [*second, 0], score], atol=2e-5)
    np.testing.assert_allclose(found["answers"], [choice.argmax(), first[1], second[1], score @ [0, 1, 2]], atol=4e-5)
    assert list(found["winners"]) == [row.argmax() for row in (choice, first, second, score)]


@pytest.mark.parametrize("trim", [False, True])
@pytest.mark.parametrize(
    ("embedded", "lengths", "sharing"), [(False, (7, 3, 9, 1), 3), (True, (4, 4, 4, 4), 4), (True, (8, 6, 8, 8), 0)]
)
def test_branches_match_uncached_passes_in_any_order_and_leave_the_cache_alone(embedded, lengths, sharing, trim):
    from kernels.decision.questions import prefill, uncached

    model, prefix, questions = awkward(embedded, lengths, sharing)
    cache = prefill(model, prefix)
    before = np.array(cache)
    assert before.shape == (5 - sharing, 2, 1, 2, 11, 8)
    expected = {name: np.array(value) for name, value in uncached(model, prefix, questions).items()}
    for order in map(list, permutations(range(4))):
        for name, found in answered(model, cache, [questions[i] for i in order], trim).items():
            np.testing.assert_allclose(found, expected[name][order], atol=2e-5)
    for row, question in enumerate(questions):
        np.testing.assert_allclose(
            answered(model, cache, [question], trim)["answers"], expected["answers"][row], atol=2e-5
        )
    assert np.array(cache).tobytes() == before.tobytes()


def test_a_fork_is_a_copy():
    from kernels.decision.questions import fork, prefill

    model, prefix, _ = awkward(False)
    cache = prefill(model, prefix)
    for forked, own in zip(fork(cache, 4)[0], cache[0], strict=True):
        rows = np.asarray(forked)
        assert (rows == np.array(own)).all()
        assert not np.shares_memory(rows[0], rows[1])


@pytest.mark.parametrize(("prefix", "length"), [("text", 50), ("embeddings", 431)])
def test_the_full_profile_has_the_published_shapes(prefix, length):
    """MLX is lazy, so this builds the graph and computes none of it."""
    from kernels.decision.model import random_model
    from kernels.decision.questions import random_prefix, random_question

    study = runpy.run_path(REPO / STUDY)
    config, small = study["SIZES"]["full"], study["SIZES"]["small"]
    assert small.sharing / small.layers == config.sharing / config.layers
    model = random_model(config)
    assert [layer.kv is None for layer in model.layers] == [False] * 15 + [True] * 20
    assert model.layers[0].up.codes.nbytes == 6144 * 1536 // 2

    context = random_prefix(config, study["PREFIXES"][prefix], embedded=prefix == "embeddings")
    inputs = study["prefilled"](model, context, [random_question(config, *kind) for kind in study["QUESTIONS"]])
    assert study["cache_bytes"](inputs) == 15 * 2 * length * 256 * 4
    for variant, window in (("full", 111), ("trimmed", 13)):
        stages = dict(study[variant](*inputs))
        assert [(keys.shape, values.shape) for keys, values in stages["fork"]] == [((4, 1, length, 256),) * 2] * 15
        assert stages["decoder"].shape == (4, window, 1536)
        assert str(stages["decoder"].dtype).endswith("float32")
        assert stages["vocab_projection"].shape == (4, 262_144)
        assert stages["extract"]["probabilities"].shape == (4, 3)


def test_the_share_of_decoder_time_is_paired():
    """The machine ran at half speed in most of the rounds of `trimmed`, which is twice as fast in any one."""
    figures = {"stage:decoder": 0.08, "cache_bytes": 8, "probability_change": 0.1, "winners_match": 0.0}
    case = {"case": {"prefix": "text"}, "seconds": 0.1}
    full = SimpleNamespace(variant="full", speedup=None, figures=figures, **case)
    trimmed = SimpleNamespace(variant="trimmed", speedup=2.0, figures=figures | {"stage:decoder": 0.06}, **case)
    (row,) = runpy.run_path(REPO / STUDY)["trimming"]([full, trimmed])
    assert (row["share of decoder time"], row["winners match"]) == (pytest.approx(30 / 80), False)


def figures(cell):
    return {figure["name"]: figure for figure in cell["figures"]}


@pytest.mark.parametrize(
    ("file", "old", "new", "wrong"),
    [
        # Both variants alike, so they still agree with each other.
        ("model.py", "past[0][0].shape[2] if", "past[0][0].shape[2] - 1 if", {"full", "trimmed"}),
        ("model.py", "offset + x.shape[1] - window", "offset + max(0, x.shape[1] - window - 1)", {"trimmed"}),
    ],
)
def test_an_off_by_one_is_wrong_even_with_no_golden(project, file, old, new, wrong):
    project.watchd("init", "--example", "decision_cache", expect=0)
    project.edit(STUDY, "study = Study(", "study = Study(timed=False,")
    project.edit(f"kernels/decision/{file}", old, new)
    results = project.trigger("--case", "prefix=text", expect=1).json["results"]
    assert {cell["variant"] for cell in results if cell["outputs"]["verdict"] == "wrong"} == wrong
    assert all(cell["became_golden"] == (cell["variant"] not in wrong) for cell in results)


def test_the_study_reports_its_figures_and_names_the_stage_with_extra_work(project):
    project.watchd("init", "--example", "decision_cache", expect=0)
    project.edit(STUDY, ", 111, ", ", 11, ")  # short questions, for quick rounds
    project.edit(STUDY, ", 99, ", ", 9, ")
    project.edit(
        STUDY, "study = Study(", "from watchd.worker.timing import warmup\nwarmup.PROBE_CALLS = 16\nstudy = Study("
    )
    first = project.trigger("--case", "prefix=text", "--budget", "1", expect=0)
    stages, trimming = (summary["rows"] for summary in first.json["studies"][0]["summaries"])
    assert [row["variant"] for row in stages] == ["full", "trimmed"]
    assert all(row[name] > 0 for row in stages for name in ("prefill", *STAGES))
    assert trimming[0]["prefix cache bytes"] == 3 * 2 * 50 * 16 * 4
    assert trimming[0]["largest change in probability"] < 1e-4
    assert trimming[0]["winners match"] is True

    # The same bits, from the last of many projections.
    work = "    logits = vocab_projection(model, hidden[mx.arange(len(questions)), last])  # (B, V)\n"
    project.edit("kernels/decision/questions.py", work, f"    for _ in range(10):\n    {work}        mx.eval(logits)\n")
    run = project.trigger("--case", "prefix=text", "--variant", "trimmed", "--budget", "120", expect=1)
    cell = run.cell("trimmed")
    assert (cell["latency"]["verdict"], cell["outputs"]["verdict"]) == ("slower", "exact")
    assert [stage for stage in STAGES if figures(cell)[f"stage:{stage}"]["verdict"] == "slower"] == ["vocab_projection"]

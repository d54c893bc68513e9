"""The shipped drafter screens, as a user runs them."""

from tests.support import needs

pytestmark = needs("torch", "triton")


def test_a_screen_tells_which_candidates_keep_the_bits_and_catches_a_wrong_one(project):
    project.watchd("init", "--example", "drafter", expect=0)
    project.edit("studies/_drafter.py", '"timed": not INTERPRETED', '"timed": False')
    project.edit("kernels/drafter/plain.py", "sinks.repeat(T)", "sinks.repeat_interleave(T)")
    run = project.trigger("drafter_attention", "drafter_mgemm", expect=1)
    assert run.cell("torch")["outputs"]["verdict"] == "wrong"
    assert run.cell("r16_c256_k32_w8")["outputs"]["verdict"] == "new"
    assert run.json["studies"][1]["summaries"][0]["rows"] == [{"candidate": "one_call", "bit-equal": "1 of 1"}]


def test_the_reply_is_checked_in_eighty_cases_whose_cache_really_hits_or_misses():
    import inspect

    import torch

    from studies import drafter_reply

    assert len([case for case in drafter_reply.study.profiles["full"] if "gap_ms" not in case]) == 80
    for cache in ("hit", "miss"):
        step = drafter_reply.inputs("small", "picks", 2, 3, True, cache)
        held = inspect.getclosurevars(step).nonlocals
        looked_up = torch.cat([held["batch"].last, step().ids[:, :-1].flatten()]).long()
        assert (held["bias"].places[looked_up] >= 0).tolist() == [cache == "hit"] * 6

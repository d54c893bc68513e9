"""The pretrained example, on the real model. Its first run downloads about 350 MB."""

import subprocess
import sys

from tests.support import needs

pytestmark = needs("torch", "transformers")

FORGETFUL = """

@study.variant(atol={"logits": 2e-3})
def forgetful(model, prompt, new_tokens):
    logits, _ = prefill(model, prompt)
    return decode(model, logits, prefill(model, prompt[:, :-1])[1], new_tokens)
"""


def test_the_example_checks_cached_decoding_and_asks_the_hub_only_for_what_it_lacks(project, receiver):
    from huggingface_hub import try_to_load_from_cache

    project.watchd("init", "--example", "distilgpt2", expect=0)
    if not all(try_to_load_from_cache("distilbert/distilgpt2", name) for name in ("model.safetensors", "merges.txt")):
        download = "import decoding; decoding.load('distilbert/distilgpt2')"
        subprocess.run([sys.executable, "-c", download], cwd=project.root, check=True)
    project.edit("studies/distilgpt2.py", "    context=", "    timed=False,\n    context=")
    with (project.root / "studies/distilgpt2.py").open("a") as study:
        study.write(FORGETFUL)

    run = project.trigger(env={"HF_ENDPOINT": receiver.url("")}, expect=1)
    verdicts = [run.cell(name)["outputs"]["verdict"] for name in ("uncached", "cached", "forgetful")]
    assert verdicts == ["new", "new", "wrong"]
    assert run.cell("cached")["reference"]["max_abs"] < 2e-3
    assert [one["output"] for one in run.cell("forgetful")["outputs"]["differences"]] == ["tokens", "logits"]
    assert not receiver.requests

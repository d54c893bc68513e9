"""Names of timed calls, and what is read of their results. No worker runs."""

import datetime
import decimal
import importlib
import sys
import textwrap

import numpy as np
import pytest

from watchd.worker.adopted import naming
from watchd.worker.adopted.readable import Reading
from watchd.worker.adopted.writes import Snapshot
from watchd.worker.patching import on_import
from watchd.worker.preloading import ImportWatch

NAMED = {
    "for n in (1, 2):\n for provider in 'ab':\n  ms = timer(lambda: len([n]))": ["a n=1", "b n=1", "a n=2", "b n=2"],
    "for i, (m, n) in enumerate([(1, 2)]):\n timer(lambda: max(m, n))": ["max m=1 n=2"],
    "for old in (1,):\n pass\nfor shape in [(3, 4)]:\n timer(print)": ["print shape=3x4"],
    "sizes = [5, 6]\nfor i in range(len(sizes)):\n timer(print)": ["print sizes=5", "print sizes=6"],
    "n = 1\nwhile n < 3:\n timer(print)\n n *= 2": ["print n=1", "print n=2"],
    "[timer(lambda: abs(n)) for n in (1, 2)]": ["abs n=1", "abs n=2"],
    "for config in [{'m': 1, 'causal': True}]:\n timer(print)": ["print m=1 causal=true"],
    "for name, f in {'fast': abs}.items():\n timer(lambda: f(1))": ["fast"],
    "for mode in ('abs', 'other'):\n for impl in 'a':\n  timer(abs)": ["a mode=abs", "a mode=other"],
    "for f in (abs, str):\n timer(f)": ["abs", "str"],
    "timer(lambda: abs(1)), timer(lambda: round(2, ndigits=1))": ["abs(1)", "round(2,ndigits=1)"],
    "n = 3\ntimer(lambda: abs(n))\nn = 4\ntimer(lambda: abs(n))": ["abs n=3", "abs n=4"],
    "def us(f, *args):\n return timer(lambda: f(*args))\nus(abs, 1)\nus(str, 1)": ["abs args=1", "str args=1"],
    "def norm(size, eps, base, rep, wide=False):\n timer(print)\n"
    "for n in (8,):\n norm(n, 0.5, base=n / 7, rep=3)\n norm(n, 0.5, n / 7, 3, True)": [
        "norm.print n=8 eps=0.5",
        "norm.print n=8 eps=0.5 wide=true",
    ],
    "def sweep(kind):\n for n in (1,):\n  timer(print)\nsweep('a')\nsweep('b')": [
        "sweep.print kind=a n=1",
        "sweep.print kind=b n=1",
    ],
}


@pytest.mark.parametrize("script", NAMED)
def test_a_call_is_named_by_its_loops_and_arguments_wherever_its_lines_are(script, tmp_path, monkeypatch):
    monkeypatch.setattr(naming, "build_root", lambda: f"{tmp_path}/")
    monkeypatch.setattr("watchd.worker.adopted.writes.build_root", lambda: f"{tmp_path}/")
    for number, text in enumerate((script, f"extra = 9\n\n{script}")):
        labels, path = [], tmp_path / f"bench{number}.py"

        def timer(call, labels=labels):
            labels.append(naming.names_of(naming.frames_of(sys._getframe(1)), call)[0].label)
            return 0.123

        path.write_text(textwrap.dedent(text))
        exec(compile(path.read_text(), path, "exec"), {"__name__": "__main__", "__file__": str(path), "timer": timer})
        assert labels == NAMED[script]


def test_results_are_read_as_far_as_they_stand_for_values():
    day, loop = datetime.date(2020, 1, 2), []
    loop.append(loop)
    assert Reading({1: (day, {decimal.Decimal("1.5")})}).value == {"1": (repr(day), ["Decimal('1.5')"])}
    assert (Reading([1, object()]).value, "a part" in Reading([1, object()]).unread) == ([1, None], True)
    assert (Reading([object()]).value, Reading(loop).value) == (None, None)
    assert "too many parts" in Reading(loop).unread
    many = [{"a": n, "b": "x"} for n in range(30_000)]
    assert Reading(many).value == Reading([dict(reversed(one.items())) for one in many]).value
    assert Reading(many).value != Reading([*many[:-1], {"a": 0, "b": "x"}]).value


def test_what_a_closure_writes_is_taken_back():
    class Model:
        weight, state = np.ones(3), None

    model, read_only = Model(), np.arange(3.0)
    model.state = {"sum": np.zeros(3)}

    def step():
        model.state["sum"] += read_only

    snapshot = Snapshot([lambda: step()])
    step()
    snapshot.keep_written()
    step()
    snapshot.restore()
    assert (len(snapshot.arrays), model.state["sum"].tolist()) == (1, [0, 0, 0])


def test_a_framework_that_is_changed_as_it_loads_is_still_noted_for_the_fork_server(tmp_path, monkeypatch):
    (tmp_path / "optax.py").write_text("seed = None")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [watch := ImportWatch(), *sys.meta_path])
    on_import("optax", lambda module: setattr(module, "seed", 0))
    importlib.import_module("optax")
    assert (sys.modules.pop("optax").seed, [one.module for one in watch.imports]) == (0, ["optax"])

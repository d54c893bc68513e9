"""What comes back from a machine is data, and is held to what was asked."""

import io
import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import opened
from tests.support.scripted import MACHINE, report_of, timed
from watchd.errors import BadInput, Failure
from watchd.records.requests import Options, Workload
from watchd.remote import bootstrap, bundle, client
from watchd.remote.links import Lost
from watchd.remote.protocol import MAGIC, Diagnosed, Ended, Logged, Measure, Measured, Opened

REPORT = report_of(timed())
BUILD, (STUDY,) = REPORT.run.build, REPORT.studies
TASK = Measure(Workload(Options(), ("norm",), BUILD.source))
ENTRY = '[[machine]]\nname = "far"\nkind = "ssh"\n'


@pytest.fixture
def receive(project):
    project.write("watchd.toml", ENTRY)
    context = SimpleNamespace(
        project=opened(project), machine=opened(project).machine("far"), logs=project.root / "logs"
    )

    def answers(*frames):
        lines = [frame if isinstance(frame, bytes) else msgspec.json.encode(frame) for frame in frames]
        return list(client._answers(context, TASK, iter([MAGIC, *(line + b"\n" for line in lines)])))

    return answers


def test_a_machine_chooses_neither_its_name_nor_commands_nor_paths(project, receive):
    forged = replace(BUILD, source=replace(BUILD.source, commands=("rm -rf ~",), digest="../../x"))
    first, second = receive(Opened(MACHINE, forged), Logged("../../out", "text"), Measured(STUDY), Ended())
    assert (first.machine.name, first.build.source, second.report) == ("far", BUILD.source, STUDY)
    assert [path.name for path in (project.root / "logs").iterdir()] == [".._.._out.log"]


@pytest.mark.parametrize(
    ("frame", "complaint"),
    [
        (pickle.dumps(print), "could not be read"),
        (b'{"type": "Ended", "more": ' + b"[" * 100_000, "could not be read"),
        (Diagnosed(()), "not asked"),
        (Measured(replace(STUDY, study="other")), "not asked"),
        (Opened(MACHINE, replace(BUILD, source=replace(BUILD.source, lock="../../etc/passwd"))), "malformed digest"),
    ],
    ids=["pickle", "nesting", "another task", "another study", "a path"],
)
def test_a_wrong_answer_is_refused(receive, frame, complaint):
    with pytest.raises(Failure, match=complaint):
        receive(frame, Ended())


def test_answers_that_break_off_are_no_finished_run(receive):
    with pytest.raises(Lost):
        receive(Opened(MACHINE, BUILD), Measured(STUDY))


def test_hosts_that_share_a_home_may_land_at_once(tmp_path, monkeypatch):
    archive = io.BytesIO()
    bundle.pack({"bundles/code/a.py": b"a"}, archive, SimpleNamespace(tick=lambda: None))

    def after_another(path, target):
        shutil.copytree(path, target)
        return rename(path, target)

    rename, listed = Path.rename, Path.iterdir
    monkeypatch.setattr(Path, "rename", after_another)
    monkeypatch.setattr(Path, "iterdir", lambda path: [*listed(path), path / ".incoming-of-another"])
    bootstrap.put(tmp_path, {"bundles": ["code"]}, io.BytesIO(archive.getvalue()))
    monkeypatch.undo()
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.glob("bundles/**/*")] == [
        "bundles/code",
        "bundles/code/a.py",
    ]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.binary(max_size=40).filter(lambda text: b"watchd" not in text),
    st.lists(st.binary(max_size=20)),
    st.integers(1, 30),
)
def test_lines_survive_a_login_banner_and_any_cut(banner, texts, size):
    lines = [text.replace(b"\n", b"") for text in texts]
    whole = banner + MAGIC + b"".join(line + b"\n" for line in lines) + b"half a line"
    pieces = (whole[start : start + size] for start in range(0, len(whole), size))
    assert list(client._lines(pieces, 1000)) == [line for line in lines if line]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f'{ENTRY}host = "-oProxyCommand=x"', "start with a dash"),
        (f'{ENTRY}partition = "gpu"', "kind slurm, not ssh"),
        (ENTRY + ENTRY.replace("far", "FAR"), "both called"),
        (ENTRY.replace("far", "../far"), "letters, digits"),
        (f'{ENTRY}[[schedule]]\ncron = "@daily"\nmachines = ["fra"]', "unknown machine 'fra'"),
        (f'{ENTRY}studies = ["a"]\n[[schedule]]\ncron = "@daily"\nstudies = ["b"]', "none of its machines takes"),
        ("".join(ENTRY.replace("far", f"m{number}") for number in range(151)), "can have 150"),
    ],
    ids=range(7),
)
def test_a_bad_entry_is_named(project, text, complaint):
    project.write("watchd.toml", text)
    with pytest.raises(BadInput, match=complaint):
        opened(project)

"""No secret is shown or stored. Those of the settings are not handed to a study either."""

import base64
import json
import shlex
from urllib.parse import quote, quote_plus

import duckdb
import pytest

from tests.support import constant_study, opened, run_here
from watchd.config.privacy import Secrets, secrets_of
from watchd.config.settings_file import parse_settings
from watchd.host.processes import LOG_HEAD, LOG_TAIL, Log
from watchd.text.redaction import clipped, secrets_in

KEY = base64.b64encode(b"a key of thirty-two bytes, or so").decode()


def everything_kept(project):
    """Every file under .watchd and baselines, and every row: the database file itself is compressed."""
    folders = (project.root / ".watchd", project.root / "baselines")
    kept = {str(path): path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}
    with duckdb.connect(project.root / ".watchd/watchd.duckdb", read_only=True) as database:
        for (table,) in database.execute("SHOW TABLES").fetchall():
            kept[table] = repr(database.execute(f"FROM {table}").fetchall()).encode()
    return kept


def test_no_secret_is_shown_or_kept(project, receiver):
    inline, named, beat = (receiver.url(f"/hook/s3cr3t-{name}") for name in ("inline", "named", "beat"))
    env = {"HOOK": named, "HOOK_KEY": KEY, "COPY": f"curl {named}", "HARMLESS": "plain-to-see"}
    settings = project.write(
        "watchd.toml",
        f"""
        build.commands = ["env | tee env.txt"]
        heartbeat.url = "{beat}"
        webhook = [{{ url = "{inline}" }}, {{ kind = "json", url_env = "HOOK", secret_env = "HOOK_KEY" }}]
        """,
    )
    project.write(".env", f"HOOK={named}")
    project.write("deploy.sh", f"curl {inline}")
    project.write(
        "studies/nosy.py", constant_study("os.environ.get('HOOK', '')", before="import os\nprint(os.environ)")
    )
    clumsy = (
        f"text = open({str(settings)!r}).read()\nprint(text)\ndef fail():\n    raise ValueError(text.split('url')[1])"
    )
    project.write("studies/clumsy.py", constant_study("fail()", before=clumsy))
    receiver.script = [404, "drop"]
    commands = (["trigger"], ["status"], ["logs"], ["doctor"], ["alerts", "test"], ["baseline", "export", "--sources"])
    outcomes = [project.watchd(*command, env=env) for command in commands]
    seen = {" ".join(c): (outcome.out + outcome.err).encode() for c, outcome in zip(commands, outcomes, strict=True)}
    seen |= everything_kept(project) | {f"message {i}": request.body for i, request in enumerate(receiver.requests)}
    assert b"plain-to-see" in seen["logs"]
    assert b"[secret]" in seen["results"]
    assert [place for place, data in seen.items() if b"s3cr3t" in data or KEY.encode() in data] == []


def test_credentials_in_a_source_url_are_never_shown(project, receiver):
    receiver.script = [404] * 9
    url = receiver.url("/team/kernels.git").replace("//", "//ada:s3cr3t%40pass@")
    project.write("watchd.toml", f'source.repo = "{url}"\nwebhook.url = "{receiver.url("/hook")}"')
    outcomes = [project.watchd("trigger", expect=3), project.watchd("status"), project.watchd("logs")]
    assert "/team/kernels.git" in outcomes[0].out
    seen = everything_kept(project) | {i: (outcome.out + outcome.err).encode() for i, outcome in enumerate(outcomes)}
    seen["message"] = receiver.requests[-1].body
    assert b"broken" in seen["message"]
    assert [place for place, data in seen.items() if b"s3cr3t" in data] == []


@pytest.mark.parametrize(
    ("repo", "text", "shown"),
    [
        ("https://ghp_token123@example.com/r", "bad ghp_token123", "bad [secret]"),
        ("https://ada:p%40ssword@example.com/r", "bad p@ssword", "bad [secret]"),
        ("https://ada:x@example.com/r", "at https://ada:x@example.com/r", "at https://example.com/r"),
        ("ssh://benchmarks@example.com/r", "benchmarks/a.py", "benchmarks/a.py"),
    ],
)
def test_what_is_hidden_of_a_source_url(repo, text, shown):
    assert secrets_of(parse_settings(f'source.repo = "{repo}"'.encode())).redact(text) == shown


TOKEN = "hf_s3cr3t0123456789abcdefghij"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, TOKEN, TOKEN) for name in ("HF_TOKEN", "WANDB_API_KEY", "npm_config__authToken", "GH_PAT", "TOKEN_2")),
        ("PGPASSWORD", "postgres", "postgres"),
        ("MYSQL_PWD", "12345678", "12345678"),
        ("AWS_SECRET_ACCESS_KEY", "/k7MDENG/bPxRfiCY", "/k7MDENG/bPxRfiCY"),
        ("SLACK_WEBHOOK_URL", "https://example.com/T0/x", "https://example.com/T0/x"),
        ("PIP_INDEX_URL", f"https://example.com/a https://me:{TOKEN}@example.com/b", TOKEN),
        ("WEIGHTS", f"https://example.com/w?v=2&sig={TOKEN}&x=1", TOKEN),
        ("CFLAGS", f"-O2 -DLICENCE_KEY={TOKEN}", TOKEN),
        ("OPENAIKEY", TOKEN, TOKEN),
        ("DBPASS", TOKEN, TOKEN),
        ("LLVM_PASSES", "mem2reg,instcombine", None),
        ("PROXY_BYPASS", "example.com", None),
        ("TOKENIZERS_PARALLELISM", "false", None),
        ("TOKENIZER", "meta-llama/Llama-3.1-8B", None),
        ("MAX_TOKENS", "4096", None),
        ("TRAIN_TOKENS", "10000000000", None),
        ("EOS_TOKEN", "end_of_text", None),
        ("SSH_KEY_FILE", "keys/deploy.pem", None),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/google/key.json", None),
        ("SSH_AUTH_SOCK", "agent.socket", None),
        ("GIT_AUTHOR_NAME", "Ada Lovelace", None),
        ("PWD", "/nowhere/kernels", None),
        ("OLDPWD", "/nowhere/kernels", None),
        ("REMOTE", "ssh://benchmarks@example.com/r", None),
    ],
)
def test_which_variables_hold_a_secret(name, value, secret):
    assert secrets_in({name: value}) == ({secret} if secret else set())


def test_a_secret_is_cut_in_each_spelling_and_line_by_line():
    odd, line = "s3cr3t 'é\"\\/&+", "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
    hidden = Secrets(inherited=tuple(secrets_in({"A_PASSWORD": odd, "A_KEY": f"-----BEGIN-----\n{line}\n-----END"})))
    for spell in (str, repr, json.dumps, quote, quote_plus, shlex.quote, lambda text: repr(text.encode())):
        assert "s3cr3t" not in hidden.redact(spell(odd)) + hidden.redact(json.dumps(repr(odd)))
    assert hidden.redact(f"bad line {line}.") == "bad line [secret]."
    assert Secrets(inherited=("12345678",)).redact("0.12345678 as 12345678") == "0.12345678 as [secret]"


def test_no_cut_leaves_a_part_of_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert clipped(f"{'x' * 10} {TOKEN}", 24) == "xxxxxxxxxx [secret]"
    for shift in range(0, 30, 7):
        with Log(path := tmp_path / f"{shift}.log", Secrets(inherited=(TOKEN,))) as log:
            log.write(b"\n" * LOG_HEAD)
            log.write(f"{TOKEN} ".encode() * (LOG_TAIL // 10) + b"." * shift)
        assert "bytes left out" in path.read_text() and "hij" not in path.read_text() + "".join(log.last_lines())


LEAKY = """
import os
from watchd import Study
token = os.environ["HF_TOKEN"]
print(os.environ)
study = Study(timed=False, env={"PASSED_ON": token})
study.variant(lambda: [len(token), open("built").read(), os.environ["PASSED_ON"] + "%s"], name="postgres")
@study.variant
def fails():
    raise ValueError("x" * 388 + token)
@study.artefact
def notes():
    return f"signed in with {token}"
@study.artefact
def dump():
    return b"\\0" + token.encode()
@study.summary
def table(cells):
    return {"as": token}
"""


def test_studies_and_builds_get_a_token_that_nothing_keeps(project, receiver, monkeypatch):
    for name, value in {"HF_TOKEN": TOKEN, "CFLAGS": f"-DT={TOKEN}", "PGPASSWORD": "postgres"}.items():
        monkeypatch.setenv(name, value)
    commands = 'build.commands = ["echo $HF_TOKEN; printf ${#HF_TOKEN} > built; cat uses.txt"]'
    project.write("watchd.toml", f'{commands}\nwebhook.url = "{receiver.url("/hook")}"')
    project.write("uses.txt", "postgres")
    project.write("login.txt", TOKEN)
    project.write("studies/s.py", LEAKY % "")
    project.write(
        "studies/grid.py",
        constant_study(1, before="import os").replace("timed", "grid={'t': [os.environ['HF_TOKEN']]}, timed"),
    )
    report = run_here(project)
    results = {result.cell.variant: result for result in report.results}
    assert "holds a secret" in results[None].reason and results["fails"].reason.endswith("x[secret]")
    (artefact,) = results["postgres"].artefacts
    assert (
        opened(project).site / "files" / artefact.digest[:16] / "notes.txt"
    ).read_text() == "signed in with [secret]"
    project.write("studies/s.py", LEAKY % "!")
    outcome = project.trigger("s")
    assert outcome.cell("postgres")["outputs"]["verdict"] == "changed"
    seen = everything_kept(project) | {"terminal": (outcome.out + outcome.err).encode()}
    seen |= {path: path.read_bytes() for path in opened(project).blobs.iterdir()}
    seen |= {i: request.body for i, request in enumerate(receiver.requests)}
    assert [place for place, data in seen.items() if b"hf_s3cr3t" in data] == []


def test_a_name_that_the_code_spells_out_is_no_secret_and_one_that_a_study_loads_is(project, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", model := "llama-3.1-8b-instruct")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    grid = constant_study(1, before="import os").replace("timed=False", "timed=False, grid={{'model': [{}]}}").format
    project.write("studies/a.py", grid(repr(model)))
    project.write("studies/b.py", grid("os.environ['HF_TOKEN']"))
    loaded = "import os\nos.environ['API_KEY'] = 'sk-live-4711' * 2\nraise ValueError(os.environ['API_KEY'])"
    project.write("studies/c.py", loaded)
    project.commit()
    report = run_here(project)
    assert [result.status for result in report.results] == ["ok", "failed", "failed"]
    log = (project.root / ".watchd/logs" / report.run.id / "c.log").read_text()
    assert "ValueError: [secret]" in log and "sk-live-4711" * 2 not in log


def test_a_secret_in_the_key_of_an_output_or_an_input_is_kept_nowhere(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    project.write(
        "studies/s.py",
        """
        import os
        from watchd import Study

        study = Study({"place": ["input", "output", "value"]}, timed=False)
        keyed = {os.environ["HF_TOKEN"]: 1.0}
        study.setup(lambda place: {"headers": keyed if place == "input" else {"token": os.environ["HF_TOKEN"]}})
        study.variant(lambda headers, place: keyed if place == "output" else 1.0, name="kernel")
        """,
    )
    project.commit()
    run = project.trigger(expect=3)
    refusal = "studies/s.py: the key of an output holds a secret"
    assert [result["reason"] for result in run.json["results"]] == [None, refusal, None]
    assert TOKEN not in run.out + run.err
    assert not [path for path in project.root.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_a_secret_in_a_key_that_only_a_timed_call_returns_is_kept_nowhere(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    late = "{os.environ['HF_TOKEN'] if 'begin' in {frame.name for frame in traceback.extract_stack()} else 'a': 1.0}"
    project.write(
        "studies/s.py", f"import os, traceback, watchd\nstudy = watchd.Study()\nstudy.variant(lambda: {late}, name='v')"
    )
    assert project.trigger(expect=3).cell("v")["reason"] == "studies/s.py: the key of an output holds a secret"
    assert not [path for path in project.root.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]

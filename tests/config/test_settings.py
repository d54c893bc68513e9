"""watchd.toml: what it means, what it forgives, and what its errors say."""

import json
from dataclasses import fields, is_dataclass
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from watchd.config.project import shipped
from watchd.config.settings import Settings
from watchd.config.settings_file import parse_settings, read_settings
from watchd.errors import BadInput

QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=200)
HOOK = "https://hooks.slack.com/services/T0/B0/s3cr3t"
FULL = f"""
# Café's nightly watch
[source]
repo = "git@example.com:team/kernels.git"
ref = "main"
import_paths = [".", "python"]
exclude = ["notebooks/"]
data = ["checkpoints/"]

[build]
commands = ["make -C csrc"]

[measure]
threshold = 0.02
budget = 60
device = 1

[[schedule]]
cron = "0 2 * * *"
timezone = "Europe/Paris"
profile = "full"
deadline = "07:00:00"

[[webhook]]
kind = "slack"
url = "{HOOK}"

[site]
url = "https://perf.example.com"
"""
TABLES = {
    entry.name: [inner.name for inner in fields(table)]
    for entry in fields(Settings)
    for table in (entry.type, *get_args(entry.type))
    if is_dataclass(table)
}


def parse(text):
    return parse_settings(text if isinstance(text, bytes) else text.encode())


def complaint(text):
    with pytest.raises(BadInput) as caught:
        parse(text)
    assert str(caught.value).startswith("watchd.toml: ") and "\n" not in str(caught.value)
    return str(caught.value)


def test_values_and_defaults(tmp_path):
    found = parse(FULL)
    assert (found.source.import_paths, found.build.commands) == ((".", "python"), ("make -C csrc",))
    assert (found.measure.threshold, found.measure.budget, found.measure.device) == (0.02, 60, 1)
    assert (found.schedule[0].timezone, found.webhook[0].address) == ("Europe/Paris", HOOK)
    assert "s3cr3t" not in repr(found) + found.webhook[0].label
    empty = parse(read_settings(tmp_path / "absent.toml"))
    assert (empty.measure.threshold, empty.measure.timeout, empty.source.import_paths) == (0.01, 600, (".", "src"))


def test_the_starter_file_is_valid_with_its_examples_switched_on():
    lines = (shipped("templates") / "project/watchd.toml").read_text().splitlines()
    assert parse("\n".join(lines)) == Settings()
    assert parse("\n".join(line.removeprefix("# ") for line in lines[1:])).webhook


@pytest.mark.parametrize(
    "variant",
    [
        *(FULL.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        FULL.replace("\n", "\r\n"),
        FULL.replace("\n", "\r"),
        FULL.replace(" = ", "\u00a0= "),
        FULL.replace("0.02", '"2%"'),
        FULL.replace("0.02", '"2,0 %"'),
        FULL.encode("utf-16-be"),
        FULL.replace("Café's", "Ночной").encode("cp1251"),
        FULL.replace("60", '"60"'),
        FULL.replace('["make -C csrc"]', '"make -C csrc"'),
        FULL.replace("[[webhook]]", "[webhook]"),
        FULL.replace("import_paths", "Import-Paths").replace('"full"', '"Full"'),
        FULL.replace('"07:00:00"', "07:00:00"),
    ],
    ids=lambda _: "",
)
def test_what_has_one_meaning_is_forgiven(variant):
    assert parse(variant) == parse(FULL)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[measure]\ntreshold = 0.1", "[measure]: unknown key 'treshold'; did you mean 'threshold'?"),
        ("[[webhooks]]", "did you mean 'webhook'?"),
        ("threshold = 0.1", "it belongs under [measure]"),
        ("[measure]\nthreshold = 5", "for 5% write 0.05"),
        ("[measure]\nthreshold = nan", "measure.threshold"),
        ("[measure]\nbudget = 'inf'", "measure.budget"),
        ("[measure]\nbudget = 0", "measure.budget"),
        ("[measure]\nbudget = true", "measure.budget: expected a number"),
        ("[measure]\nbudget = 1\nBudget = 2", "given twice"),
        ("[measure]\n\nbudget = ", "line 3"),
        ("[source]\nref = “main”", "line 2"),
        ("[source]\ndata = ['../x']", "inside the project"),
        ("```toml\n[source]\n```", "line 1"),
        ("[source]\nrepo = ''", "can't be empty"),
        ("[source]\ndata = ['.']", "not the project itself"),
        ('[build]\ncommands = ["a\\u0000"]', "build.commands: holds a NUL"),
        ("[[schedule]]", "needs the key `cron`"),
        ("[[schedule]]\ncron = '0 25 * * *'", "bad hour"),
        ("[[schedule]]\ncron = '@daily'\ntimezone = 'Europe/Pariss'", "did you mean 'Europe/Paris'?"),
        ("[[schedule]]\ncron = '@daily'\ndeadline = '7am'", "not a time of day"),
        ("[[schedule]]\ncron = '@daily'\n" * 2, "give each its own name"),
        ("[[webhook]]", "one of url and url_env"),
        ("[measure]\nbudget = 1,000", "line 2"),
        ("[measure]\nbudget = 60s", "line 2"),
        ("[source]\nref = main", "line 2"),
        ("[source]\nref: main", "line 2"),
        ('[source]\nrepo = "..\\kernels"', "line 2"),
        ("Nightly settings\n[source]", "line 1"),
        ("[source]\nref = 'ветка'".encode("cp1251"), "source.ref: the value can't be read; save the file as UTF-8"),
        ("[measure]\nthresholds = { 'größe' = 0.1 }".encode("cp1252"), "save the file as UTF-8"),
        *((f"[measure]\nthreshold = {typed}", "line 2") for typed in ("0,02", "2%", "True")),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "[" * 40 + "]" * 40, "past 32 levels"),
        ("a." * 400_000 + "a = 1", "past 32 levels"),
        ("a = {" + "'b' . " * 100_000 + "c = 1}", "past 32 levels"),
        ("#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_names_the_file_and_the_cause(text, cause):
    assert cause in complaint(text)


@pytest.mark.parametrize(
    "text",
    [
        *(f"[[webhook]]\n{key} = '{HOOK}'" for key in ("url_env", "kind", "severity", "uri")),
        f"[[webhook]]\nurl = {HOOK}",
        *(f"[[webhook]]\nsecret = {typed}" for typed in ("s3cr3t", "'s3cr3t", "“s3cr3t”", '"s3cr3t\\q"')),
        f"[[webhook]]\nurl = '{HOOK[8:]}'",
        f"[[webhook]]\n'{HOOK}' = true",
        f"[[webhook]]\nurl = '{HOOK}'\n" * 2,
        f"[[webhook]]\nurl = '{HOOK}'\nsecret = 's3cr3t'",
        f"[[webhook]]\nurl = '{HOOK}'\nkind = 'json'\nsecret_env = 'whsec_s3cr3t+='",
        f"webhook = '{HOOK}'",
        f"['{HOOK}']\n" * 2,
        f"[[schedule]]\ncron = '{HOOK}'",
    ],
)
def test_an_error_never_repeats_a_secret(text):
    assert "s3cr3t" not in complaint(text)


def settings_or_complaint(text):
    try:
        assert isinstance(parse(text), Settings)
    except BadInput:
        assert "s3cr3t" not in complaint(text)


VALUES = st.recursive(
    st.one_of(st.text(max_size=8), st.integers(), st.floats(), st.booleans(), st.just(HOOK)).map(
        lambda value: str(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
    )
    | st.sampled_from(["2026-01-01", "07:00:00", "{}"]),
    lambda inner: inner.map("[{}]".format) | inner.map("{{ a = {} }}".format),
    max_leaves=2,
)


@pytest.mark.parametrize("table", TABLES)
@settings(QUICK, max_examples=60)
@given(data=st.data())
def test_any_value_under_any_key_gives_settings_or_a_message(table, data):
    entries = {"schedule": {"cron": "'@daily'"}, "webhook": {"url": f"'{HOOK}'"}}.get(table, {})
    entries[data.draw(st.sampled_from(TABLES[table]))] = data.draw(VALUES)
    settings_or_complaint("\n".join([f"[{table}]", *(f"{key} = {value}" for key, value in entries.items())]))


@QUICK
@given(st.integers(0, len(FULL)), st.integers(0, 5), st.binary(max_size=4))
def test_any_damage_gives_settings_or_a_message(at, length, noise):
    settings_or_complaint(FULL.encode()[:at] + noise + FULL.encode()[at + length :])

"""The package that caused a finding, and its first bad release, from a real index."""

from tests.support.wheels import add_wheel

STUDY = """
import lib, maths
from watchd import Study

study = Study(threshold=0.5)
study.variant(lambda: maths.VALUE, name="value")
study.variant(lambda: lib.work(), name="work")
"""
WORK = "import time\ndef work():\n    time.sleep({})"


def test_the_guilty_package_and_its_first_bad_release_are_found(project, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    index = tmp_path / "index"
    for name, code in (("idle", ""), ("lib", WORK.format(0.001)), ("maths", "VALUE = 1")):
        add_wheel(index, name, "1.0", code)
    project.write("requirements.txt", f"--no-index\n--find-links {index}\nidle\nlib\nmaths\n")
    project.write("watchd.toml", '[environment]\nrequirements = "requirements.txt"\n')
    project.write("studies/s.py", STUDY)
    project.trigger(expect=0)

    add_wheel(index, "idle", "2.0", "")
    add_wheel(index, "lib", "2.0", WORK.format(0.008))
    add_wheel(index, "helper", "1.0", "")
    for version, code in (("1.1", "1"), ("1.2", "1"), ("1.9", "1 / 0"), ("1.10", "1"), ("1.11", "2")):
        add_wheel(index, "maths", version, f"VALUE = {code}")
    add_wheel(index, "maths", "2.0", "import helper\nVALUE = 2", requires=["helper"])
    run = project.trigger(expect=1)
    value, work = run.cell("value")["explanation"], run.cell("work")["explanation"]
    assert value["bits_package"] == {"name": "maths", "good": "1.10", "bad": "1.11", "first": True}
    assert work["time_package"] == {"name": "lib", "good": "1.0", "bad": "2.0", "first": True}
    assert (work["time"][0]["name"], work["time"][0]["where"]) == ("lib.work", "studies/s.py:7")
    assert "maths 1.11 is the first bad release, after 1.10" in project.watchd("explain", "s").out

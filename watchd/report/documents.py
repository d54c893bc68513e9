"""Reports for other programs: JSON and JUnit XML."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import msgspec

from watchd.judge.findings.symptoms import TROUBLES, symptoms_of, verdicts_of
from watchd.records.alerts import Finding, Silence, Symptom
from watchd.records.bisections import Culprit
from watchd.records.builds import Cell, Golden, fields_of
from watchd.records.results import Result, RunReport, as_one
from watchd.report.headline import word_for
from watchd.text import phrases

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def cell_json(cell: Cell) -> dict[str, Any]:
    return {"study": cell.study or None, "case": cell.case, "variant": cell.variant}


def result_json(result: Result) -> dict[str, Any]:
    fields = msgspec.to_builtins(result)
    if result.explanation:
        del fields["explanation"]["flame"]  # it is drawn on the run's page
    hidden = ("cell", "capture", "golden_source")
    return cell_json(result.cell) | {name: value for name, value in fields.items() if name not in hidden}


def run_json(report: RunReport) -> dict[str, Any]:
    run = report.run
    studies = [
        fields_of(study, "study", "budget", "seconds", "explaining", "notes", "summaries", "gpu")
        | {"machine": run.machine.name}
        for study in report.studies
    ]
    return {
        "run": run.id,
        **fields_of(run, "state", "reason", "side", "profile"),
        "machine": run.machine.name,
        "commit": run.build and run.build.source.commit,
        "dirty": run.build and run.build.source.dirty,
        "results": [
            result_json(result) | {"machine": run.machine.name, "became_golden": result.cell.id in report.accepted}
            for result in report.results
        ],
        "studies": studies,
    }


def request_json(reports: Sequence[RunReport]) -> dict[str, Any]:
    """A run's document, with every machine's results in it. `runs` has what is each machine's own."""
    each = [run_json(report) for report in reports]
    joined = {key: [item for one in each for item in one.pop(key)] for key in ("results", "studies")}
    if len(each) == 1:
        return each[0] | joined | {"runs": each}
    return run_json(replace(as_one(reports), studies=())) | joined | {"machine": None, "runs": each}


def golden_json(golden: Golden) -> dict[str, Any]:
    return cell_json(golden.cell) | {
        **fields_of(golden, "id", "run", "time", "action", "who", "reason", "undone"),
        **fields_of(golden.build.source, "commit", "dirty"),
        "machine": golden.machine.name,
        "build": golden.build.id,
        "outputs": golden.capture.output,
    }


def symptom_json(symptom: Symptom) -> dict[str, Any]:
    own = fields_of(symptom, "kind", "severity", "text")
    return cell_json(symptom.cell) | own | {"explanation": symptom.explanation or None}


def finding_json(finding: Finding, silences: Sequence[Silence], culprit: Culprit | None = None) -> dict[str, Any]:
    own = fields_of(finding, "id", "machine", "run", "opened", "closed", "ending")
    since = {"announced": finding.announced_at, "silences": silences, "culprit": culprit}
    return symptom_json(finding.symptom) | own | since


def junit(reports: Sequence[RunReport], fail_on: Collection[str]) -> bytes:
    root = ElementTree.Element("testsuites", name="watchd")
    measured = any(result.status == "ok" for report in reports for result in report.results)
    for report in reports:
        prefix = f"{report.run.machine.name}." if len(reports) > 1 else ""
        for study in report.studies:
            name = _xml(prefix + study.study)
            suite = ElementTree.SubElement(root, "testsuite", name=name, time=f"{study.seconds:.3f}")
            for result in study.results:
                _add_case(suite, result, fail_on)
        if report.run.state == "finished" and measured:
            continue
        suite = ElementTree.SubElement(root, "testsuite", name=f"{prefix}watchd")
        case = ElementTree.SubElement(suite, "testcase", classname=f"{prefix}watchd", name="run")
        message = _xml(report.run.reason or "nothing was measured")
        ElementTree.SubElement(case, "error", type=report.run.state, message=message)
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    data: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return data + b"\n"


def _add_case(suite: ElementTree.Element, result: Result, fail_on: Collection[str]) -> None:
    cell = result.cell
    name = cell.label.removeprefix(f"{cell.study}/")
    case = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=_xml(name))
    symptoms = "; ".join(f"{symptom.kind}: {symptom.text}" for symptom in symptoms_of(result))
    message = _xml(symptoms or result.reason or word_for(result))
    if not result.advisory and (failing := sorted(verdicts_of(result) & set(fail_on))):
        ElementTree.SubElement(case, "failure", type=failing[0], message=message)
    elif not result.advisory and result.status in TROUBLES:
        ElementTree.SubElement(case, "error", type=result.status, message=message)
    elif result.status != "ok":
        ElementTree.SubElement(case, "skipped", message=message)
    if result.latency:
        said = f"{result.latency.verdict} {phrases.latency(result.latency, result.interpreted)}"
        ElementTree.SubElement(case, "system-out").text = _xml(said)


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "?", phrases.printable(text))

"""Reports for a terminal. Users' text is never read as markup."""

import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.text import Text

from watchd.judge.findings.symptoms import FAILING, TROUBLES
from watchd.records.builds import Scalar, spell, spell_case
from watchd.records.results import Outputs, RunReport, StudyReport
from watchd.report import caveats
from watchd.report.headline import accept_steps, announcement, findings_in, headline, next_steps
from watchd.text import phrases

TONES = {"bad": "bold red", "unsure": "bold yellow", "good": "bold green"}
WIDEST = 80
MOST_FINDINGS = 12
MOST_DIFFERENCES = 3
LONG_REPORT = 40
LONGEST_DIFFERENCE = 160
QUANTILES = ("min", "median", "p90", "p99", "max")


def line(text: str, style: str = "") -> Text:
    return Text(phrases.printable(text), style)


def word(verdict: str) -> Text:
    bad = verdict in (*FAILING, *TROUBLES, "noisy", "missing")
    return line(verdict, "red" if bad else {"inconclusive": "yellow", "faster": "green"}.get(verdict, ""))


def table(header: Sequence[str], rows: Iterable[Sequence[str | Text]], indent: str = "  ") -> list[Text]:
    """Aligned columns, without those that are empty. Only the last column may be of any length."""
    cells = [[cell if isinstance(cell, Text) else line(cell) for cell in row] for row in rows]
    used = [i for i in range(len(header)) if any(row[i].plain for row in cells)]
    cells.insert(0, [line(name, "dim") for name in header])
    for row in cells:
        for i in used[:-1]:
            row[i] = row[i] if len(row[i]) <= WIDEST else Text(phrases.shorten(row[i].plain, WIDEST), row[i].style)
    widths = {i: max(cell_len(row[i].plain) for row in cells) for i in used}
    lines = []
    for row in cells:
        padded = (part for i in used for part in (row[i], " " * (widths[i] - cell_len(row[i].plain) + 2)))
        lines.append(Text.assemble(indent, *padded))
        lines[-1].rstrip()
    return lines if any(header) and used else lines[1:]


def request_report(reports: Sequence[RunReport], *, verbose: bool = False) -> list[Text]:
    """Each machine's report, and then their verdicts together."""
    if len(reports) == 1:
        return run_report(reports[0], verbose=verbose)
    lines = []
    for report in reports:
        lines += [line(f"== {report.run.machine.name} ==", "bold"), *run_report(report, verbose=verbose), Text()]
    verdicts = [(report.run.machine.name, *headline(report)) for report in reports]
    return lines + table(("", ""), ((name, line(text, TONES[tone])) for name, text, tone in verdicts), "")


def run_report(report: RunReport, *, verbose: bool = False) -> list[Text]:
    verdict, tone = headline(report)
    advice = *map(announcement, report.beyond_results), *next_steps(report), *accept_steps(report)
    lines = [line(verdict, TONES[tone]), *map(line, advice), *_findings(report)]
    for study in report.studies:
        lines += [Text(), *_study(study, verbose)]
    run = report.run
    footer = caveats.of_run(report, verbose=verbose)
    source = f", {run.build.source.label}" if run.build else ""
    footer.append(f"run {run.id} on {run.machine.name}, profile {run.profile}{source}")
    lines += [Text(), *(line(text, "dim") for text in footer)]
    return lines + ([line(verdict, TONES[tone])] if len(lines) > LONG_REPORT else [])


def _findings(report: RunReport) -> list[Text]:
    results, lines = {result.cell.id: result for result in report.results}, []
    findings = findings_in(report)
    for symptom in findings[:MOST_FINDINGS]:
        lines.append(Text.assemble(word(symptom.kind), " ", line(symptom.cell.label, "bold")))
        outputs = results[symptom.cell.id].outputs
        if outputs and outputs.verdict == symptom.kind and outputs.differences:
            lines += _differences(outputs)
        else:
            lines.append(line(f"    {symptom.text}"))
        lines += [line(f"    {symptom.explanation}", "cyan")] if symptom.explanation else []
    if len(findings) > MOST_FINDINGS:
        lines.append(line(f"and {len(findings) - MOST_FINDINGS} more, marked below"))
    return [Text(), *lines] if lines else []


def _differences(outputs: Outputs) -> list[Text]:
    why = "; ".join(
        filter(None, (outputs.reason, phrases.accuracy(outputs.accuracy), outputs.cause and f"cause: {outputs.cause}"))
    )
    lines = [line(f"    {why}")] if why else []
    shown, more = phrases.first_differences(outputs, MOST_DIFFERENCES)
    for difference in shown:
        text = phrases.printable(phrases.difference(difference))
        lines += map(line, textwrap.wrap(text, LONGEST_DIFFERENCE, initial_indent=" " * 4, subsequent_indent=" " * 6))
        lines += [line(f"    {phrases.positions(difference)}", "dim")] if difference.first else []
    return lines + [line(f"    {more}")] * bool(more)


def _study(study: StudyReport, verbose: bool) -> list[Text]:
    if len(study.results) == 1 and (only := study.results[0]).cell.variant is None:
        return [Text.assemble(line(study.study, "bold"), ": ", word(only.status), line(f": {only.reason}"))]
    notes: dict[str, int] = {}
    rows, before, had = [], None, {phrases.resources(result) for result in study.results} - {""}
    for result in study.results:
        marks = " ".join(f"({notes.setdefault(note, len(notes) + 1)})" for note in caveats.of_result(result))
        case = spell_case(result.cell.case)
        time, change = phrases.time_and_change(result)
        rows.append(
            (
                "" if case == before else case,
                (result.cell.variant or "") + (" (advisory)" if result.advisory else ""),
                phrases.resources(result) if len(had) > 1 else "",
                time,
                word(phrases.latency_word(result)),
                change,
                word(result.outputs.verdict if result.outputs else ""),
                phrases.speedup(result.reference),
                phrases.against_reference(result),
                " ".join(filter(None, (caveats.outlook(study, result), marks))),
            )
        )
        before = case
    limit = "past" if study.seconds > study.budget else "within"
    spent = f"  {study.seconds:.1f} s of rounds, {limit} its budget of {study.budget:g} s" if study.seconds else ""
    lines = [
        Text.assemble(line(study.study, "bold"), line(spent + (f"  on {min(had)}" if len(had) == 1 else ""), "dim"))
    ]
    judged = "latency" if any(result.latency for result in study.results) else "verdict"
    header = (
        "case",
        "variant",
        "on",
        "time",
        judged,
        "change [95%]",
        "outputs",
        "speed-up",
        "against the reference",
        "",
    )
    lines += table(header, rows)
    lines += [line(f"  ({number}) {note}") for note, number in notes.items()]
    lines += [line(f"  note: {note}") for note in study.notes if note != study.sharing_note]
    for summary in study.summaries:
        columns = list(dict.fromkeys(key for row in summary.rows for key in row))
        values = ([value(row.get(key)) for key in columns] for row in summary.rows)
        lines += [Text(), line(f"  {summary.title}"), *table(columns, values)]
    return lines + (_details(study) if verbose else [])


def value(scalar: Scalar) -> str:
    return "" if scalar is None else phrases.number(scalar) if isinstance(scalar, float) else spell(scalar)


def _details(study: StudyReport) -> list[Text]:
    names = list(dict.fromkeys(figure.name for result in study.results for figure in result.figures))
    rows = []
    for result in (result for result in study.results if result.status == "ok"):
        spread, reference = result.latency and result.latency.spread, result.reference
        figures = {
            f.name: phrases.amount(f.value, f.unit) + ("" if f.kind == "measured" else f" {f.kind}")
            for f in result.figures
        }
        rows.append(
            (
                spell_case(result.cell.case),
                result.cell.variant or "",
                *(phrases.amount(getattr(spread, name), "s") if spread else "" for name in QUANTILES),
                (spread.of + (", interpreted" if result.interpreted else "")) if spread else "",
                *(figures.get(name, "") for name in names),
                " ".join(phrases.rate(kind, rate) for kind, rate in result.rates.items()),
                value(reference.mean_abs if reference else None),
                f"{reference.cosine:.6f}" if reference and reference.cosine is not None else "",
            )
        )
    header = ("case", "variant", *QUANTILES, "of", *map(phrases.figure_name, names), "rate", "mean abs error", "cosine")
    return [Text(), *table(header, rows)]


def calibration(report: RunReport) -> list[Text]:
    timed = [(one, one.latency) for one in report.results if one.latency and one.latency.noise is not None]
    weak = [latency for _, latency in timed if latency.detectable is None or latency.detectable > 2 * latency.threshold]
    share = f"{len(timed) - len(weak)} of {phrases.count(len(timed), 'cell')}"
    verdict = f"{share} can catch twice their threshold within the budget"
    lines = [line(verdict, TONES["unsure" if weak or not timed else "good"])]
    if weak:
        lines.append(line("For the others, raise the budget or their threshold; `watchd doctor` names the noise."))
    rows = []
    for result, latency in timed:
        time, change = phrases.time_and_change(result)
        caught = f"{latency.detectable:.1%}" if latency.detectable else "too few rounds"
        rows.append((result.cell.label, time, str(latency.rounds), f"{latency.noise:.2%}", change, caught))
    header = ("cell", "time", "rounds", "noise a round", "against itself [95%]", "smallest change caught")
    lines += [Text(), *table(header, rows)]
    lines += [line(f"{one.status}: {one.cell.label}: {one.reason}") for one in report.results if one.status != "ok"]
    return lines + ([line(report.run.reason)] if report.run.reason else [])

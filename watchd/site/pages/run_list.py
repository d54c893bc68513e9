"""The list of all runs, and the page that compares any two."""

from collections.abc import Iterator
from typing import Any

from watchd.judge.causes import changes_between
from watchd.records.builds import Golden
from watchd.records.results import Run
from watchd.site.pages import columns
from watchd.site.pages.rendering import File, Site, loadable
from watchd.site.pages.tables import Tables, machine_table
from watchd.text import phrases

MOST_CHANGES = 12
RUNS = "data/runs.js"


def environment_changes(before: Run | Golden, after: Run) -> list[str]:
    """Of the machine, the interpreter, the compiler and the packages."""

    def facts(one: Run | Golden) -> dict[str, str]:
        machine, environment = one.machine, one.build.environment if one.build else None
        assert environment
        python = {"python": environment.python}
        return machine.hardware | machine.system | python | environment.compiler | environment.packages

    old, new = facts(before), facts(after)
    return [] if old == new else changes_between(old, new)


def outcome(site: Site, run: Run) -> tuple[str, str]:
    """A run's worst word, and its tally."""
    data, rows = site.ledger.columns, site.by_run[run.id]
    word = columns.worst(data, rows) if run.state == "finished" else run.state
    return word, columns.tally(data, rows) if len(rows) else run.reason or ""


def files(site: Site) -> Iterator[File]:
    runs, tables = _runs(site), Tables(site)
    yield loadable(RUNS, runs)
    yield site.render("runs.html", "runs.html", words={run["word"] for run in runs})
    yield site.render("compare.html", "compare.html", machines=[(name, machine_table(name)) for name in site.current])
    for machine in site.current:
        yield from tables.of_machine(machine)


def _runs(site: Site) -> list[dict[str, Any]]:
    """Other pages name runs by their place in this list."""
    found = []
    last: dict[str, Run] = {}
    for run in site.ledger.runs:
        source, changes = run.build and run.build.source, []
        if source and not run.side:
            changes = environment_changes(before, run) if (before := last.get(run.machine.name)) else []
            last[run.machine.name] = run
        more = [f"and {len(changes) - MOST_CHANGES} more"] * (len(changes) > MOST_CHANGES)
        word, tally = outcome(site, run)
        found.append(
            {
                "id": run.id,
                "time": run.started.timestamp(),
                "machine": run.machine.name,
                "commit": source and source.commit,
                "dirty": source and source.dirty,
                "subject": phrases.printable((source and source.subject) or ""),
                "paged": not run.pruned,
                "environment": phrases.printable(", ".join(changes[:MOST_CHANGES] + more)),
                "word": word,
                "tally": phrases.printable(phrases.shorten(tally, 200)),
                "origin": phrases.printable(run.origin),
                "side": run.side,
            }
        )
    return found

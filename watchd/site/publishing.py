"""Reads what the site shows out of the store, and has it written. Only runs' pages are kept from site to site."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

from watchd.config.project import Project, cache_home
from watchd.host.control import now
from watchd.records.builds import grouped
from watchd.records.results import Run
from watchd.records.site import Snapshot
from watchd.site import attachments
from watchd.site.commit_links import commit_url
from watchd.site.commit_log import commit_log
from watchd.site.overdue_warning import dues
from watchd.site.pages import downloads, overview, run_list, search, studies, trends
from watchd.site.pages.columns import WORDS
from watchd.site.pages.rendering import File, Site, shared_files
from watchd.site.pages.runs import RunPages
from watchd.site.staging import Manifest, Staging, scratch
from watchd.store import alerts, ledger, runs
from watchd.store.bisections import answered_bisections
from watchd.store.database import Store, open_store
from watchd.store.figures import figure_tracks
from watchd.store.goldens import current_goldens
from watchd.store.series import imported_series
from watchd.store.steps import known_steps
from watchd.text.phrases import printable

RUNS_AT_ONCE = 50
Opener = Callable[[], AbstractContextManager[Store]]
_MAKERS = (
    shared_files,
    overview.files,
    search.files,
    run_list.files,
    studies.files,
    trends.cell_files,
    trends.series_files,
    downloads.files,
)


def publish(project: Project, again: Collection[str] | None = ()) -> None:
    """Holds the database only while reading it. The pages of the runs in `again` are not kept; with None, none is."""
    _publish(project, lambda: open_store(project), again)


def republish(store: Store, *, afresh: bool = False) -> None:
    """After anything but a run, such as a golden's move or an import. With `afresh`, no run's page is kept."""
    _publish(store.project, lambda: nullcontext(store), None if afresh else ())


def _publish(project: Project, opener: Opener, again: Collection[str] | None) -> None:
    if project.site.is_symlink():  # replacing what it points to could delete files that are not ours
        raise OSError(f"{project.site} is a link; remove it, and link to that folder instead, or use [site] upload")
    with scratch(project) as folder:
        staging = Staging(project, folder)
        with opener() as store:
            manifest, snapshot = Manifest(time.time_ns()), _snapshot(store)
        site = Site(snapshot, commit_log(project, snapshot.ledger.runs), cache_home() / "templates")
        pages, lacking = RunPages(site), []
        for run in site.ledger.runs:
            stamp, files = staging.before.runs.get(run.id, ("", {}))
            if again is not None and run.id not in again and stamp == pages.stamp(run) and staging.keep(files):
                manifest.runs[run.id] = stamp, files
            elif run.pruned:  # it has no page, but can still be compared
                manifest.runs[run.id] = pages.stamp(run), _write(staging, pages.tables.of_run(run))
            else:
                lacking.append(run)
        for start in range(0, len(lacking), RUNS_AT_ONCE):
            _write_runs(staging, opener, pages, lacking[start : start + RUNS_AT_ONCE], manifest)
        for make in _MAKERS:
            _write(staging, make(site))
        staging.publish(manifest)


def _snapshot(store: Store) -> Snapshot:
    project, whole = store.project, ledger.load_ledger(store, WORDS)
    present = project.machine_names
    machines = sorted({*present, *(run.machine.name for run in whole.runs)})
    url = project.settings.site.url
    main = grouped((run for run in whole.runs if not run.side), lambda run: run.machine.name)
    return Snapshot(
        printable(project.root.name),
        now(),
        url and project.secrets.redact(url.strip()),
        commit_url(project),
        present,
        whole,
        {machine: latest for machine in machines if (latest := runs.latest_results(store, machine))},
        {golden.place: golden for machine in machines for golden in current_goldens(store, machine)},
        ledger.latest_studies(store),
        [finding for machine in machines for finding in alerts.findings(store, machine, closed_too=True)],
        ledger.first_runs(store),
        answered_bisections(store),
        alerts.silences(store),
        ledger.recent_notices(store, downloads.FEED_RUNS),
        ledger.notices_with_pages(store),
        known_steps(store),
        imported_series(store),
        {machine: figure_tracks(store, [run.id for run in own], whole.cells) for machine, own in main.items()},
        dues(project, whole.runs),
    )


def _write_runs(staging: Staging, opener: Opener, pages: RunPages, batch: Sequence[Run], manifest: Manifest) -> None:
    wanted, plotted = {}, {}
    for run in batch:
        wanted[run.id], plotted[run.id] = pages.choose(run)
    with opener() as store:
        details = ledger.load_run_details(store, wanted, plotted)
        listed = (one for known in details.values() for one in attachments.artefacts_of(known.results))
        store.fetch_blobs({artefact.digest for _, artefact, fits in listed if fits})
    for run in batch:
        attached = attachments.attach(staging, run.id, details[run.id].results)
        sizes = {one.page: staging.sizes[one.page] for one in attached if one.page}
        manifest.runs[run.id] = pages.stamp(run), sizes | _write(staging, pages.files(run, details[run.id], attached))


def _write(staging: Staging, files: Iterable[File]) -> dict[str, int]:
    """Returns their sizes by name."""
    sizes = {}
    for name, data in files:
        staging.write(name, data)
        sizes[name] = staging.sizes[name]
    return sizes

"""Brings the site up to date, and runs `[site] upload` on a copy of it that nothing changes meanwhile."""

import os
import shutil
import traceback
from collections.abc import Sequence

from watchd.config.project import Project
from watchd.errors import Failure, Stopped
from watchd.files import link_or_copy, locked, write_atomically
from watchd.host.context import RunContext
from watchd.host.control import now
from watchd.host.processes import Log, how_it_ended, run_logged
from watchd.report import messages
from watchd.site.publishing import publish
from watchd.site.staging import scratch
from watchd.site.upload_state import last_failure, remember
from watchd.store.alerts import add_delivery, new_delivery
from watchd.store.database import open_store
from watchd.store.spool import Entry


def publish_and_upload(context: RunContext, runs: Sequence[str] = ()) -> None:
    """After a request's runs or a bisection, whose results and alerts no trouble with the site may cost."""
    project = context.project
    try:
        failed_before = last_failure(project)
        trouble = _write(project, runs) or upload(context)
        if bool(trouble) != bool(failed_before):
            _announce(project, runs[-1] if runs else None, trouble)
    except (Exception, Stopped) as error:
        trouble = f"the site may be out of date: {error}"
    if trouble:
        context.say(trouble)


def _write(project: Project, runs: Sequence[str]) -> str | None:
    trouble = None
    try:
        publish(project, runs)
    except (Failure, OSError) as error:
        trouble = project.secrets.redact(f"the site could not be written: {error}; `watchd publish` tries again")
    except Exception as error:
        write_atomically(project.state / "site.log", project.secrets.redact(traceback.format_exc()))
        fault = f"a fault in watchd itself ({type(error).__name__})"
        trouble = f"the site could not be written, through {fault}. Its traceback is in .watchd/site.log"
    remember(project, "site", trouble)
    return trouble


def upload(context: RunContext) -> str | None:
    """Returns what went wrong, which `last_failure` repeats until an upload works."""
    project, settings = context.project, context.project.settings.site
    if not settings.upload:
        return None

    def tick() -> None:
        try:
            context.tick()
        except Stopped as stop:
            if stop.reason == "interrupted":  # a run that was cancelled, or met its deadline, still has its page
                raise

    path = project.state / "upload.log"
    path.unlink(missing_ok=True)
    context.show("uploading the site")
    with scratch(project) as copy, Log(path, project.secrets) as log:
        with locked(project.state / "site.lock"):
            shutil.copytree(project.site, copy, copy_function=link_or_copy)
        variables = project.secrets.scrub(os.environ) | {"WATCHD_SITE": str(copy)}
        argv = ["/bin/sh", "-c", settings.upload]
        status = run_logged(context.guardian, argv, project.root, variables, log, settings.upload_timeout, tick)
    if status == 0:
        remember(project, "upload", None)
        return None
    # Neither the command nor its output goes into a message: either may hold a credential that watchd doesn't know.
    late = f"ran past site.upload_timeout ({settings.upload_timeout:g} s)"
    trouble = (
        f"the site was not uploaded: its command {late if status is None else how_it_ended(status)}. "
        f"Its output is in {path.relative_to(project.root)}; `watchd publish` tries again"
    )
    path.touch()
    remember(project, "upload", trouble)
    return trouble


def _announce(project: Project, run: str | None, trouble: str | None) -> None:
    entry = Entry()
    for webhook in project.settings.webhook:
        if webhook.severity != "critical":
            body = messages.upload_message(webhook.kind, project.home_name, trouble, now())
            add_delivery(entry, new_delivery(run, webhook.label, body))
    with open_store(project) as store:
        store.commit(entry)

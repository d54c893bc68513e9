"""What `watchd doctor` finds: on each machine, and in the settings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from watchd.alerts.announcing import deaf_webhooks
from watchd.alerts.delivery import problems
from watchd.builds.studies import studies_in
from watchd.config.machines import MachineConfig
from watchd.config.project import Project
from watchd.config.settings import SourceSettings
from watchd.errors import BadInput, Failure
from watchd.files import remove
from watchd.host.context import open_context
from watchd.host.control import Control, new_id
from watchd.host.diagnosis import Diagnosis, examine
from watchd.remote.dispatch import answers_to, on_each
from watchd.remote.protocol import Diagnose, Diagnosed
from watchd.store import alerts
from watchd.store.database import open_store


def check_up(project: Project | None, control: Control, name: str | None) -> list[Diagnosis]:
    if project is None:
        return list(examine(None, None))
    machines = project.machines([name] if name else [])
    each = on_each(control, [(machine, partial(_visit, project, machine)) for machine in machines])
    return [*(one for found in each for one in found), *_of_settings(project)]


def _visit(project: Project, machine: MachineConfig, control: Control) -> list[Diagnosis]:
    if machine.measures_here:
        return [replace(one, machine=machine.name if machine.entry else None) for one in examine(project, machine)]
    assert machine.entry
    with open_context(project, machine, control, new_id(), []) as context:
        try:
            (answer,) = answers_to(context, Diagnose())
            assert isinstance(answer, Diagnosed)
            found = [Diagnosis(machine.entry.kind, "ok", "watchd runs there")]
            found += [one for one in answer.found if one.subject != "git"]  # the source is frozen here
        except (Failure, BadInput) as error:
            found = [Diagnosis(machine.entry.kind, "missing", str(error))]
        finally:
            remove(context.logs)  # or it would pass for the newest run's
    return [replace(one, machine=machine.name) for one in found]


def _of_settings(project: Project) -> Iterator[Diagnosis]:
    settings = project.settings
    for name, problem in problems(project).items():
        yield Diagnosis(name, "missing" if problem else "ok", problem or "set")
    deaf = []
    if settings.source == SourceSettings():
        studies = studies_in(project.root)
        deaf = deaf_webhooks(project, studies)
        for study in studies if settings.machine else ():
            if not any(entry.takes([study]) for entry in settings.machine):
                yield Diagnosis(f"a machine for {study}", "missing", "it is in no [[machine]] entry's `studies`")
        for entry in settings.machine:
            if strays := ", ".join(entry.unmatched_studies(studies)):
                yield Diagnosis(f"the studies of {entry.name}", "missing", f"the source has none of {strays}")
    elif any(webhook.studies for webhook in settings.webhook):
        with open_store(project) as store:  # only a run sees the studies of a source that lies elsewhere
            deaf = [one.symptom for one in alerts.findings(store) if one.symptom.webhook]
    yield from (Diagnosis("webhook studies", "missing", text) for text in dict.fromkeys(one.text for one in deaf))
    for entry in settings.machine if settings.schedule else ():
        if not settings.schedules_of(entry.name):
            yield Diagnosis(f"a schedule for {entry.name}", "missing", "none goes to it", "only `trigger` uses it")
    if settings.schedule and not settings.heartbeat:
        yield Diagnosis("heartbeat", "missing", "none", "a dead daemon would pass for a quiet one; set [heartbeat]")

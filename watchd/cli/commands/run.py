"""watchd run."""

import re
from pathlib import Path
from typing import Annotated

from watchd.cli.commands.trigger_compare import FailOn, OutputsOnly, Verbose, conclude, failing_verdicts, print_reports
from watchd.cli.options import Budget, Cases, Json, Profile, ProfileOption, Variants, argument, selection
from watchd.cli.printing import progress
from watchd.errors import BadInput
from watchd.records.requests import Options


def run(
    file: Annotated[Path, argument("FILE", "A study, or a benchmark that `init --adopt` would take.")],
    profile: ProfileOption = Profile.quick,
    budget: Budget = None,
    cases: Cases = None,
    variants: Variants = None,
    outputs_only: OutputsOnly = False,
    fail_on: FailOn = None,
    verbose: Verbose = False,
    as_json: Json = False,
) -> None:
    """Run one file's variants against its reference. It needs no project, and stores nothing."""
    from watchd.run import single_file

    failing, root = failing_verdicts(fail_on), single_file.home_of(file.resolve())
    options = Options(selection(None, cases, variants), profile.value, budget, outputs_only=outputs_only)
    study = (
        None if re.search(rb"(?m)^\s*(from|import) watchd\b", file.read_bytes()) else _study_for(root, file.resolve())
    )
    with progress() as control:
        report = single_file.run_file(file, control, options, study)
    print_reports([report], as_json, verbose, [])
    conclude([report], failing, None)


def _study_for(root: Path, file: Path) -> str | None:
    from watchd.admin import adopting, surveying

    name = str(file.relative_to(root))
    found = surveying.survey_file(root, name)
    if isinstance(found, surveying.Left):
        raise BadInput(f"{name} makes no Study, and {found.reason}")
    return adopting.study_for(found) if found else None

"""From the names and patterns that a user gave to the studies that a workload measures."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from watchd.builds.frozen import files_of
from watchd.builds.studies import on_demand_in, studies_among, studies_in, studies_of
from watchd.config.machines import MachineConfig
from watchd.config.project import Project
from watchd.errors import BadInput, unknown
from watchd.records.builds import Source
from watchd.records.requests import Workload
from watchd.text.patterns import expanded

_DECLARES = re.compile(rb"^(\w[^=\n]*= *(watchd\.)?Study\(|@\w+\.(variant|reference)\b)", re.MULTILINE)
MOST_READ = 1 << 20


def never_run(project: Project, source: Source) -> Iterator[str]:
    """A line on each file that declares a study, in the source or the project folder, and that no run will load."""
    known, root = studies_of(project.blobs, source), project.root
    paths = {str(path.relative_to(root)): path for path in root.glob("[Ss][Tt][Uu][Dd][Ii][Ee][Ss]/**/*")}
    paths |= {file.path: project.blobs / file.digest for file in files_of(project.blobs, source) if file.digest}
    for name, path in sorted(paths.items()):
        top, _, inner = name.partition("/")
        # Helpers, hidden files, documents, and a study with its backups, such as norm.py.orig.
        if top.lower() != "studies" or re.search(r"/[_.#]|\.(md|rst|ipynb|log)$", name):
            continue
        if (top == "studies" and inner.partition(".py")[0] in known and ".py" in inner) or not path.is_file():
            continue
        with suppress(OSError), path.open("rb") as file:
            if _DECLARES.search(file.read(MOST_READ)):
                absent = f"it is not in the source at {source.label}; is it uncommitted, ignored or excluded?"
                yield f"{name} never runs: {absent if studies_among([name]) else 'a study must be studies/NAME.py'}"


def studies_matching(
    project: Project, source: Source, asked: Sequence[str], also: Sequence[str] = ()
) -> tuple[str, ...]:
    """With those that are on demand. `also` are names that may be asked for though their files are gone."""
    known = studies_of(project.blobs, source)
    names = expanded(asked, {*known, *also})
    refuse_absent(project, source, [name for name in names if name not in also])
    if not known and not also:
        raise BadInput(f"the source at {source.label} has no study in studies/; `watchd init` makes one")
    return tuple(name for name in known if name in names or not asked)


def refuse_absent(project: Project, source: Source, names: Sequence[str]) -> None:
    known = studies_of(project.blobs, source)
    for name in names:
        if name not in known:
            missing = (
                f"studies/{name}.py is not in the source at {source.label}: is it uncommitted, ignored or excluded?"
            )
            raise BadInput(missing if name in studies_in(project.root) else unknown("study", name, known))


def refuse_idle(project: Project, source: Source, asked: Sequence[str], also: Sequence[str] = ()) -> None:
    """A run that would leave out everything is a mistake in what was asked."""
    known = {*studies_of(project.blobs, source), *also}
    wanted = set(expanded(asked, known)) or known
    if wanted and wanted <= on_demand_in(project.blobs, source).difference(asked):
        raise BadInput(f"every study chosen is on demand, and runs only when it is named: {', '.join(sorted(wanted))}")


def refuse_untaken(machines: Sequence[MachineConfig], studies: Sequence[str]) -> None:
    """Until the source is known, two patterns can only be seen to overlap in theory."""
    if studies and not any(one.takes(studies) for one in machines):
        names = ", ".join(one.name for one in machines)
        raise BadInput(f"no study chosen is among the `studies` of {names}: {', '.join(studies)}")


def narrowed(project: Project, workload: Workload) -> Workload:
    """With names for its patterns, and without the studies on demand that it does not name, or their goldens."""
    asked, present = workload.options.selection.studies, studies_of(project.blobs, workload.candidate)
    left_out = on_demand_in(project.blobs, workload.candidate)
    if workload.rival:
        left_out |= on_demand_in(project.blobs, workload.rival).difference(present)
    left_out = left_out.difference(asked)
    names = expanded(asked, {*present, *(golden.cell.study for golden in workload.goldens)})
    return replace(
        workload,
        options=replace(workload.options, selection=replace(workload.options.selection, studies=names)),
        studies=tuple(study for study in workload.studies if study not in left_out),
        goldens=tuple(golden for golden in workload.goldens if golden.cell.study not in left_out),
        unnamed=left_out.union(workload.studies).difference(asked),
    )

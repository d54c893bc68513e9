"""A bisection's pairings of two commits, made on this machine or a remote one."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from watchd.errors import BadInput, Unbuilt
from watchd.host.context import RunContext
from watchd.judge.bisection.effects import pairing_of
from watchd.records.bisections import Pairing
from watchd.records.builds import Cell, Selection, Source, digest_of, spell
from watchd.records.requests import Options, Workload
from watchd.remote.dispatch import answers_to
from watchd.remote.protocol import Measure, Measured, Opened


def conditions(context: RunContext, rival: Source, candidate: Source, options: Options) -> str:
    """A digest of the hardware, packages and build commands that these two would meet today. Nothing is built."""
    answers = answers_to(context, Measure(Workload(options, (), candidate, rival=rival)))
    opened = [answer for answer in answers if isinstance(answer, Opened)]
    return digest_of([(asdict(one.machine), one.build.id) for one in opened[-1:]])[:16]


def pair(
    context: RunContext, rival: Source, candidate: Source, cells: Sequence[Cell], options: Options, rounds: int | None
) -> Pairing:
    """With no `cells`, the options choose them, and a typo there is raised. So is any trouble of the machine's own."""
    options = replace(options, selection=_selecting(cells)) if cells else options
    workload = Workload(
        replace(options, explain="no"), options.selection.studies, candidate, rival=rival, rounds=rounds
    )
    try:
        reports = [answer.report for answer in answers_to(context, Measure(workload)) if isinstance(answer, Measured)]
    except (BadInput, Unbuilt) as error:
        if isinstance(error, BadInput) and not cells:
            raise
        return Pairing(trouble=str(error))
    if not reports and not cells:
        raise BadInput("no cell matches --case and --variant; `watchd list` shows the cells")
    if not reports:
        return Pairing()
    wanted = {cell.id for cell in cells}
    kept = (one for one in reports[0].results if not cells or one.cell.variant is None or one.cell.id in wanted)
    return pairing_of(replace(reports[0], results=tuple(kept)))


def _selecting(cells: Sequence[Cell]) -> Selection:
    """The narrowest selection that holds these cells of one study."""
    cases = [cell.case or {} for cell in cells]
    shared = [key for key in cases[0] if all(key in case for case in cases)]
    return Selection(
        (cells[0].study,),
        {key: tuple(dict.fromkeys(spell(case[key]) for case in cases)) for key in shared},
        tuple(dict.fromkeys(cell.variant or "" for cell in cells)),
    )

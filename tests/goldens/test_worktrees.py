"""A second git worktree has no goldens, and must not take a regression for its first ones unseen."""

import os
from dataclasses import replace

from tests.support import Workspace, git, opened
from tests.support.scripted import CELL, new, report_of
from watchd.cli.commands.trigger_compare import warn_of_first_goldens


def test_a_second_worktree_is_told_how_to_get_the_goldens_of_the_first(project, tmp_path, capsys):
    project.write("watchd.toml", "")
    project.commit()
    git(project.root, "worktree", "add", "--quiet", "-b", "second", tmp_path / "a branch")
    second, report = Workspace(tmp_path / "a branch"), replace(report_of(new()), accepted=(CELL.id,))
    for time, one in enumerate((project, second)):
        os.utime(one.write(".watchd/database-created", ""), (time, time))
    warn_of_first_goldens(opened(project), [report])
    warn_of_first_goldens(opened(second), [replace(report, accepted=())])
    assert capsys.readouterr().err == ""
    warn_of_first_goldens(opened(second), [report])
    warning = capsys.readouterr().err
    assert f"unchecked against the goldens of the git worktree {project.root}" in warning
    assert f"watchd baseline export --project {project.root} --sources --folder '" in warning

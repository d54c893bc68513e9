"""A second git worktree has no goldens, and must not take a regression for its first ones unseen."""

from tests.support import Workspace, constant_study, git, opened
from tests.support.scripted import History, new
from watchd.goldens.importing import elder_worktree


def test_a_second_worktree_is_told_how_to_get_the_goldens_of_the_first(project, tmp_path):
    project.write("studies/a.py", constant_study(1))
    History(project, "").run(new())
    project.commit()
    git(project.root, "worktree", "add", "--quiet", "-b", "second", tmp_path / "a branch")
    warning = Workspace(tmp_path / "a branch").watchd("trigger", expect=0).err
    assert f"unchecked against the goldens of the git worktree {project.root}" in warning
    assert f"watchd baseline export --project {project.root} --sources --folder '" in warning
    assert elder_worktree(opened(project)) is None

"""`compare` between commits whose studies differ."""

STUDY = (
    "from watchd import Study\nstudy = Study(grid={'n': %s}, timed=False)\nstudy.variant(lambda n: n, name='call')\n"
)


def test_compare_names_the_cells_and_studies_that_a_commit_drops_or_adds(project):
    project.write("studies/kept.py", STUDY % [1, 2])
    project.write("studies/deleted.py", STUDY % [1])
    before = project.commit()
    project.write("studies/kept.py", STUDY % [1, 3])
    (project.root / "studies" / "deleted.py").unlink()
    results = project.watchd("compare", before, project.commit(), "--json", expect=0).json["results"]
    assert [
        (r["study"], r["case"]["n"], "vanished" if r["vanished"] else r["outputs"]["verdict"]) for r in results
    ] == [
        ("kept", 1, "exact"),
        ("kept", 3, "new"),
        ("kept", 2, "vanished"),
        ("deleted", 1, "vanished"),
    ]

"""A night's step that uses the build without saying so in `needs`."""

from jaxci.results.night import read_night

_FILES = {
    "jaxci.toml": """\
        [nightly]
        bisect_budget = 3600

        [[nightly.steps]]
        name = "plugin"
        run = ["cp", "state", "{build}/plugin"]
        builds = true

        [[nightly.steps]]
        name = "suite"
        jaxci = ["suite", "t_test.py"]
        env = { PLUGIN = "{build}/plugin" }
    """,
    "t_test.py": """\
        import os
        def test_it(): assert "wrong" not in open(os.environ["PLUGIN"]).read()
    """,
}


def test_it_is_bisected_with_each_commits_build(project, tmp_path):
    project.jaxci.environment["JAXCI_NIGHTLY_STATE"] = str(tmp_path / "state")
    project.commit(files=_FILES)
    project.jaxci("nightly")
    culprit = project.commit("wrong")
    project.jaxci("nightly", status=3)
    assert [each.name for each in read_night(tmp_path / "state/latest").culprits] == [culprit]

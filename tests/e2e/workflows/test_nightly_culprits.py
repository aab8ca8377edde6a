"""Nights with a matrix, and nights that bisect."""

import json

import pytest

from jaxci.results.night import read_night
from support.processes import shell_of
from support.xla import write

_BUILT = """\
    [nightly]
    bisect_budget = 3600

    [[nightly.steps]]
    name = "plugin"
    run = ["sh", "-c", "! grep broken state && cp state {build}/plugin || exit 2"]  # As make does.
    builds = true

    [[nightly.steps]]
    name = "suite"
    jaxci = ["suite", "t_test.py"]
    needs = ["plugin"]
    env = { WORD = "wrong", MY_TOKEN = "hush" }
"""
_TEST = """\
    import os
    def test_it():
        assert os.environ["WORD"] not in open(os.environ["JAXCI_OUTPUT_DIR"] + "/plugin").read()
"""


@pytest.fixture
def latest(project, tmp_path):
    project.jaxci.environment["JAXCI_NIGHTLY_STATE"] = str(tmp_path / "state")
    return tmp_path / "state/latest"


def test_a_red_night_leads_with_its_culprit(project, latest, tmp_path):
    project.commit(files={"jaxci.toml": _BUILT, "t_test.py": _TEST})
    project.jaxci("nightly")
    culprit, _ = project.commits("wrong", "wrong")
    said = project.jaxci("nightly", status=3).stdout
    assert said.index(culprit[:12]) < said.index("newly failing")
    assert culprit[:12] in (latest / "report.html").read_text()

    # The good end is the last night on which it passed, however long ago.
    broken, _ = project.commits("broken", "broken")
    project.jaxci("nightly", status=2)
    culprits = read_night(latest).culprits
    assert {each.step: each.name for each in culprits} == {"plugin": broken, "suite": culprit}
    assert not [p for p in latest.rglob("*") if p.is_file() and b"hush" in p.read_bytes()]
    done = project.jaxci("bisect", "--json", f"--logdir={latest}/plugin")
    assert json.loads(done.stdout)["culprit"] == broken
    assert "1 failed" in shell_of(project.jaxci, tmp_path)(culprits[1].repeat, status=3).stdout


def test_each_cell_of_a_step_has_its_own_golden_list(project, latest):
    toml = """\
        matrix.MODE = ["add", "svd"]
        nightly.steps = [{ name = "s", jaxci = ["suite", "t_test.py"], matrix = true }]
    """
    test = """\
        import os, pytest
        @pytest.mark.parametrize("op", ["add", "svd", "all"])
        def test_op(op):
            assert op in ("all", os.environ["MODE"]) and open("state").read() != os.environ["MODE"]
    """
    write(project.root, {"jaxci.toml": toml, "t_test.py": test, "state": ""})
    project.jaxci("nightly")
    for mode, other in (("add", "svd"), ("svd", "add")):
        golden = (latest / f"carried/golden-s-MODE-{mode}.txt").read_text()
        assert (f"[{mode}]" in golden, f"[{other}]" in golden) == (True, False)
    write(project.root, {"state": "svd"})
    assert "only with MODE=svd" in project.jaxci("nightly", status=3).stdout
    statuses = {step.name: step.status for step in read_night(latest).steps}
    assert statuses == {"s": 3, "s-MODE-add": 0, "s-MODE-svd": 3}

import json
import re
import sys

import pytest
from hypothesis import given, settings

from jaxci.workflows.pull_request import decide
from support.damage import damaged_text
from support.github import BASE, BOT, HEAD
from support.xla import write

ISSUE = {"number": 7, "pull_request": {}}


@pytest.mark.parametrize(
    ("text", "author", "fork", "expected"),
    [
        ("/run-benchmark", "writer", False, {"run": True, "base": BASE, "head": HEAD}),
        (
            "/run-benchmark 1234567 mat.*l\r\nplease",
            "writer",
            False,
            {"run": True, "filter": "mat.*l"},
        ),
        (f"/run-benchmark {HEAD}", "writer", True, {"run": True}),
        ("/run-benchmark", "writer", True, {"run": False, "refusal": "For a fork"}),
        ("/run-benchmark 1234567", "writer", True, {"run": False, "refusal": "For a fork"}),
        (f"/run-benchmark {'d' * 40}", "writer", True, {"run": False, "refusal": "d" * 40}),
        ("/run-benchmark (", "writer", False, {"run": False, "refusal": "The filter"}),
        ("/run-benchmark", "reader", False, {"run": False, "head": ""}),
        ("/run-benchmark", "stranger", False, {"run": False, "head": ""}),
        ("/run-benchmarks", "writer", False, {"run": False, "head": ""}),
        ("try /run-benchmark", "writer", False, {"run": False, "head": ""}),
    ],
)
def test_who_may_run_what(jaxci, github, event, text, author, fork, expected):
    github.pull["head"]["repo"]["id"] += fork
    event(action="created", issue=ISSUE, comment={"body": text, "user": {"login": author}})
    decision = json.loads(jaxci("github", "request").stdout)
    for key, value in expected.items():
        assert decision[key].startswith(value) if key == "refusal" else decision[key] == value


def test_no_comment_runs_a_fork_without_its_whole_commit(jaxci, github, event):
    github.pull["head"]["repo"]["id"] += 1

    @settings(max_examples=60)
    @given(damaged_text(f"/run-benchmark {HEAD} mat.*l[0-9]{{2}}\r\nplease"))
    def check(text):
        event(action="created", issue=ISSUE, comment={"body": text, "user": {"login": "writer"}})
        decision = decide(jaxci.environment)
        assert not decision.run or text.split()[:2] == ["/run-benchmark", HEAD]
        assert "\n" not in decision.filter

    check()


def test_one_comment_is_kept_through_paging_limits_and_outages(jaxci, github, event, tmp_path):
    def post(*arguments, **options):
        return jaxci("github", "comment", f"--base={BASE}", f"--head={HEAD}", *arguments, **options)

    event(issue=ISSUE)
    forged = {"user": {"login": "stranger"}, "body": "<!-- jaxci-benchmarks -->"}
    github.comments += [{"id": number, **forged} for number in range(150)]
    github.trouble += [("GET", 403, {"message": "rate limit"}, {"Retry-After": "0"})]
    github.trouble += [("GET", 502, b"<html>", {}), ("POST", 500, b"", {})]
    post()
    assert "run failed" in github.comments[150]["body"]

    rows = [
        {"name": f"@all <b> {n}", "metric": "time", "verdict": "faster", "ratio": 0.5}
        for n in range(5000)
    ]
    side = {"commit": "forged", "dirty": False, "machine": {}, "software": {}}
    rows[-1]["verdict"] = "slower"
    found = {
        "verdict": "passed",
        "base": side,
        "head": side,
        "paired": True,
        "rows": rows,
        "notes": [],
    }
    write(tmp_path, {"results/comparison.json": json.dumps(found)})
    post("--job-result=failure")
    (body,) = [comment["body"] for comment in github.comments if comment["user"]["login"] == BOT]
    assert body.index("REGRESSION") < body.index("4999") < body.index("| faster")
    assert (BASE in body, HEAD in body, "left out" in body, "forged" in body) == (
        True,
        True,
        True,
        False,
    )
    assert "@" not in re.sub("`.*?`", "", body)

    for status, advice in ((403, "`permissions`"), (422, "No way")):
        github.trouble.append(("PATCH", status, {"message": "No way"}, {}))
        assert advice in post(status=34).stderr


def test_a_test_cannot_speak_to_the_runner_and_jaxci_does(jaxci, tmp_path):
    test = """\
        import os, pytest
        @pytest.mark.parametrize("name", ["##[error]x"])
        def test_it(name):
            assert "GITHUB_OUTPUT" not in os.environ
            pytest.fail("50%\\n::add-mask::x\\r  ::set-output name=a::b ##[warning]y", False)
    """
    write(tmp_path, {"t_test.py": test})
    files = {f"GITHUB_{name}": tmp_path / name for name in ("OUTPUT", "STEP_SUMMARY")}
    for flags in ([], ["--json"]):
        done = jaxci(
            "suite", f"--python={sys.executable}", *flags, status=3, GITHUB_ACTIONS="true", **files
        )
        everything = done.stdout + done.stderr
        assert re.findall(r"^\s*::([\w-]+)", everything, re.MULTILINE) == [
            "group",
            "endgroup",
            "error",
        ]
        assert "##[" not in everything
    assert "##[warning]y" in json.loads(done.stdout)["tests"][0]["attempts"][0]["detail"]
    assert re.search(r"verdict<<(\w+)\nfailed\n\1", (tmp_path / "OUTPUT").read_text())
    assert (tmp_path / "STEP_SUMMARY").read_text().startswith("# `FAILED")

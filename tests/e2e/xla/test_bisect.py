"""`jaxci bisect` through XLA's commits, with real Bazel."""

import json

import pytest

from support.processes import Jaxci
from support.workspaces import commit, copy_fixture_workspace, git
from support.xla import LINES, Upstream, write

# It needs the patch that makes line 5 "five", and fails once XLA changes line 15.
_FILES = {
    "seen/BUILD": 'load("//:defs.bzl", "act")\nact("seen", data = ["@xla//xla:lines.txt"])',
    "act.sh": """\
        #!/bin/sh
        cd "$TEST_SRCDIR"/xla*/xla
        grep -q five lines.txt || { echo "Error: unpatched"; exit 1; }
        grep -q "line 15" lines.txt || { echo "Error: line 15 is gone"; exit 1; }
    """,
    ".gitignore": "bazel-*\ntest-artifacts\n",
}


@pytest.fixture
def consumer(tmp_path):
    (tmp_path / "upstream").mkdir()
    upstream = Upstream(tmp_path / "upstream")
    root = write(upstream.pin_in(copy_fixture_workspace(tmp_path / "workspace")), _FILES)
    rc = (root / ".bazelrc").read_text()
    (root / ".bazelrc").write_text(rc.replace("common --repository_disable_download", ""))
    git(root, "init", "-qb", "main")
    variables = {"JAXCI_LOCK_DIR": tmp_path / "locks", "JAXCI_XLA_REMOTE": upstream.root}
    return Jaxci(root, JAXCI_ACCELERATOR="simulated", **variables), upstream


def test_a_pin_bump_is_followed_into_xla_with_the_patches_that_apply(consumer):
    jaxci, upstream = consumer
    git(upstream.root, "reset", "-q", "--hard", upstream.pinned)
    changed, merged = LINES.replace("line 15", "X"), LINES.replace("line 5\n", "five\n")
    upstream.commit(f"{LINES}line 21\n")
    culprit = upstream.commit(changed)
    upstream.commit(merged.replace("line 15", "X"))
    good = commit(jaxci.cwd)
    jaxci("xla", "bump", "main")
    assert "five.patch" not in (jaxci.cwd / "third_party/xla/workspace.bzl").read_text()
    bump = commit(jaxci.cwd)

    found = json.loads(jaxci("bisect", "--json", "--good", good, "--", "test", "//seen").stdout)
    searches = found["findings"][0]["searches"]
    assert [(s["over"], s["culprit"]) for s in searches] == [("commits", bump), ("xla", culprit)]
    assert found["culprit"] == culprit
    assert "skipped" not in {step["result"] for step in found["steps"]}
    assert f"JAXCI_XLA_COMMIT={culprit}" in searches[1]["repeat"][-1]
    assert not git(jaxci.cwd, "status", "--porcelain")


def test_a_build_is_bisected_over_xla_and_a_matrix_agrees(consumer, tmp_path):
    jaxci, upstream = consumer
    rule = 'genrule(name="g", srcs=["@xla//xla:lines.txt"], outs=["o"], cmd="! grep X $< >$@")'
    write(jaxci.cwd, {"seen/BUILD": rule})
    commit(jaxci.cwd)
    ends, job = ["--over=xla", "--good", upstream.pinned, "--bad=main"], ["--", "build", "//seen:g"]
    assert json.loads(jaxci("bisect", "--json", *ends, *job).stdout)["culprit"] == upstream.main
    jaxci.environment["JAXCI_BAZEL_OUTPUT_BASE"] = str(tmp_path / "output")
    try:
        said = jaxci("matrix", "--axis=xla=pinned,main", *job, status=1).stdout
    finally:
        jaxci("bazel", "shutdown")
    assert "1 failure only with XLA main" in said

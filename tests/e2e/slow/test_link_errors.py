"""Link errors under real Bazel and the locked compiler, in every report."""

import html

import junitparser

from support.this_workspace import edit
from support.workspaces import Results
from support.xla import write

SOURCES = {
    "BUILD": """
        cc_test(name = "twice", srcs = ["ok.cc", "again.cc"])
        cc_test(name = "no_library", srcs = ["ok.cc"], linkopts = ["-labsent"])
        cc_binary(name = "tool", srcs = ["undefined.cc"])
        [cc_test(name = name, srcs = ["ok.cc"], data = [":tool"]) for name in ("one", "two")]
    """,
    "ok.cc": "int twice() { return 0; } int main() {}",
    "again.cc": "int twice() { return 1; }",
    "undefined.cc": "int scale(int); int main() { return scale(1); }",
}
UNDEFINED = "undefined reference to `scale(int)'"
CAUSES = {
    "//broken:twice": "multiple definition of `twice()'",
    "//broken:no_library": "cannot find -labsent: No such file or directory",
    "//broken:one": UNDEFINED,
    "//broken:two": UNDEFINED,
}
SIMULATED = {"JAXCI_ACCELERATOR": "simulated"}


def test_every_report_of_a_test_run_has_the_linkers_lines(run):
    write(run.cwd / "broken", SOURCES)
    done = run("tools/jaxci", "test", "//broken/...", status=1, **SIMULATED)
    results = Results(run.cwd / "test-artifacts", done)
    assert {id: results.last(id)["message"] for id in results.tests} == CAUSES
    suites = junitparser.JUnitXml.fromfile(str(results.directory / "junit.xml"))
    errors = {suite.name: case.result[0].text for suite in suites for case in suite}
    page = html.unescape(results.text("report.html"))
    for id, cause in CAUSES.items():
        assert all(cause in text for text in (done.stdout, results.text("summary.md"), page))
        assert cause in errors[id]
    assert done.stdout.count("in function `main'") == 1
    assert "The same errors in 1 more test:\n    //broken:two" in done.stdout


def test_the_other_commands_that_build_end_with_them(run, tmp_path):
    write(run.cwd / "broken", SOURCES)
    assert UNDEFINED in run("tools/jaxci", "build", "//broken:tool", status=1, **SIMULATED).stderr
    done = run("tools/jaxci", "bench", "//broken:tool", status=1, **SIMULATED)
    assert f"error: Bazel exited with 1. {UNDEFINED}" in done.stderr
    edit(run.cwd / "kernels/BUILD", '"-Wl,--no-undefined",', '"-labsent",')
    variables = {"JAXCI_OUTPUT_DIR": tmp_path, **SIMULATED}
    done = run("tools/jaxci", "wheel", "build", "kernels", status=1, **variables)
    assert "error: Bazel exited with 1. cannot find -labsent" in done.stderr

"""The docs' examples, run by bash as they stand.

Those that need a GPU, a cluster or real JAX are only looked up, by unit/cli/test_help.py.
"""

import json
import re
import sys

import pytest

from jaxci.config.project import load_project
from support import FIXTURES, ROOT
from support.processes import shell_of
from support.workspaces import git
from support.xla import Upstream, write

_TESTS = "class TestSvd:\n    def test_it(self): assert 'bad' not in open('state').read()\n"


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def example(page, word):
    """The lines of the first block that has `word`, less synopses."""
    block = next(block for block in blocks(page) if word in block)
    return [line for line in block.splitlines() if not re.search(r" \[[A-Z-]", line)]


@pytest.fixture
def shell(jaxci, tmp_path):
    write(tmp_path, {"tests/linalg_test.py": _TESTS + "def test_other(): pass", "state": ""})
    jaxci.environment |= {"JAXCI_PYTHON": sys.executable, "JAXCI_CACHE_DIR": tmp_path / "cache"}
    jaxci.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return shell_of(jaxci, tmp_path)


def test_golden_lists_and_reports(shell):
    first, gate, triage, accept = example("docs/golden-lists.md", "accept")
    shell(f"{first}\nmv test-artifacts last-week; echo bad >state")
    shell(gate, status=3)
    assert "1 regression" in shell(triage).stdout
    shell("\n".join(example("docs/reports.md", "--baseline")))
    assert "newly failing" in (shell.cwd / "changes.html").read_text()
    shell(f"{accept}\n{gate}")


def test_suites_and_shards(shell):
    assert "2 passed" in shell(example("docs/suites.md", "--jobs")[1]).stdout
    shard, merge = example("docs/suites.md", "--shard")
    write(shell.cwd, {"durations.json": '{"format": 1, "seconds": {}}', "golden.txt": ""})
    write(shell.cwd, {"jaxci.toml": 'suite.paths = ["tests"]'})
    for number in range(1, 9):  # Most of them get no test.
        shell(f"{shard.replace('2', str(number))} || [ $? = 4 ]")
    assert "added 2 tests" in shell(merge).stderr


def test_stored_benchmarks_and_a_leased_command(shell):
    for number, name in enumerate(("BASE", "HEAD", "a1", "a2", "b1", "b2")):
        rows = [{"name": "b", "real_time": 100 + number % 2 + number / 100}]
        write(shell.cwd, {f"{name}.json": json.dumps({"benchmarks": rows})})
    said = shell("\n".join(example("docs/benchmarks.md", "compare"))).stdout
    assert said.count("INCONCLUSIVE") == 2
    write(shell.cwd, {"x.py": "import os; print(os.environ['JAXCI_LEASED_DEVICES'])"})
    (shell.cwd / "bin/python").symlink_to(sys.executable)
    assert shell(example("README.md", "jaxci exec")[-1]).stdout == "sim-0\n"


def test_bazel_tests(workspace, tmp_path):
    build = 'load("//:defs.bzl", "act")\nact("quick", "pass")\nact("huge_test", "fail")'
    write(workspace.root, {"tests/BUILD": build})
    try:
        said = shell_of(workspace.jaxci, tmp_path)(*example("docs/bazel-tests.md", "per_test"))
    finally:
        (workspace.root / "tests/BUILD").unlink()
    assert "3 tests: 3 passed" in said.stdout


def test_making_a_patch_and_bumping(jaxci, tmp_path):
    (tmp_path / "upstream").mkdir()
    upstream = Upstream(tmp_path / "upstream")
    git(upstream.root, "reset", "-q", "--hard", upstream.merged)
    jaxci.cwd = upstream.pin_in(tmp_path / "repository")
    jaxci.environment |= {"JAXCI_XLA_REMOTE": upstream.root, "JAXCI_CACHE_DIR": tmp_path / "cache"}
    for role in ("AUTHOR", "COMMITTER"):
        jaxci.environment |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "t@example.invalid"}
    shell, (enter, *rest) = shell_of(jaxci, tmp_path), example("docs/xla.md", "export")
    shell(*[line for line in example("README.md", "bump") if "bump" in line])
    assert upstream.merged in (jaxci.cwd / "MODULE.bazel").read_text()
    assert "-why-it-exists" in shell("\n".join([enter, "echo new >>xla/lines.txt", *rest])).stdout


def test_reworking_a_patch(jaxci, tmp_path):
    (tmp_path / "upstream").mkdir()
    upstream = Upstream(tmp_path / "upstream")
    jaxci.cwd = upstream.pin_in(tmp_path / "repository")
    jaxci.environment |= {"JAXCI_XLA_REMOTE": upstream.root, "JAXCI_CACHE_DIR": tmp_path / "cache"}
    for role in ("AUTHOR", "COMMITTER"):
        jaxci.environment |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "t@example.invalid"}
    *before, apply, commit, export = example("docs/xla.md", "--reject")
    by_hand = f"{apply.partition('#')[0]} || sed -i s/X/ten/ xla/lines.txt; rm xla/lines.txt.rej"
    script = "\n".join([*before, by_hand, commit, export]).replace("fix.patch", "ten.patch")
    shell_of(jaxci, tmp_path)(script, HOME=tmp_path)
    assert "applies           third_party/xla/0001-why" in jaxci("xla", "check").stdout


TOML = {
    f"{page.name}-{number}": block
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for number, block in enumerate(blocks(page, "toml"), start=1)
}


@pytest.mark.parametrize("piece", TOML or ["no TOML was found in the docs"])
def test_each_piece_of_toml_is_a_valid_settings_file(piece, tmp_path):
    (tmp_path / "jaxci.toml").write_text(TOML[piece])
    assert load_project(tmp_path) != load_project(FIXTURES)

"""Paths and names that are not ASCII, with real Bazel."""

import sys

import pytest

from jaxci.config.load import load_config
from jaxci.toolchain.bazel import find_bazel
from jaxci.workspace.building import building
from support.latin_1 import install_latin_1
from support.processes import Jaxci
from support.workspaces import Results, copy_fixture_workspace
from support.xla import write

# In a URI, Bazel escapes some bytes of the last two letters and not the others.
ODD = "é 日本"
_BUILD = """\
    load("//:defs.bzl", "act")

    act("tü", does = "all_skipped")
    genrule(name = "file", outs = ["ö.txt"], cmd = "echo made > $@")
"""
_CALLER = """\
    def _call(ctx):
        ctx.file("BUILD", "filegroup(name = 'caller')")
        result = ctx.execute(json.decode(ctx.getenv("JAXCI_COMMAND")) + ["--version"])
        if result.return_code:
            fail(result.stderr)

    caller = repository_rule(_call)
"""


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    directory = tmp_path_factory.mktemp("paths")
    jaxci = Jaxci(
        write(copy_fixture_workspace(directory / f"workspace {ODD}"), {"odd/BUILD": _BUILD}),
        JAXCI_ACCELERATOR="simulated",
        JAXCI_LOCK_DIR=directory / f"locks {ODD}",
        JAXCI_BAZEL_OUTPUT_BASE=directory / f"output {ODD}",
        LOCPATH=install_latin_1(directory / "locales"),
    )
    with (jaxci.cwd / ".bazelrc").open("a") as file:
        file.write("test --test_env=STATE=\n")
    yield jaxci
    jaxci("bazel", "clean", "--expunge")


def test_cases_and_logs_are_found(odd):
    odd("test", "//bad:all_skipped", "//bad:fail", "//odd:tü", status=3)
    results = Results(odd.cwd / "test-artifacts")
    assert results.outcomes == {
        "//bad:all_skipped::a": "skipped",
        "//bad:fail::bad": "failed",
        "//bad:fail::good": "passed",
        "//odd:tü::a": "skipped",
    }
    assert all("lease granted" in results.log(id) for id in results.tests)


def test_what_was_built_is_found(odd, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCPATH", odd.environment["LOCPATH"])
    config = load_config(odd.environment, odd.cwd)
    with building(config, None, [], tmp_path / "log") as builder:
        assert [path.read_text() for path in builder.outputs_of("//odd:file")] == ["made\n"]
    assert find_bazel(config).output_base(odd.cwd) == config.settings.bazel_output_base


def test_a_repository_rule_can_call_jaxci_where_it_is_installed(odd, tmp_path):
    write(odd.cwd, {"caller.bzl": _CALLER})
    with (odd.cwd / "WORKSPACE").open("a") as file:
        file.write('load("//:caller.bzl", "caller")\ncaller(name = "caller")\n')
    (tmp_path / ODD).symlink_to(sys.prefix)
    moved = Jaxci(odd.cwd, (tmp_path / ODD / "bin/python", *odd.program[1:]), **odd.environment)
    assert "completed successfully" in moved("bazel", "build", "@caller").stderr

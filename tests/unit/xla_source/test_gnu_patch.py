"""A pin that has Bazel run `patch` is held to what that program accepts."""

import os

import pytest

from jaxci.errors import MachineError, UsageError
from jaxci.xla_source.dependency import XlaDependency
from jaxci.xla_source.series import try_series
from support.xla import FIVE, LINES, TEN, write

TOOL = 'patch_tool = "patch", patch_args = ["-p1"]'
FILES = {"xla/lines.txt": LINES.encode()}
PATCHED = {"xla/lines.txt": LINES.replace("line 5\n", "five\n").encode()}
CONTEXT_DIFF = (
    "*** a/xla/lines.txt\n--- b/xla/lines.txt\n***************\n"
    "*** 4,6 ****\n  line 4\n! line 5\n  line 6\n--- 4,6 ----\n  line 4\n! five\n  line 6\n"
)


@pytest.fixture
def read(configure, tmp_path):
    def patch_of(text, attributes=TOOL, path=os.environ["PATH"]):
        pin = f'f(name = "xla", commit = "{"a" * 40}", patches = ["//:p.patch"], {attributes})'
        write(tmp_path, {"WORKSPACE": pin})
        (tmp_path / "p.patch").write_bytes(text.encode())
        (patch,) = XlaDependency(configure(PATH=path)).patches
        return patch

    return patch_of


@pytest.mark.parametrize(
    ("text", "attributes"),
    [
        (FIVE.replace(" line 4", " other"), TOOL),
        (FIVE.replace("\n", "\r\n"), TOOL),
        ("\ufeff" + FIVE.partition("\n\n")[2], TOOL),
        (CONTEXT_DIFF, TOOL),
        (FIVE.replace("-line 5", "-line \t 5"), 'patch_args = ["-l", "-p1"]'),
        (FIVE, 'patch_args = ["--strip=2", "-d", "xla"]'),
        (FIVE.replace(" a/", " ").replace(" b/", " "), 'patch_tool = "patch"'),
    ],
    ids=["fuzz", "crlf", "bom", "context", "whitespace", "directory", "no arguments"],
)
def test_what_only_gnu_patch_accepts_applies(read, tmp_path, text, attributes):
    patch = read(text, attributes)
    assert patch.apply(FILES) == PATCHED
    patch.apply_in(tree := write(tmp_path / "tree", {"xla/lines.txt": LINES}))
    assert [path.read_bytes() for path in tree.glob("xla/*")] == list(PATCHED.values())


def test_a_hunk_may_lack_its_blank_last_line(read):
    files = {"xla/lines.txt": b"line 4\nline 5\n\n"}
    assert read(FIVE.removesuffix(" line 6\n")).apply(files) == {
        "xla/lines.txt": b"line 4\nfive\n\n"
    }


@pytest.mark.parametrize(
    ("written", "name"), [("b/a b\t", "a b"), ('"b/\\303\\251"', "é"), ("b/new 2020-01-01", "new")]
)
def test_a_file_is_found_however_its_name_is_written(read, written, name):
    text = f"--- /dev/null\n+++ {written}\n@@ -0,0 +1 @@\n+new\n"
    assert read(text).apply({}) == {name: b"new\n"}


@pytest.mark.parametrize(
    ("text", "files", "state", "conflict"),
    [
        (FIVE, PATCHED, "already upstream", ""),
        (FIVE.replace("-line 5", "-other"), FILES, "conflicts", "xla/lines.txt, hunk 1 (line 4)"),
        (TEN, {}, "conflicts", "a file that it changes does not exist"),
    ],
)
def test_the_states_are_told_apart(read, text, files, state, conflict):
    (check,) = try_series([read(text)], files)
    assert (check.state, check.conflict) == (state, conflict)


def test_a_deletion_whose_lines_have_changed_is_not_taken_for_merged(read):
    text = FIVE.replace("+4,3", "+4,2").replace("+five\n", "")
    files = {"xla/lines.txt": LINES.replace("line 5\nline 6", "V\nVI").encode()}
    assert try_series([read(text)], files)[0].state == "conflicts"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("no patch\n", "names no file"),
        (FIVE.replace("xla/", "../"), "names no file"),
        (FIVE.replace("-line 5", "?line 5"), "malformed patch at line 7"),
    ],
)
def test_a_broken_patch_is_named(read, text, message):
    with pytest.raises(UsageError, match=f"p.patch.*{message}"):
        read(text).apply(FILES)


def test_a_machine_without_the_program_is_told_so(read, tmp_path):
    with pytest.raises(MachineError, match="Install GNU patch"):
        read(FIVE, path=tmp_path).apply(FILES)

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxci.errors import UsageError
from jaxci.results import golden
from jaxci.results.golden import GoldenEntry, read_list, write_list
from jaxci.results.identities import split_identity
from jaxci.results.matching import IdTranslator
from jaxci.results.patterns import Patterns
from support import FIXTURES

FORMAT_1 = FIXTURES / "formats/golden-1.txt"
FORMAT_2 = FIXTURES / "formats/golden-2.txt"


def test_format_1_opens_and_is_written_back_unchanged(tmp_path):
    found = read_list(FORMAT_1)
    assert found.facts == {"jax": "0.10.2", "x64": "0", "generated_cases": "10"}
    assert [entry.id for entry in found.entries] == [
        "nn_test.py::NNFunctionsTest::testRelu",
        "t_test.py::test_it[] #]",
        "t_test.py::test_it[a # b]",
    ]
    write_list(tmp_path / "copy", found)
    assert (tmp_path / "copy").read_text() == FORMAT_1.read_text()


def test_format_2_opens_and_is_written_back_unchanged(tmp_path):
    found = read_list(FORMAT_2)
    assert [split_identity(entry.id) for entry in found.entries] == [
        ("nn_test.py::NNFunctionsTest::testDtypeMatchesInput3", "float32, gelu(approximate=False)"),
        ("nn_test.py::NNFunctionsTest::testRelu", ""),
        ("t_test.py::test_it[shape0]", "shape=(2, 3)"),
    ]
    write_list(tmp_path / "copy", found)
    assert (tmp_path / "copy").read_text() == FORMAT_2.read_text()


def test_a_comment_can_follow_parameters_that_leave_a_bracket_open(tmp_path):
    (tmp_path / "list").write_text("a.py::T::t1 @(x='[')  # why @(not) # this\n")
    entry = GoldenEntry("a.py::T::t1 @(x='[')", "why @(not) # this")
    assert read_list(tmp_path / "list").entries == [entry]


def test_a_list_as_people_save_it(tmp_path):
    messy = "".join(f" {line}\t\n\n" for line in FORMAT_1.read_text().splitlines())
    (tmp_path / "list").write_text(messy, encoding="utf-8-sig", newline="\r\n")
    assert read_list(tmp_path / "list") == read_list(FORMAT_1)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "list").write_text("# jaxci: format=3\n")
    with pytest.raises(UsageError, match="newer jaxci"):
        read_list(tmp_path / "list")


def test_only_jaxcis_header_is_read_as_one(tmp_path):
    text = "# jaxci: a note\n# format=2\na::t[format=2]\n# the end\n"
    (tmp_path / "list").write_text(text)
    found = read_list(tmp_path / "list")
    assert found == (
        [GoldenEntry("a::t[format=2]")],
        {},
        ("# jaxci: a note", "# format=2"),
        ("# the end",),
    )
    write_list(tmp_path / "list", found)
    assert (tmp_path / "list").read_text() == text


@pytest.mark.parametrize("line", ['"a::t', '""', r'"a\u0000"'])
def test_a_bad_quoted_id_is_refused_by_its_line_number(tmp_path, line):
    (tmp_path / "list").write_text(f"a::t\n{line}\n")
    with pytest.raises(UsageError, match="line 2,"):
        read_list(tmp_path / "list")


def test_a_comment_can_follow_parameters(tmp_path):
    (tmp_path / "list").write_text("a::t[[x] # y]  # why\n")
    assert read_list(tmp_path / "list").entries == [GoldenEntry("a::t[[x] # y]", "why")]


def test_anywhere_marks_the_named_tests_once():
    before = golden.TestList([GoldenEntry("a"), GoldenEntry("b", "why"), GoldenEntry("c")])
    after = before.marked_anywhere(["a", "b"]).marked_anywhere(["a"])
    assert [entry.comment for entry in after.entries] == [
        "jaxci:anywhere",
        "jaxci:anywhere why",
        "",
    ]


@given(st.sets(st.text('a[]# "\\\né\u2028', min_size=1)), st.sampled_from(["", "see [1]"]))
def test_any_id_survives_being_written(tmp_path_factory, ids, comment):
    path = tmp_path_factory.getbasetemp() / "list"
    entries = [GoldenEntry(id, comment) for id in sorted(ids)]
    write_list(path, golden.TestList(entries))
    assert read_list(path).entries == entries


def test_comments_move_with_their_test_and_outlive_it():
    before = golden.TestList(
        [GoldenEntry("c", above=("# about c",)), GoldenEntry("a", above=("# about a",))]
    )
    after = before.changed(add=["b", "a"], remove=["c"])
    assert (after.entries, after.postscript) == (
        [before.entries[1], GoldenEntry("b")],
        ("# about c",),
    )


@pytest.mark.parametrize(
    ("root", "file", "line"),
    [
        ("", "tests/a_test.py", "a_test.py::t"),
        ("", "tests/a_test.py", "./tests/a_test.py::t"),
        ("tests", "a_test.py", "tests/a_test.py::t"),
        ("", "tests/deep/a_test.py", "deep/a_test.py::t"),
    ],
)
def test_a_lists_paths_can_start_elsewhere(tmp_path, root, file, line):
    (tmp_path / "tests/deep").mkdir(parents=True)
    for name in ("tests/a_test.py", "tests/deep/a_test.py"):
        (tmp_path / name).touch()
    translator = IdTranslator(
        tmp_path / root, [file], [GoldenEntry(line), GoldenEntry("gone_test.py::t")]
    )
    assert translator.listed(file) == {line: f"{file}::t"}
    assert translator.new_line(f"{file}::t") == line.removeprefix("./")
    start = (tmp_path / root / file).as_posix().removesuffix(line.partition("::")[0].lstrip("./"))
    assert {(tmp_path / root / gone).resolve() for gone in translator.gone} == {
        Path(start, "gone_test.py")
    }


def translator_for(root, files, lines):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    return IdTranslator(root, files, map(GoldenEntry, lines))


@pytest.mark.parametrize(
    ("files", "meant"),
    [
        (["a.py", "../a.py", "tests/a.py"], "a.py"),
        (["../a.py", "x/y/a.py"], "x/y/a.py"),
        (["../a.py", "../../a.py"], "../a.py"),
    ],
)
def test_an_ambiguous_path_means_the_nearest_file_and_first_one_in_the_root(tmp_path, files, meant):
    assert translator_for(tmp_path / "up/root", files, ["a.py::t"]).files() == {meant}


def test_the_tests_of_a_file_that_is_gone_stay_listed(tmp_path):
    translator = translator_for(tmp_path, ["tests/a.py"], ["gone.py::t"])
    assert translator.listed("gone.py") == {"gone.py::t": "gone.py::t"}


def test_a_file_that_is_gone_was_where_its_directory_still_is(tmp_path):
    translator = translator_for(tmp_path, ["tests/a.py"], ["a.py::t", "tests/gone.py::t"])
    assert translator.gone == {"tests/gone.py"}


def test_a_directory_has_the_lines_of_all_files_in_it(tmp_path):
    translator = translator_for(tmp_path, ["x/a.py", "xy/a.py"], ["x/a.py::t", "xy/a.py::t"])
    assert translator.listed("x") == {"x/a.py::t": "x/a.py::t"}


def test_no_pattern_matches_no_test():
    assert Patterns().reason("a.py::t") is None


def test_a_patterns_reason_is_its_own_comment():
    patterns = Patterns(
        [GoldenEntry("a", "beside"), GoldenEntry("b", above=("# above",)), GoldenEntry("c")]
    )
    assert [patterns.reason(f"f.py::{name}") for name in "abc"] == [
        "beside",
        "above",
        "no reason given",
    ]


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        *[(p, True) for p in ("tests", "nn_test.py", "nn_test.py::C", "test_x", "C::*", "*x[1]")],
        *[(p, False) for p in ("n_test.py", "test_", "test_x[2]", "test_?", "D::*")],
    ],
)
def test_patterns(pattern, matches):
    reason = Patterns([GoldenEntry(pattern, "why")]).reason("tests/nn_test.py::C::test_x[1]")
    assert reason == ("why" if matches else None)

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxci.errors import UsageError
from jaxci.text import content_lines, printable, read_text, shorten, undo_latin_1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them_read_the_same(tmp_path, encoding, newline):
    path = tmp_path / "list"
    path.write_bytes(newline.join(["  é ", "", "# why", "b\t"]).encode(encoding))
    assert content_lines(read_text(path)) == [(1, "é"), (4, "b")]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a\n\xff\n", "line 2, is not UTF-8"), (b"x" * (5 << 20), "over 4 MiB")],
    ids=["encoding", "size"],
)
def test_a_bad_file_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "list").write_bytes(content)
    with pytest.raises(UsageError, match=f"list.*{message}"):
        read_text(tmp_path / "list")


def test_printable_text_cannot_drive_a_terminal():
    assert (
        printable("\x1b[31mred\x1b[0m\x07\x1b]0;title\n\tend") == "red\ufffd\ufffd]0;title\n\tend"
    )


def test_shortening_keeps_both_ends():
    assert shorten("start" + "x" * 100 + "cause", 10) == "start [...] cause"


@given(st.text())
def test_what_bazel_encoded_twice_is_restored(text):
    assert undo_latin_1(text.encode().decode("latin-1")) == text


def test_what_was_encoded_once_stays():
    assert undo_latin_1("/home/zoë/日本/é°/À±") == "/home/zoë/日本/é°/À±"

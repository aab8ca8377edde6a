import pytest

from jaxci.results.junit import BrokenXml, read_cases


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "test.xml").write_text(text, encoding=encoding)
        return read_cases(tmp_path / "test.xml")

    return write_and_read


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ('status="run" result="completed">', "passed"),
        ('status="notrun">', "skipped"),
        ('status="run" result="suppressed">', "skipped"),
        ("><skipped/>", "skipped"),
        ("><skipped/><failure/>", "failed"),
        ("><error/>", "errored"),
        ('status="exploded">', "errored"),
    ],
)
def test_only_a_pass_is_a_pass(read, case, outcome):
    (found,) = read(f"<testsuite><testcase name='t' {case}</testcase></testsuite>")
    assert found.outcome == outcome


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_control_characters_cost_nothing(read, encoding):
    failure = "<failure message='m'>\x1b[31mred\x00&#x1b;&#10;end</failure>"
    case = f"<testcase classname='__main__.C' name='t' time='nan'>{failure}</testcase>"
    found = read(f"\n<?xml version='1.0'?><testsuites>{case}</testsuites>", encoding)
    assert found == [("C.t", "failed", 0.0, "m", "red\ufffd?\nend")]


@pytest.mark.parametrize(
    "text", ["", "<testsuite><testcase", "<html/>", "<!DOCTYPE x [<!ENTITY a 'b'>]><testsuite/>"]
)
def test_broken_files_are_refused(read, text):
    with pytest.raises(BrokenXml):
        read(text)

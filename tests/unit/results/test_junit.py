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
    assert found == [("C.t", "failed", 0.0, "m", "red\ufffd?\nend", ())]


@pytest.mark.parametrize("encoding", ["iso-8859-1", "windows-1252", "utf-16", "utf-8"])
@pytest.mark.parametrize("newline", ["\r", "\r\n"])
def test_valid_xml_is_read_in_any_encoding_and_with_any_line_ends(tmp_path, encoding, newline):
    text = f"<?xml version='1.0' encoding='{encoding}'?>\n"
    text += "<testsuite>\n<testcase\nname='é'/></testsuite>"
    (tmp_path / "test.xml").write_bytes(text.replace("\n", newline).encode(encoding))
    assert [case[:2] for case in read_cases(tmp_path / "test.xml")] == [("é", "passed")]


@pytest.mark.parametrize(
    "suite", ["failures='1'>", "errors='2' failures='0'>", "><error message='in setUpModule'/>"]
)
def test_a_failure_of_the_suite_itself_is_one(read, suite):
    found = read(
        f"<testsuites><testsuite name='s' {suite}<testcase name='t'/></testsuite></testsuites>"
    )
    assert [case[:2] for case in found] == [("t", "passed"), ("s", "errored")]


def test_properties_are_kept(read):
    properties = "<properties><property name='error' value='0.25'/></properties>"
    (case,) = read(
        f"<testsuite failures='0'><testcase name='t'>{properties}</testcase></testsuite>"
    )
    assert case.properties == (("error", "0.25"),)


@pytest.mark.parametrize(
    "text", ["", "<testsuite><testcase", "<html/>", "<!DOCTYPE x [<!ENTITY a 'b'>]><testsuite/>"]
)
def test_broken_files_are_refused(read, text):
    with pytest.raises(BrokenXml):
        read(text)


def test_entities_are_refused_in_utf_16_too(read):
    with pytest.raises(BrokenXml, match="entities"):
        read("<!DOCTYPE x [<!ENTITY a 'b'>]><testsuite/>", "utf-16")

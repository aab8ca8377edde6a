from jaxci.bazel.flags import is_on, values_of
from jaxci.bazel.rc import RcFiles
from support.xla import write


def test_imports_and_configs_are_followed_in_bazels_order(tmp_path):
    rc = """\
        test --define=last
        import %workspace%/other.rc  # a comment
        try-import %workspace%/absent.rc
        common:a --config b --define="a b"
        common:b --config=a --enable_bzlmod
    """
    write(tmp_path, {".bazelrc": rc, "other.rc": "common --noenable_bzlmod \\\n --define first"})
    files = RcFiles(tmp_path, {})
    assert values_of(files.effective("test", []), "define") == ["first", "last"]
    assert values_of(files.effective("build", ["--config=a"]), "define") == ["first", "a b"]
    assert not is_on(files.effective("build", []), "enable_bzlmod", True)
    assert is_on(files.effective("build", ["--config=a"]), "enable_bzlmod", False)
    assert files.undefined("build", ["--config=a", "--config=c"]) == ["c"]


def test_a_command_obeys_the_lines_of_those_it_inherits_from(tmp_path):
    """As `--announce_rc` shows them in Bazel 7.7.1."""
    write(tmp_path, {".bazelrc": "build --define=build\ntest --define=test\nrun --define=run"})
    files = RcFiles(tmp_path, {})
    expected = {"run": "build run", "aquery": "build", "query": ""}
    expected |= dict.fromkeys(("coverage", "cquery", "fetch"), "build test")
    found = {c: " ".join(values_of(files.effective(c, []), "define")) for c in expected}
    assert found == expected

import re

import msgspec
import pytest

from jaxci.config.project import Project, find_root, load_project
from jaxci.errors import UsageError
from support import FIXTURES, ROOT


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[test]\ntarget = []", "Did you mean `targets`?"),
        ("[test]\ntargets = '//...'", "Expected `array`, got `str` - at `test.targets`"),
        ("[test", "is not valid TOML"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("version = 2", "needs a newer jaxci"),
        ("[[devices.needs]]\nmatch = '*'\nmemory = '4'", "`memory` must be a size with its unit"),
        ("nightly.steps = [{ name = 'new-build', run = ['true'] }]", "cannot be `new-build`"),
    ],
    ids=["key", "type", "syntax", "nesting", "version", "size", "step"],
)
def test_a_bad_file_says_what_is_wrong(configure, toml, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        configure(toml)


def test_a_file_saved_on_windows_means_the_same(tmp_path):
    text = (ROOT / "jaxci.toml").read_text()
    (tmp_path / "jaxci.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_project(tmp_path) == load_project(ROOT) != Project()


def test_format_1_opens():
    project = load_project(FIXTURES / "formats" / "config-1")
    assert project.test.multi_tag == "multi_gpu"
    assert project.devices.needs[0].devices == "all"
    assert project.toolchain.conda == {"bazel": ("bazel==7.7.1",)}


def test_the_root_is_the_nearest_workspace(tmp_path):
    (tmp_path / "inner/package").mkdir(parents=True)
    (tmp_path / "WORKSPACE").touch()
    (tmp_path / "inner/MODULE.bazel").touch()
    assert find_root(tmp_path / "inner/package") == tmp_path / "inner"


def test_every_key_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    tables = {k: v for k, v in msgspec.to_builtins(Project()).items() if isinstance(v, dict)}
    keys = [f"{table}.{key}" for table, keys in tables.items() for key in keys]
    assert [key for key in keys if f"`{key}`" not in page] == []

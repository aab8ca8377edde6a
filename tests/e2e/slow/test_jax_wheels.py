"""`jaxci suite --wheels` where the wheel under test is jax itself."""

from pathlib import Path

import pytest

from support.wheels import make_wheel
from support.workspaces import Results
from support.xla import write

TEST = """\
    import jax, pytest
    import jax._src.own_test_util
    def test_add():
        assert "site-packages" in jax.__file__
        with pytest.raises(ModuleNotFoundError):
            from jax._src.forgotten import anything
        assert jax.numpy.ones(2).sum() == 2
"""
# The wheel lacks two of its modules. Only the test helper may come from here.
CHECKOUT = {
    "t_test.py": TEST,
    "pytest.ini": "[pytest]\naddopts = --import-mode=importlib\n",
    "jax/__init__.py": "raise SystemExit('the source was imported')",
    "jax/_src/own_test_util.py": "",
    "jax/_src/forgotten.py": "anything = 1",
}


@pytest.mark.parametrize("options", [[], ["--no-fork"]], ids=["forked", "fresh"])
def test_a_jax_from_a_wheel_is_imported_once_and_watched(
    jaxci, tmp_path, hermetic_python, jax_version, options
):
    site = next(Path(hermetic_python).parents[1].glob("lib/*/site-packages"))
    files = {str(path.relative_to(site)): path.read_bytes() for path in site.glob("jax/**/*.py")}
    requires = f"Requires-Dist: jaxlib=={jax_version}\nRequires-Dist: opt_einsum\n"
    make_wheel(tmp_path / "dist", files, "py3-none-any", "jax", jax_version, requires=requires)
    write(tmp_path, CHECKOUT)
    jaxci("suite", "--wheels", "t_test.py", "--jobs=1", *options, JAXCI_PYTHON=hermetic_python)
    assert Results(tmp_path / "test-artifacts").last("t_test.py::test_add")["backends"] == ["cpu"]

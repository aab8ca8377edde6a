"""docs/tutorial-plugin.md, on a real plugin to which commits add faulty_plugin.c's faults."""

import shlex

from support import FIXTURES
from support.workspaces import commit, git
from support.xla import write

# JAX's repository cannot be reached from a test, so this takes the place of its file.
_JAXS_TEST = """\
    import jax
    from absl.testing import parameterized

    class JaxJitTest(parameterized.TestCase):
        @parameterized.parameters(jax.numpy.sin, jax.numpy.cos)
        def test_jit(self, function):
            self.assertEqual(jax.jit(function)(1.0), function(1.0))
"""


def plugin_source(*broken):
    """The faulty plugin, made to overlook every operation but the broken ones."""
    source = (FIXTURES / "faulty_plugin.c").read_text()
    for operation in {"cbrt", "popcnt", "minimum"}.difference(broken):
        source = source.replace(f'"{operation}_v"', '"no such operation"')
    return source


def stand_in_for_jax(root):
    write(
        root, {"tests/jax_jit_test.py": _JAXS_TEST, "pyproject.toml": "[tool.pytest.ini_options]"}
    )
    git(root, "init", "-q")
    commit(root)
    for release in ("0.10.1", "0.10.2"):
        git(root, "tag", f"jax-v{release}")
    return root


def test_a_plugin_vendors_week(jaxci, tutorial, plugin, compiler, tmp_path):
    jaxci.environment["JAXCI_JAX_REMOTE"] = str(stand_in_for_jax(tmp_path / "jax"))
    jaxci.environment["JAXCI_CACHE_DIR"] = str(tmp_path / "cache")
    page = tutorial("docs/tutorial-plugin.md")
    page.run("git init -q my-plugin && cd my-plugin")
    root = page.cwd
    build = [compiler, "-shared", "-fPIC", f'-DREAL_PLUGIN="{plugin}"', "plugin.c", "-ldl"]
    script = f'#!/bin/sh\nmkdir -p "$1" && {shlex.join(build)} -o "$1/libext.so"\n'
    write(root, {"build.sh": script, ".gitignore": "__pycache__\n"})
    (root / "build.sh").chmod(0o755)

    def land(title, *broken):
        (root / "plugin.c").write_text(plugin_source(*broken))
        page.run(f"git add -A && git commit -q --allow-empty -m {shlex.quote(title)}")

    land("Add the plugin")
    page.follow("Make a first golden list", "Run it every night")
    land("Update the README")
    land("Use our own emitter for roots", "cbrt")
    land("Rename a pass", "cbrt")
    page.follow("The second night: a crash")
    land("Share the code of min and max", "cbrt", "minimum")
    land("Fix a typo", "cbrt", "minimum")
    page.follow("The third night: a wrong answer", "Find the commits")
    report = (root / "test-artifacts/bisect/summary.md").read_text()
    assert """sh -c './build.sh "$JAXCI_OUTPUT_DIR"'""" in report
    assert "--record-ops" not in report
    page.follow("Reduce the wrong answer", "See what the plugin can run")
    land("Fix cbrt and minimum")
    page.follow("Check the fix", "Run JAX's own tests", "Upgrade JAX")
    page.assert_finished()

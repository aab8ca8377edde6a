"""docs/tutorial-release.md, with real git, jax and Slurm.

Two small repositories stand in for those on GitHub. They have what the page shows of the real ones.
"""

import re
import shutil
import subprocess
from pathlib import Path

from support.workspaces import commit, git
from support.xla import LINES, Upstream, patch_of, write

FIVE, OTHER = LINES.replace("line 5\n", "five\n"), LINES.replace("line 5\n", "other\n")
# Each patch of JAX 0.10.2, a file that it changes, and that file in the XLA of JAX 0.11.0.
PATCHES = {
    "xla_1f3fbb74.patch": ("xla/service/spmd/shardy/shardy_xla_pass.cc", FIVE),
    "xla_4c9ae741.patch": ("xla/backends/autotuner/BUILD", OTHER),
    "xla_llvm_pr_203230.patch": ("third_party/llvm/workspace.bzl", LINES),
    "xla_9b348c6b.patch": ("third_party/shardy/temporary.patch", OTHER),
}
VERSION_TEST = """\
    import datetime, pytest, jax

    class JaxVersionTest:
        __test__ = True

        @pytest.mark.parametrize("part", ["0", ".", "dev", "+", jax.version._version])
        def testVersion(self, part):
            assert part in jax.__version__

        def testBuildVersionFromEnvironment(self):
            today = datetime.date.today().strftime("%Y%m%d")
            assert jax.version._version_from_todays_date("1.2.3") == f"1.2.3.dev{today}"
"""
FILES = {
    ".gitignore": "__pycache__\n",
    ".bazelrc": "common --noenable_bzlmod\ncommon:ci_linux_x86_64_cuda13 --color=yes\n",
    "jaxlib/jax.bzl": "",
    "jaxlib/tools/BUILD.bazel": 'name = "jax_cuda12_plugin_wheel",\n',
    "jax_plugins/cuda/__init__.py": "def initialize(): pass\n",
    "tests/BUILD": "",
    "tests/version_test.py": VERSION_TEST,
}


def make_xla(directory):
    """Returns the repository, and the commits that JAX 0.10.2 and 0.11.0 pin."""
    xla = Upstream(directory)
    write(xla.root, {file: LINES for file, _ in PATCHES.values()})
    old = xla.commit(LINES)
    write(xla.root, dict(PATCHES.values()))
    return xla, old, xla.commit(LINES)


def make_jax(root, python, xla, old, new):
    """Its jax/ is the installed package, which outside a wheel takes its version from git."""
    find = "import importlib.util; print(importlib.util.find_spec('jax').origin)"
    package = Path(subprocess.check_output([python, "-c", find], text=True).strip()).parent
    shutil.copytree(package, root / "jax", ignore=shutil.ignore_patterns("__pycache__"))
    replace_in(root / "jax/version.py", r"(?m)^_release_version\b.*", "_release_version = None")
    git(write(root, FILES), "init", "-qb", "main")
    for tag, pinned in (("jax-v0.10.2", old), ("jax-v0.11.0", new)):
        (root / "WORKSPACE").write_text("")
        pin = xla.pin_in(root, pinned) / "third_party/xla"
        for name in ("five.patch", "ten.patch"):
            (pin / name).unlink()
        for name, (file, _) in PATCHES.items():
            (pin / name).write_text(patch_of("line 5", "five", "line 4", "line 6", file))
        listed = "".join(f'            "//third_party/xla:{name}",\n' for name in PATCHES)
        replace_in(pin / "workspace.bzl", r".*five\.patch.*\n.*ten\.patch.*\n", listed)
        replace_in(pin / "workspace.bzl", r"http_archive\(", "tf_http_archive(")
        replace_in(pin / "revision.bzl", r"# XLA_COMMIT.*\n", "")
        git(root, "tag", tag, commit(root))
    return root


def replace_in(path, pattern, text):
    changed, count = re.subn(pattern, text, path.read_text())
    assert count == 1, f"{path} has {pattern} {count} times"
    path.write_text(changed)


def test_a_release_engineers_week(tutorial, jaxci, slurm, hermetic_python, tmp_path):
    (tmp_path / "upstream").mkdir()
    xla, old, new = make_xla(tmp_path / "upstream")
    jax = make_jax(tmp_path / "upstream/jax", hermetic_python, xla, old, new)
    jaxci.environment |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{jax}.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/jax-ml/jax",
        "JAXCI_XLA_REMOTE": str(xla.root),
        "JAXCI_CACHE_DIR": str(tmp_path / "cache"),
        "JAXCI_PYTHON": hermetic_python,  # In place of the page's virtual environment.
    }
    page = tutorial("docs/tutorial-release.md")
    page.follow("Check out JAX", "Bump XLA")
    for pin in ("MODULE.bazel", "third_party/xla/revision.bzl"):
        assert new in (page.cwd / pin).read_text()
    page.follow("Read the plans for CUDA", "Run a suite on Slurm")
    page.follow("Run it every night", "A red night")
    page.assert_finished()
    culprit = page.run("git log -1 --format=%h --abbrev=12 --grep='^Put the hour'").strip()
    assert culprit in (page.cwd.parent / "nights/latest/report.html").read_text()

"""Repositories whose pin of XLA is JAX's: they load its constants, or call its macro."""

import json
from pathlib import Path

import pytest

from support.processes import Jaxci
from support.workspaces import commit, git
from support.xla import TEN, snapshot, write

CALLS_MACRO = 'load("@jax//third_party/xla:workspace.bzl", jax_xla = "repo")\njax_xla()\n'
LOADS_CONSTANT = 'load("//:xla.bzl", "repo")\nrepo(["echo extra >>xla/lines.txt"])\n'
OWN_MACRO = """\
    load("@jax//third_party/xla:revision.bzl", "XLA_COMMIT")

    def repo(more = [], other = ""):
        commit = XLA_COMMIT
        if len(other):
            commit = other
        git_repository(
            name = "xla",
            commit = commit,
            patches = ["//:ten.patch"],
            patch_args = ["-p1"],
            patch_cmds = ["sed -i s/ten/TEN/ xla/lines.txt"] + more,
        )
"""


@pytest.fixture(scope="module")
def jax(upstream, tmp_path_factory):
    """Its path and commit. Its macro is resolved as JAX's is, against its own repository."""
    root = upstream.pin_in(tmp_path_factory.mktemp("jax"))
    macro = root / "third_party/xla/workspace.bzl"
    macro.write_text(macro.read_text().replace("    http_archive(", "    tf_http_archive("))
    git(root, "init", "-q")
    name = commit(root)
    git(root, "tag", "jax-v1")
    return root, name


@pytest.fixture
def plugin(jax, upstream, tmp_path):
    def make(xla, where=f'remote = "{jax[0]}", commit = "{jax[1]}"', **variables):
        files = {"WORKSPACE": f'f(name = "jax", {where})\n{xla}', "xla.bzl": OWN_MACRO}
        return Jaxci(
            write(tmp_path / "plugin", files | {"ten.patch": TEN}),
            JAXCI_CACHE_DIR=tmp_path / "cache",
            JAXCI_LOCK_DIR=tmp_path / "locks",
            JAXCI_ACCELERATOR="simulated",
            JAXCI_XLA_REMOTE=upstream.root,
            **variables,
        )

    return make


def live_pin(jaxci, *flags):
    (pin,) = json.loads(jaxci("xla", "show", "--json", *flags).stdout)["pins"]
    return pin["commit"], pin["origin"]


def test_jaxs_macro_brings_its_commit_and_its_patches(plugin, jax, upstream, tmp_path):
    jaxci = plugin(CALLS_MACRO)
    assert live_pin(jaxci) == (upstream.pinned, f"@jax at {jax[1]}")
    assert "applies           @jax//third_party/xla/five.patch" in jaxci("xla", "check").stdout
    tree = write(Path(jaxci("xla", "checkout").stdout.strip()), {"xla/new.txt": "new\n"})
    assert "five" in (tree / "xla/lines.txt").read_text()
    cached = snapshot(next(tmp_path.glob("cache/tools/starlark-*")))
    commit(tree)
    added = Path(jaxci("xla", "export").stdout.strip())
    assert (jaxci.cwd / "xla_patches/series").read_text() == f"{added.name}\n"
    assert f"comes from @jax at {jax[1]}" in jaxci("xla", "bump", "main", status=2).stderr
    assert snapshot(next(tmp_path.glob("cache/tools/starlark-*"))) == cached


def test_jaxs_constant_is_followed_and_patch_cmds_are_run(plugin, jax, upstream):
    jaxci = plugin(LOADS_CONSTANT)
    assert live_pin(jaxci) == (upstream.pinned, f"@jax at {jax[1]}")
    lines = Path(jaxci("toolchain", "xla").stdout.strip(), "xla/lines.txt").read_text().split("\n")
    assert {"five", "ten", "TEN", "extra"} & set(lines) == {"TEN", "extra"}
    failing = plugin(LOADS_CONSTANT.replace("echo extra", "false"))
    assert "of patch_cmds failed" in failing("toolchain", "xla", status=2).stderr


def test_a_commit_given_to_the_macro_is_the_repositorys_own(plugin, upstream):
    jaxci = plugin(f'load("//:xla.bzl", "repo")\nrepo(other = "{upstream.pinned}")\n')
    jaxci("xla", "bump", upstream.merged)
    assert live_pin(jaxci) == (upstream.merged, "")


def test_jax_may_be_a_tag_a_directory_or_overridden(plugin, jax, upstream):
    tagged = 'urls = ["https://github.com/jax-ml/jax/archive/refs/tags/jax-v1.tar.gz"]'
    expected = (upstream.pinned, f"@jax at {jax[0]}")
    assert live_pin(plugin(CALLS_MACRO, tagged, JAXCI_JAX_REMOTE=jax[0]))[1] == "@jax at jax-v1"
    assert live_pin(plugin(CALLS_MACRO, f'path = "{jax[0]}"')) == expected
    assert live_pin(plugin(CALLS_MACRO), "--", f"--override_repository=jax={jax[0]}") == expected


def test_a_jax_that_cannot_be_read_is_named_and_fails_the_check(plugin, jax, upstream):
    jaxci = plugin(LOADS_CONSTANT, f'remote = "{jax[0]}", commit = "{"f" * 40}"')
    assert live_pin(jaxci) == ("", f"@jax at {'f' * 40}")
    assert "has no commit" in jaxci("xla", "check", "--pins-only", status=2).stderr
    own = jaxci("toolchain", "xla", JAXCI_XLA_GIT_DIR=upstream.root).stdout
    assert own.strip() == str(upstream.root)


def test_a_patch_to_jaxs_pin_is_not_overlooked(plugin, jax):
    patched = f'remote = "{jax[0]}", commit = "{jax[1]}", patches = ["//:jax.patch"]'
    jaxci = plugin(CALLS_MACRO, patched)
    write(jaxci.cwd, {"jax.patch": TEN.replace("xla/lines.txt", "third_party/xla/revision.bzl")})
    assert "jax.patch changes it" in jaxci("xla", "check", status=2).stderr


def test_a_dry_run_does_not_fetch_jax(plugin, jax, tmp_path):
    jaxci = plugin(CALLS_MACRO)
    assert f"as pinned by @jax at {jax[1]}" in jaxci("xla", "build", "--dry-run").stdout
    jaxci("build", "--dry-run")
    assert not (tmp_path / "cache").exists()

"""show, check, bump, checkout and export, against real git repositories."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.device_tools import install_script
from support.processes import wait_until
from support.workspaces import commit, git
from support.xla import FIVE, TEN, snapshot, write

LIST = "third_party/xla/workspace.bzl"


def states(process):
    return [(p["state"], p["conflict"]) for p in json.loads(process.stdout)["patches"]]


def tree_of(jaxci, **variables):
    show = ("exec", "--", "printenv", "JAXCI_XLA_GIT_DIR")
    return Path(jaxci(*show, **variables).stdout.strip())


def test_show_says_which_pin_is_live(pinning, upstream):
    def live(*flags):
        pins = json.loads(pinning("xla", "show", "--json", *flags).stdout)["pins"]
        assert [pin["commit"] for pin in pins] == [upstream.pinned] * 2
        return [pin["place"] for pin in pins if pin["live"]]

    assert live() == ["third_party/xla/revision.bzl:2"]
    assert live("--", "--config=bzlmod") == ["MODULE.bazel:5"]


def test_check_names_the_state_of_each_patch(pinning, upstream):
    pinned = pinning("xla", "check", "--json")
    assert states(pinned) == [("applies", "")] * 2
    assert "lacks the live pin's patches: five.patch, ten.patch" in pinned.stdout
    expected = [("already upstream", ""), ("conflicts", "xla/lines.txt, hunk 1 (line 4)")]
    for variables in ({"JAXCI_CLONE_MAIN_XLA": 1}, {"JAXCI_XLA_GIT_DIR": upstream.root}):
        assert states(pinning("xla", "check", "--json", status=3, **variables)) == expected
    merged = pinning("xla", "check", "--json", status=3, JAXCI_XLA_COMMIT=upstream.merged[:9])
    assert states(merged) == [("already upstream", ""), ("applies", "")]


@pytest.mark.parametrize("what", ["commit", "checksum"])
def test_pins_that_disagree_fail_the_check(pinning, upstream, what):
    module, value = pinning.cwd / "MODULE.bazel", str if what == "commit" else upstream.integrity
    module.write_text(module.read_text().replace(value(upstream.pinned), value(upstream.main)))
    assert "the pins disagree" in pinning("xla", "check", status=3).stdout


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_bump_changes_the_pins_and_drops_the_merged_patch(pinning, upstream, tmp_path, newline):
    expected = upstream.pin_in(tmp_path / "expected", upstream.merged)
    (expected / "third_party/xla/five.patch").unlink()
    lines = (expected / LIST).read_text().splitlines(keepends=True)
    (expected / LIST).write_text("".join(line for line in lines if "five" not in line))
    for path in [*expected.rglob("*.b*z*l"), *pinning.cwd.rglob("*.b*z*l")]:
        path.write_text(path.read_text(), newline=newline)
    pinning("xla", "bump", upstream.merged)
    assert snapshot(pinning.cwd) == snapshot(expected)
    pinning("xla", "check")


def test_a_bump_that_cannot_finish_changes_nothing(pinning, upstream, tmp_path):
    for path in pinning.cwd.rglob("*.b*z*l"):
        path.write_text(path.read_text().replace(upstream.archives.as_uri(), tmp_path.as_uri()))
    before = snapshot(pinning.cwd)
    said = pinning("xla", "bump", "main", status=3).stdout
    assert "Nothing was changed" in said
    assert "  --drop ten.patch\n" in said
    stale = pinning("xla", "check", status=3, JAXCI_XLA_COMMIT="main").stdout
    assert "error: 2 patches would not apply" in stale
    assert "has no commit" in pinning("xla", "bump", "f" * 40, status=2).stderr
    shutil.copy(
        upstream.archives / f"{upstream.main}.tar.gz", tmp_path / f"{upstream.merged}.tar.gz"
    )
    assert "it is an archive of" in pinning("xla", "bump", upstream.merged, status=34).stderr
    assert snapshot(pinning.cwd) == before


@pytest.mark.parametrize(
    ("files", "variables", "message"),
    [
        ({}, {"JAXCI_XLA_COMMIT": "f" * 40}, "has no commit"),
        ({}, {"JAXCI_XLA_COMMIT": "--upload-pack=x"}, "is not valid"),
        ({}, {"JAXCI_XLA_GIT_DIR": "third_party"}, "is not XLA"),
        ({}, {"JAXCI_XLA_GIT_DIR": "absent"}, "is not a directory"),
        ({"third_party/xla/ten.patch": TEN.replace("\n", "\r\n")}, {}, "CRLF"),
        ({"third_party/xla/ten.patch": TEN.replace("xla/", "../")}, {}, "outside the source"),
        ({"third_party/xla/ten.patch": TEN[:-9]}, {}, "ten.patch, line 9: a hunk is not"),
        ({"third_party/xla/revision.bzl": "XLA_COMMIT = f()"}, {}, "revision.bzl:1: cannot tell"),
        ({"MODULE.bazel": 'bazel_dep(name = "xla'}, {}, "MODULE.bazel:1 is not valid Starlark"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(pinning, files, variables, message):
    before = snapshot(write(pinning.cwd, files))
    for command in ("check", "checkout"):
        assert message in pinning("xla", command, status=2, **variables).stderr
    assert snapshot(pinning.cwd) == before


def test_a_users_tree_is_never_modified(pinning, upstream, tmp_path):
    own = tmp_path / "own"
    git(tmp_path, "clone", "-q", upstream.root, own)
    git(own, "checkout", "-q", upstream.pinned)
    (own / "xla/new.txt").write_text("not committed")
    before = snapshot(own)
    assert tree_of(pinning, JAXCI_XLA_GIT_DIR=own) == own
    patched = tree_of(pinning, JAXCI_XLA_GIT_DIR=own, JAXCI_XLA_APPLY_PATCHES=1)
    assert "ten" in (patched / "xla/lines.txt").read_text()
    assert (patched / "xla/new.txt").exists()
    other = tree_of(pinning, JAXCI_XLA_GIT_DIR=own, JAXCI_XLA_COMMIT=upstream.merged)
    assert git(other, "log", "--format=%H") == upstream.merged
    assert snapshot(own) == before


def test_a_cached_tree_that_was_changed_is_restored(pinning, upstream):
    tree = tree_of(pinning, JAXCI_CLONE_MAIN_XLA=1)
    before = (tree / "xla/lines.txt").read_text()
    write(tree, {"xla/lines.txt": "changed", "xla/stray.txt": ""})
    commit(tree)
    assert tree_of(pinning, JAXCI_XLA_COMMIT=upstream.main, JAXCI_XLA_REMOTE="file:///x") == tree
    assert (tree / "xla/lines.txt").read_text() == before
    assert not (tree / "xla/stray.txt").exists()


def test_a_fetch_is_retried_and_can_be_killed(pinning, upstream, tmp_path):
    script = f"""
        if [ "$1" = fetch ] && mkdir {tmp_path}/hung 2>/dev/null; then
          echo $$ >{tmp_path}/hung/pid; exec sleep 600
        fi
        [ "$1" = fetch ] && mkdir {tmp_path}/failed 2>/dev/null && exit 128
        exec {shutil.which("git")} "$@"
    """
    remote = {"JAXCI_XLA_REMOTE": upstream.root.as_uri()}
    remote["PATH"] = install_script(tmp_path / "bin", "git", script)
    with pinning.start("xla", "checkout", **remote) as killed:
        pid = tmp_path / "hung/pid"
        fetching = int(wait_until(lambda: pid.exists() and pid.read_text()))
        killed.kill()
        os.kill(fetching, 9)
    done = pinning("xla", "checkout", **remote)
    assert "trying again" in done.stderr
    assert "five" in Path(done.stdout.strip(), "xla/lines.txt").read_text()


@pytest.mark.parametrize("kept_in", ["list", "series", "nowhere"])
def test_a_commit_in_the_checkout_becomes_a_patch(pinning, kept_in):
    if kept_in != "list":
        text = (pinning.cwd / LIST).read_text()
        write(pinning.cwd, {LIST: f"{text[: text.index('        patch_args')]}    )\n"})
    if kept_in == "series":
        write(pinning.cwd, {"xla_patches/series": "a.patch", "xla_patches/a.patch": FIVE})
    tree = Path(pinning("xla", "checkout").stdout.strip())
    assert "no new commit" in pinning("xla", "export", status=2).stderr
    write(tree, {"xla/new.txt": "é\n", "xla/lines.txt": "one line\n"})
    git(tree, "add", "--all")
    git(tree, "commit", "-qm", "Shorten it\n\n--- is no header here")
    added = Path(pinning("xla", "export", cwd=tree).stdout.strip())
    assert added.name.endswith("-shorten-it.patch")
    assert (
        added.name in json.loads(pinning("xla", "check", "--json").stdout)["patches"][-1]["patch"]
    )
    assert pinning("xla", "checkout").stdout.strip() == str(tree)
    rebuilt = Path(pinning("toolchain", "xla").stdout.strip())
    assert snapshot(rebuilt / "xla") == snapshot(tree / "xla")


def test_checkout_keeps_work_that_is_in_no_patch(pinning):
    tree = write(Path(pinning("xla", "checkout").stdout.strip()), {"xla/lines.txt": "mine"})
    write(pinning.cwd, {"third_party/xla/ten.patch": TEN.replace("+ten", "+TEN")})
    assert "holds work" in pinning("xla", "checkout", status=2).stderr
    git(tree, "checkout", "-q", "--", ".")
    pinning("xla", "checkout")
    assert "TEN" in (tree / "xla/lines.txt").read_text()


def test_a_conflicting_patch_is_dropped_when_asked(pinning, upstream):
    assert "has no tne.patch" in pinning("xla", "bump", "main", "--drop=tne.patch", status=2).stderr
    pinning("xla", "bump", "main", "--drop=third_party/xla/ten.patch")
    assert not list(pinning.cwd.rglob("*.patch"))
    assert upstream.main in pinning("xla", "check").stdout

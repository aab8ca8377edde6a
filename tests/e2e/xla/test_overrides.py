"""Real Bazel builds against the XLA that was named, with a WORKSPACE and with bzlmod."""

import pytest

from support.modules import write_offline_modules
from support.processes import Jaxci
from support.workspaces import Results, copy_fixture_workspace
from support.xla import write

_FILES = {
    "seen/BUILD": 'load("//:defs.bzl", "act")\nact("seen", data = ["@xla//xla:lines.txt"])',
    "act.sh": '#!/bin/sh\ncat "$TEST_SRCDIR"/xla*/xla/lines.txt\n',
}


@pytest.fixture(scope="module", params=["workspace", "bzlmod", "bzlmod on 9"])
def consumer(request, upstream, tmp_path_factory):
    directory = tmp_path_factory.mktemp("consumer")
    root = write(upstream.pin_in(copy_fixture_workspace(directory / "workspace")), _FILES)
    # The small XLA's BUILD file loads nothing from outside, so it needs no modules of its own.
    if request.param != "workspace":
        lines = write_offline_modules(directory / "modules")
        (root / ".bazelrc").write_text("\n".join(lines))
    else:
        rc = (root / ".bazelrc").read_text()
        (root / ".bazelrc").write_text(rc.replace("common --repository_disable_download", ""))
    run = Jaxci(
        root,
        JAXCI_ACCELERATOR="simulated",
        JAXCI_LOCK_DIR=directory / "locks",
        JAXCI_BAZEL_OUTPUT_BASE=directory / "output",
        JAXCI_XLA_REMOTE=upstream.root,
        USE_BAZEL_VERSION="9.0.0" if "9" in request.param else "",
    )
    run.bzlmod = request.param != "workspace"
    yield run
    run("bazel", "clean", "--expunge")


def seen(consumer, *flags, status=0, **variables):
    process = consumer("test", "//seen", "--", *flags, status=status, **variables)
    results = Results(consumer.cwd / "test-artifacts", process)
    lines = results.log("//seen:seen").split("\n") if results.tests else []
    return {"five", "ten", "X"} & set(lines), results.document["context"]["software"], process


def test_the_pin_is_confirmed_and_recorded(consumer, upstream):
    changes, software, process = seen(consumer)
    assert changes == (set() if consumer.bzlmod else {"five", "ten"})
    assert software["xla"] == f"{upstream.pinned} (the pin)"
    assert (software["xla_patches"] == "none applied") == consumer.bzlmod
    assert "could not confirm" not in process.stdout


def test_each_variable_works_alone(consumer, upstream):
    changes, software, _ = seen(consumer, JAXCI_XLA_COMMIT=upstream.merged)
    assert (changes, software["xla_patches"]) == ({"five"}, "none applied")
    assert upstream.merged in software["xla"]
    for variables in ({"JAXCI_CLONE_MAIN_XLA": 1}, {"JAXCI_XLA_GIT_DIR": upstream.root}):
        changes, software, _ = seen(consumer, **variables)
        assert changes == {"five", "X"}
        assert upstream.main in software["xla"]
    flag = "--override_module=xla=" if consumer.bzlmod else "--override_repository=xla="
    plan = consumer("test", "--dry-run", JAXCI_XLA_COMMIT=upstream.main).stdout
    assert plan.count("--override_") == plan.count(flag) == 3


def test_patches_can_be_turned_on_and_off(consumer, upstream):
    assert seen(consumer, JAXCI_XLA_APPLY_PATCHES=0)[0] == set()
    if not consumer.bzlmod:
        on = {"JAXCI_XLA_APPLY_PATCHES": 1}
        assert seen(consumer, JAXCI_XLA_COMMIT=upstream.merged, **on)[0] == {"five", "ten"}
        assert "conflicts" in seen(consumer, status=2, JAXCI_CLONE_MAIN_XLA=1, **on)[2].stdout


def test_a_flag_of_the_users_is_recorded_and_cannot_pass_for_the_named_xla(consumer, upstream):
    canonical = "xla+" if consumer.environment["USE_BAZEL_VERSION"] else "xla~"
    flag = f"--override_repository={canonical if consumer.bzlmod else 'xla'}={upstream.root}"
    changes, software, _ = seen(consumer, flag)
    assert (changes, software["xla"]) == ({"five", "X"}, f"{upstream.root} at {upstream.main}")
    if consumer.bzlmod:
        process = seen(consumer, flag, status=2, JAXCI_XLA_COMMIT=upstream.merged)[2]
        assert f"Bazel resolves it to {upstream.root}" in process.stdout


def test_naming_an_xla_for_a_workspace_without_one_is_an_error(workspace, upstream):
    result = workspace.test(status=2, JAXCI_XLA_GIT_DIR=upstream.root)
    assert "has no @xla" in result.process.stdout

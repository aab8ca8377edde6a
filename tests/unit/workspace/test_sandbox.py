from pathlib import Path

import pytest

from jaxci.toolchain import shipped
from jaxci.workspace.flags import prepare_bazel
from jaxci.workspace.sandbox import mount_flags
from support.containers import hidden_directory
from support.xla import write

MOUNT = "--sandbox_add_mount_pair="


@pytest.fixture
def hidden():
    with hidden_directory() as directory:
        yield write(directory, dict.fromkeys(("xla/BUILD", "lib/p.so", "base/file", "log"), ""))


@pytest.fixture
def mounted(configure, hidden):
    def paths(*arguments, startup=(), **variables):
        bazel = prepare_bazel(configure(JAXCI_BAZEL="/bin/true", **variables))
        command = bazel._replace(startup=startup).command(*arguments)
        found = [Path(word.removeprefix(MOUNT)) for word in command if word.startswith(MOUNT)]
        return [str(path.relative_to(hidden)) for path in found if path.is_relative_to(hidden)]

    return paths


def test_the_cache_the_rules_and_bazel_itself_are_mounted(mounted, hidden, monkeypatch):
    monkeypatch.setattr(shipped, "directory", lambda: hidden / "lib")
    options = {"JAXCI_CACHE_DIR": hidden / "xla", "startup": [f"--install_base={hidden}/base"]}
    assert mounted("build", "//a", **options) == ["xla", "lib", "base"]
    assert mounted("query", "test", **options) == []


def test_an_overridden_repository_is_mounted_wherever_it_is_named(mounted, hidden, tmp_path):
    assert mounted("test", "--override_module", f"xla={hidden}/xla") == ["xla"]
    assert mounted("run", "//a", "--", f"--override_module=xla={hidden}/xla") == []
    assert mounted("test", f"--override_module=xla={hidden}/absent") == []
    (tmp_path / "link").symlink_to(hidden / "xla")
    write(tmp_path, {".bazelrc": "build:own --override_repository=xla=%workspace%/link"})
    assert [mounted("test"), mounted("test", "--config=own")] == [[], ["xla"]]


def test_libraries_are_mounted_and_outputs_are_not(mounted, hidden):
    plugin = f"--test_env=PJRT_NAMES_AND_LIBRARY_PATHS=a:{hidden}/lib/p.so"
    assert mounted("test", plugin) == ["lib"]
    variables = {"LD_LIBRARY_PATH": f"/usr/lib::{hidden}/lib", "NCCL_DEBUG_FILE": hidden / "log"}
    assert mounted("test", *(f"--test_env={name}" for name in variables), **variables) == ["lib"]
    assert mounted("test", **variables) == []


def test_a_colon_does_not_split_a_mount_in_two():
    assert mount_flags([Path("/tmp/a:b"), Path("/tmpfs")]) == [f"{MOUNT}/tmp/a\\:b"]

import os

import pytest

from jaxci.errors import UsageError
from jaxci.toolchain.bazel import Bazel, existing_bazel, find_bazel
from jaxci.toolchain.bazel_version import RequestedVersion, wanted_version
from support.device_tools import install_script


def test_the_version_comes_from_where_bazelisk_looks(configure, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    assert wanted_version(configure(HOME=home)).version == ""
    for path, text, version in (
        (tmp_path / ".bazelversion", "\ufeff\r\n 7.1.0 \r\n# why\r\n", "7.1.0"),
        (home / ".bazeliskrc", "USE_BAZEL_VERSION=7.2.0\n", "7.2.0"),
        (tmp_path / ".bazeliskrc", "# why\nOTHER=1\n USE_BAZEL_VERSION = 7.3.0 \r\n", "7.3.0"),
    ):
        path.write_text(text)
        assert wanted_version(configure(HOME=home)) == (version, str(path))
    assert wanted_version(configure(HOME=home, USE_BAZEL_VERSION="7.4.0")).version == "7.4.0"


@pytest.mark.parametrize(
    ("wanted", "accepted"),
    [("7.7.1", True), ("7.x", True), ("7.7.*", True), ("latest", True), ("7.7", False)],
)
def test_what_accepts_7_7_1(wanted, accepted):
    assert RequestedVersion(wanted, "").accepts("7.7.1") == accepted


def test_a_broken_or_mismatched_program_on_path_is_passed_over(configure, tmp_path):
    install_script(tmp_path / "a", "bazelisk", "echo could not download Bazel >&2; exit 1")
    install_script(tmp_path / "a", "bazel", "echo bazel 6.5.0")
    install_script(tmp_path / "b", "bazel", "echo bazel 7.7.1")
    config = configure(PATH=f"{tmp_path}/a:{tmp_path}/b")
    assert existing_bazel(config, RequestedVersion("7.7.1", "test")) == tmp_path / "b/bazel"
    assert existing_bazel(config, RequestedVersion("8.0.0", "test")) is None


def test_the_named_program_wins_and_must_exist(configure, tmp_path):
    install_script(tmp_path / "bin", "bazel", "echo bazel 7.7.1")
    install_script(tmp_path / "bin", "mine", "")
    assert find_bazel(configure(JAXCI_BAZEL="mine")).program == f"{tmp_path}/bin/mine"
    with pytest.raises(UsageError, match="JAXCI_BAZEL names absent"):
        find_bazel(configure(JAXCI_BAZEL="absent"))


def test_the_wrapper_is_never_taken_for_bazel(configure, tmp_path):
    install_script(tmp_path / "tools", "bazel", "echo bazel 7.7.1")
    assert existing_bazel(configure(PATH=tmp_path / "tools"), RequestedVersion("", "")) is None


@pytest.mark.parametrize(
    ("version", "source", "expected"),
    [
        ("7.7.0", ".bazelversion", ["7.7.1", "7.7.3", "7.7.10"]),
        ("7.7.2", ".bazelversion", ["7.7.3", "7.7.1", "7.7.10"]),
        ("7.7.1", ".bazelversion", ["7.7.3", "7.7.10"]),
        ("7.5.0", ".bazelversion", []),
        ("7.7.0rc1", ".bazelversion", []),
        ("7.7.0", "USE_BAZEL_VERSION", []),
    ],
)
def test_only_another_patch_release_can_replace_a_version(version, source, expected):
    available = ["7.4.1", "7.7.1", "7.7.3", "7.7.4rc1", "7.7.10", "7.70.0", "8.7.0"]
    assert RequestedVersion(version, source).nearest_patches(available) == expected


def test_a_bazelisk_that_could_not_download_is_tried_again_the_next_day(configure, tmp_path):
    install_script(tmp_path / "bin", "bazelisk", f"[ -e {tmp_path}/online ] && echo bazel 7.7.0")
    config, wanted = configure(), RequestedVersion("7.7.0", "test")
    assert existing_bazel(config, wanted) is None
    (tmp_path / "online").touch()
    assert existing_bazel(config, wanted) is None
    (record,) = (tmp_path / "cache/bazel-choices").iterdir()
    os.utime(record, (0, 0))
    assert existing_bazel(config, wanted) == tmp_path / "bin/bazelisk"


def test_an_rc_file_among_the_flags_goes_before_the_command():
    words = ["--batch", "run", "-s", "--bazelrc=a", "--", "//x", "--bazelrc=its-own"]
    assert Bazel("bazel", (), {}).command(*words) == [
        *("bazel", "--batch", "--bazelrc=a", "run", "-s", "--", "//x", "--bazelrc=its-own")
    ]

"""What JAX's checkout needs of real Bazel, bazelisk and conda-forge, and JAX's released files."""

import functools
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jaxci.wheels.sdist import rebuild_faults
from support.bazelisk import install_bazelisk
from support.device_tools import install_script
from support.processes import Jaxci
from support.workspaces import Results, copy_fixture_workspace
from support.xla import write

_FLAG = """\
    flag = rule(implementation = lambda _: [], build_setting = config.string(flag = True))
"""
_DECLARE = 'load("@//jaxlib:jax.bzl", "flag")\nflag(name = "{}", build_setting_default = "")'
# As much of JAX's layout as the preset names.
_CHECKOUT = {
    ".bazelversion": "7.7.0\n",
    ".bazelrc": """\
        common --noenable_bzlmod --repository_disable_download --spawn_strategy=local
        common --repo_env=BAZEL_DO_NOT_DETECT_CPP_TOOLCHAIN=1
        common:ci_linux_x86_64 --color=yes
        test --test_env=STATE=
    """,
    "build/rocm/rocm.bazelrc": "common:rocm --define=using_rocm=true\n",
    "jax/version.py": "",
    "jax/BUILD": _DECLARE.format("build_jaxlib"),
    "jaxlib/BUILD": "",
    "jaxlib/jax.bzl": _FLAG,
    "standins/rules_python/python/config_settings/BUILD": _DECLARE.format("py_freethreaded"),
    "tests/BUILD": """\
        load("//:defs.bzl", "act")
        act("pass")
        act("tool", "run", ["only-on-my-path"])
        genrule(name = "rocm", outs = ["out"], cmd = "test $(using_rocm) = true && touch $@")
    """,
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    directory = tmp_path_factory.mktemp("jax")
    root = write(copy_fixture_workspace(directory / "checkout"), _CHECKOUT)
    (root / "jaxci.toml").unlink()
    private = {"JAXCI_LOCK_DIR": directory / "locks", "JAXCI_BAZEL_OUTPUT_BASE": directory / "out"}
    # No Bazel of the machine's may answer for the version.
    path = directory / "bin"
    jaxci = Jaxci(root, JAXCI_ACCELERATOR="simulated", PATH=path, **private)
    install_script(path, "only-on-my-path", "")
    for program in ("bash", "git"):
        (path / program).symlink_to(f"/usr/bin/{program}")
    yield jaxci
    jaxci("bazel", "clean", "--expunge")


def run(jaxci, *arguments, **options):
    return Results(jaxci.cwd / "test-artifacts", jaxci("test", *arguments, **options))


def test_the_nearest_patch_release_runs_with_a_notice_and_without_colours(checkout):
    result = run(checkout, "//tests:pass")
    assert "Using Bazel 7.7.1" in result.process.stderr
    assert "asks for 7.7.0" in result.text("results.json")
    assert "\x1b" not in result.text("logs/bazel.log")
    offline = checkout("bazel", "--version", JAXCI_CONDA_CHANNEL=f"file://{checkout.cwd}/absent")
    assert "7.7.1" in offline.stdout
    assert (
        "does not have" in checkout("bazel", "version", status=2, USE_BAZEL_VERSION="7.7.0").stderr
    )


def test_a_change_of_path_hits_the_cache_because_no_test_sees_it(checkout):
    def is_cached(path, *flags):
        results = run(checkout, "//tests:pass", "--", *flags, PATH=path)
        return results.last("//tests:pass").get("cached", False)

    path = checkout.environment["PATH"]
    is_cached(path)
    assert is_cached(f"{path}:/other")
    assert "only-on-my-path: not found" in run(checkout, "//tests:tool", status=3).log(
        "//tests:tool"
    )
    # A PATH that tests are given is part of the key again.
    path += ":/usr/bin:/bin"  # For Bazel's own scripts.
    run(checkout, "//tests:tool", "--", "--test_env=PATH", PATH=path)
    is_cached(path, "--test_env=PATH")
    assert not is_cached(f"{path}:/other", "--test_env=PATH")
    is_cached(path, "--noincompatible_strict_action_env")
    assert not is_cached(f"{path}:/other", "--noincompatible_strict_action_env")


def test_bazel_reads_rocms_rc_file_from_any_directory(checkout):
    checkout("build", ":rocm", cwd=checkout.cwd / "tests", JAXCI_ACCELERATOR="rocm")
    assert "using_rocm" in checkout("build", "//tests:rocm", status=1).stderr


@pytest.mark.parametrize(("released", "expected"), [("7.7.0", "7.7.0"), ("7.6.0", "7.7.1")])
def test_bazelisk_gives_the_exact_version_if_it_can_download_it(
    jaxci, tmp_path, released, expected
):
    (tmp_path / "releases").mkdir()
    name = f"bazel-{released}-linux-x86_64"
    install_script(tmp_path / "releases" / released, name, f"echo bazel {released}")
    write(tmp_path, {"WORKSPACE": "", ".bazelversion": "7.7.0"})
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "releases")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = jaxci(
            *("bazel", "--version"),
            PATH=install_bazelisk(tmp_path).parent,
            BAZELISK_HOME=tmp_path / "home",
            BAZELISK_BASE_URL=f"http://127.0.0.1:{server.server_port}",
        )
        server.shutdown()
    assert done.stdout.startswith(f"bazel {expected}")
    assert ("Using Bazel" in done.stderr) == (expected != "7.7.0")


def download(directory, *arguments):
    subprocess.run(["pip", "download", "--no-deps", *arguments], cwd=directory, check=True)


def test_jaxs_released_sdist_passes_and_builds_its_released_wheel(jaxci, configure, tmp_path):
    download(tmp_path, "--no-binary=jax", "jax==0.10.2")
    download(tmp_path, "jax==0.10.2")
    (sdist,), (wheel,) = tmp_path.glob("*.tar.gz"), tmp_path.glob("*.whl")
    assert "passed" in jaxci("wheel", "audit", sdist).stdout
    config = configure()._replace(environment=jaxci.environment)
    assert rebuild_faults(config, sdist, wheel, sys.executable, tmp_path) == []


def test_released_rocm_wheels_pass_the_audit(jaxci, tmp_path):
    download(tmp_path, "--only-binary=:all:", "jax-rocm7-plugin==0.10.2", "jax-rocm7-pjrt==0.10.2")
    assert jaxci("wheel", "audit", *tmp_path.glob("*.whl")).stdout.count("passed") == 2

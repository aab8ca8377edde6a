"""The JAX preset's plans. tests/upstream/test_jax_ci.py compares them with JAX's own scripts."""

import pytest

from jaxci.bazel_test.job import describe_tests
from jaxci.bazel_test.plan import BazelTestRequest
from jaxci.errors import UsageError
from jaxci.wheels.job import WheelBuildRequest, describe_build
from support.drift import Command, commands_of_plan
from support.wheels import make_wheel
from support.xla import write

LINKED = "--@local_config_cuda//cuda:include_cuda_libs=true"
OVERRIDDEN = "--@local_config_cuda//cuda:override_include_cuda_libs=true"
SOURCES = "//jaxlib/tools:check_gpu_wheel_sources_test"
_TARGETS = ("jaxlib_wheel", "jax_cuda12_plugin_wheel", "check_cpu_wheel_sources_test")
CHECKOUT = {
    **dict.fromkeys(("WORKSPACE", "jax/version.py", "jaxlib/jax.bzl", "tests/BUILD"), ""),
    ".bazelrc": f"""\
        common:ci_linux_x86_64 --color=yes
        common:ci_linux_x86_64_cuda12 --color=yes {LINKED}
        common:cuda_libraries_from_stubs {LINKED.replace("true", "false")}
        common:mkl_open_source_only --define=mkl=on
        common:avx_posix --copt=-mavx
    """,
    "build/rocm/rocm.bazelrc": """\
        common:rocm --define=rocm=on
        common:rocm_clang_hermetic --config=rocm
        build:rocm_release_wheel --define=release=on
    """,
    "jaxlib/tools/BUILD.bazel": "".join(f'name = "{name}",\n' for name in _TARGETS),
}


@pytest.fixture
def planned(configure, tmp_path):
    """The flags and targets of each command, as Bazel would understand them."""
    write(tmp_path, CHECKOUT)

    def plan(accelerator, request=BazelTestRequest(), **variables):  # noqa: B008
        describe = describe_tests if isinstance(request, BazelTestRequest) else describe_build
        config = configure(JAXCI_ACCELERATOR=accelerator, **variables)
        commands = commands_of_plan(describe(config, request))
        return [Command(words, tmp_path, variables).words.keys() for words in commands]

    return plan


@pytest.mark.parametrize("jaxlib", ["true", "wheel", "false"])
def test_only_a_jaxlib_from_source_links_cudas_libraries(planned, jaxlib):
    for words in planned("cuda", JAXCI_BUILD_JAXLIB=jaxlib):
        assert [word in words for word in (LINKED, OVERRIDDEN, SOURCES)] == [jaxlib == "true"] * 3


def test_built_wheels_are_tested_as_prebuilt_ones(planned, tmp_path):
    make_wheel(tmp_path / "dist", name="jaxlib")
    for words in planned("cuda", BazelTestRequest(wheels=True)):
        assert "--//jax:build_jaxlib=false" in words
        assert not words & {LINKED, OVERRIDDEN, SOURCES}


@pytest.mark.parametrize("jaxlib", ["true", "false"])
def test_wheels_are_built_from_source_and_link_none_of_cudas_libraries(planned, jaxlib):
    commands = planned("simulated", WheelBuildRequest(), JAXCI_BUILD_JAXLIB=jaxlib)
    assert any({"test", SOURCES} <= words for words in commands)
    for words in commands:
        assert "--//jax:build_jaxlib=true" in words
        assert not words & {LINKED, OVERRIDDEN, "--define=rocm=on"}


def test_a_fresh_environment_gets_the_packages_of_jaxs_tests(configure, tmp_path):
    write(tmp_path, CHECKOUT | {"build/test-requirements.txt": "absl-py\n"})
    assert configure().project.suite.requirements == ("-rbuild/test-requirements.txt",)


def test_rocm_has_its_own_rc_file(planned):
    expected = {"--bazelrc=build/rocm/rocm.bazelrc", "--define=rocm=on"}
    assert [expected <= words for words in planned("rocm")] == [True] * 3
    wheels = planned("simulated", WheelBuildRequest(["jax-rocm-plugin"]))
    assert [{*expected, "--define=release=on"} <= words for words in wheels] == [True] * 2


def test_a_tpu_hosts_topology_reaches_its_tests(planned):
    host = {"TPU_TOPOLOGY": "2x2", "HOST_BOUNDS": "1,1,1", "TPU_VISIBLE_CHIPS": "0,1"}
    passed = [f"--test_env={name}={value}" for name, value in host.items()]
    words = planned("tpu", **host)[0]
    assert [flag in words for flag in passed] == [True, True, False]
    assert "--test_env=JAX_PLATFORMS=tpu,cpu" in words
    assert "//tests:backend_independent_tests" not in words
    assert not planned("cuda", **host)[0] & {*passed, "--test_env=JAX_PLATFORMS=tpu,cpu"}


def test_no_config_or_flag_turns_colours_on(planned):
    for words in planned("simulated", BazelTestRequest(flags=["--color=yes", "--nokeep_going"])):
        assert {"--color=false", "--keep_going=false"} <= words


def test_a_condition_names_backends_or_accelerators(planned, tmp_path):
    own = 'extends = "jax"\n[test]\ntargets = ["{if rocm, cpu} //a", "{if %s}//b"]\n'
    write(tmp_path, {"jaxci.toml": own % "gpu"})
    found = {kind: planned(kind)[0] & {"//a", "//b"} for kind in ("simulated", "cuda", "rocm")}
    assert found == {"simulated": {"//a"}, "cuda": {"//b"}, "rocm": {"//a", "//b"}}
    write(tmp_path, {"jaxci.toml": own % "nvidia"})
    with pytest.raises(UsageError, match="`nvidia`, which is not a backend or an accelerator"):
        planned("cuda")

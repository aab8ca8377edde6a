import shlex

import pytest

from jaxci.bazel.flags import values_of
from jaxci.bazel.rc import RcFiles
from jaxci.errors import UsageError
from jaxci.model import Accelerator
from jaxci.workspace.flags import project_flags
from jaxci.xla.job import describe_build
from jaxci.xla.request import XlaBuildRequest
from support.xla import write

CONFIGS = """\
common:cuda_version --repo_env=HERMETIC_CUDA_VERSION="{default}"
common:cuda_nvcc --config=cuda_version --define=compiler=nvcc
common:nonccl --define=nccl=no
build:pjrt_cuda12 --config=cuda_nvcc --repo_env=HERMETIC_CUDA_VERSION="12.9.1"
build:pjrt_cuda12 --repo_env=HERMETIC_CUDNN_VERSION="9.8.0"
build:pjrt_cuda12 --repo_env=HERMETIC_CUDA_COMPUTE_CAPABILITIES="sm_50"
build:pjrt_cuda13 --config=cuda_nvcc --repo_env=HERMETIC_CUDA_VERSION="13.2.0"
"""


@pytest.fixture
def xla(configure, tmp_path):
    def make(default="13.2.0", configs=CONFIGS, **variables):
        files = dict.fromkeys(("xla/BUILD", "configure.py", "workspace0.bzl"), "")
        files["WORKSPACE"] = 'workspace(name = "xla")'
        files[".bazelrc"] = "import %workspace%/tensorflow.bazelrc"
        write(tmp_path, files | {"tensorflow.bazelrc": configs.format(default=default)})
        return configure(JAXCI_CUDA_COMPUTE_CAPABILITIES="sm_90", **variables)

    return make


def repo_env(config, flags):
    effective = RcFiles(config.root, {}).effective("build", flags)
    return dict(setting.split("=") for setting in values_of(effective, "repo_env"))


def planned(config, **request):
    script = describe_build(config, XlaBuildRequest(backend="cuda", **request))
    return shlex.split(script.replace("\\\n", ""), comments=True)


@pytest.mark.parametrize("default", ["12.9.1", "13.2.0"])
@pytest.mark.parametrize(("asked", "built"), [(12, "12.9.1"), (13, "13.2.0")])
def test_the_cuda_version_is_the_one_asked_for(xla, default, asked, built):
    config = xla(default, JAXCI_CUDA_VERSION=asked)
    configured = ["--config=cuda_nvcc", *planned(config)]
    for flags in (project_flags(config, Accelerator.CUDA), configured):
        assert repo_env(config, flags)["HERMETIC_CUDA_VERSION"] == built
        assert repo_env(config, flags)["HERMETIC_CUDA_COMPUTE_CAPABILITIES"] == "sm_90"


@pytest.mark.parametrize(("default", "asked"), [("13.2.0", 12), ("12.9.1", 13)])
def test_a_cuda_version_that_xla_has_no_config_for_is_refused(xla, default, asked):
    config = xla(default, CONFIGS.partition("build:")[0], JAXCI_CUDA_VERSION=asked)
    with pytest.raises(UsageError, match=f"pjrt_cuda{asked}"):
        planned(config)


def test_the_preset_does_not_undo_what_configure_is_given(xla):
    flags = planned(config := xla(), configure=["--cuda_compiler=clang", "--cuda_version=12.6.3"])
    assert not values_of(flags, "config")
    assert "HERMETIC_CUDA_VERSION" not in repo_env(config, flags)
    assert repo_env(config, flags)["HERMETIC_CUDNN_VERSION"] == "9.8.0"


@pytest.mark.parametrize(("given", "mebibytes"), [("", 4096), ("1GiB", 1024)])
def test_the_memory_limit_is_that_of_the_lease(xla, given, mebibytes):
    config = xla(JAXCI_GPU_MEMORY_PER_TEST=given)
    assert config.settings.gpu_memory_per_test == mebibytes
    plan = describe_build(config, XlaBuildRequest(backend="cpu", test=True))
    assert f"TF_PER_DEVICE_MEMORY_LIMIT_MB={mebibytes} " in plan


def test_a_named_target_needs_no_gpu_tag(xla):
    filters = values_of(planned(xla(), targets=["//xla:a_test"]), "test_tag_filters")
    assert {tag[0] for tags in filters for tag in tags.split(",")} == {"-"}

import pytest

from jaxci.errors import UsageError
from jaxci.toolchain.lockfiles import require_packages, require_requirements
from support import ROOT


@pytest.fixture
def declaring(configure):
    return lambda text: configure(f"[toolchain]\nlocks = '{ROOT}/tools/locks'\n{text}")


@pytest.mark.parametrize(
    "requirement", ["Absl_Py", "jax[cpu] >=0.10,<1", "einops; python_version < '3.11'"]
)
def test_a_requirement_that_the_lock_meets(declaring, requirement):
    assert (
        require_requirements(declaring(f'requirements = ["{requirement}"]'), "3.11", None) is None
    )


@pytest.mark.parametrize(
    "requirement", ["einops", "jax==0.9.2", "einops; python_version == '3.11'"]
)
def test_a_requirement_that_it_lacks(declaring, requirement):
    with pytest.raises(UsageError, match="Run `jaxci lock`"):
        require_requirements(declaring(f'requirements = ["{requirement}"]'), "3.11", None)


@pytest.mark.parametrize("spec", ["zlib-ng", "bazel==7.7.0", "bazel=7.71", "bazel=8.*"])
def test_a_conda_package_that_it_lacks(declaring, spec):
    require_packages(declaring("conda.bazel = ['bazel=7.7', 'bazel >=7']"), "bazel")
    with pytest.raises(UsageError, match="out of date"):
        require_packages(declaring(f"conda.bazel = ['{spec}']"), "bazel")

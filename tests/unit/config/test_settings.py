import subprocess
from pathlib import Path

import pytest

from jaxci.config import reference
from jaxci.config.misspellings import misspellings
from jaxci.config.settings import load_settings, shown_values
from jaxci.errors import UsageError
from support import ROOT


def test_defaults_are_those_of_jax_ci():
    settings = load_settings({"HOME": "/home/x"})
    assert (settings.max_tests_per_gpu, settings.gpu_memory_per_test) == (12, 2048)
    assert (settings.enable_x64, settings.cuda_version, settings.accelerator) == (False, "12", None)
    assert settings.cache_dir == Path("/home/x/.cache/jaxci")


@pytest.mark.parametrize(("xdg", "expected"), [("/xdg", "/xdg"), ("relative", "/h/.cache")])
def test_the_cache_follows_xdg(xdg, expected):
    assert load_settings({"HOME": "/h", "XDG_CACHE_HOME": xdg}).cache_dir == Path(expected, "jaxci")


@pytest.mark.parametrize(
    ("name", "text", "attribute", "value"),
    [
        ("ENABLE_X64", " On ", "enable_x64", True),
        ("ENABLE_X64", "FALSE", "enable_x64", False),
        ("MAX_TESTS_PER_GPU", "auto", "max_tests_per_gpu", None),
        ("MAX_TESTS_PER_GPU", "", "max_tests_per_gpu", 12),
        ("GPU_MEMORY_PER_TEST", "1.5 GB", "gpu_memory_per_test", 1536),
        ("GPU_MEMORY_PER_TEST", "1k", "gpu_memory_per_test", 1),
        ("CUDA_VERSION", "13.0", "cuda_version", "13"),
        ("CUDA_COMPUTE_CAPABILITIES", "10.0, sm_89", "compute_capabilities", ("sm_89", "sm_100")),
    ],
)
def test_good_values(name, text, attribute, value):
    assert getattr(load_settings({f"JAXCI_{name}": text}), attribute) == value


@pytest.mark.parametrize(
    "setting",
    [
        "ENABLE_X64=maybe",
        "MAX_TESTS_PER_GPU=0",
        "ACCELERATOR_COUNT=-1",
        "ACCELERATOR_COUNT=99999",
        "GPU_MEMORY_PER_TEST=2048",
        "CUDA_VERSION=11",
        "ACCELERATOR=cuda,cpu",
        "HERMETIC_PYTHON_VERSION=3",
        "DEVICE_TIMEOUT=nan",
    ],
)
def test_a_bad_value_names_its_variable(setting):
    name, text = f"JAXCI_{setting}".split("=")
    with pytest.raises(UsageError, match=f"{name}='{text}' is not valid.\nSet it to "):
        load_settings({name: text})


def test_only_near_misses_get_a_warning():
    environment = dict.fromkeys(["JAXCI_ENABLE_X46", "JAXCI_OUR_OWN_THING", "JAXCI_BAZEL"], "1")
    assert misspellings(environment) == [
        "JAXCI_ENABLE_X46 is not a setting. Did you mean JAXCI_ENABLE_X64?"
    ]


def test_a_mirror_url_is_never_shown():
    settings = load_settings({"JAXCI_CONDA_CHANNEL": "https://mirror.invalid/t/hunter2/forge"})
    assert "hunter2" not in repr(shown_values(settings))


def test_the_generated_files_are_current():
    assert (ROOT / "ci/envs/default.env").read_text() == reference.default_env()
    assert reference.markdown_table() in (ROOT / "docs/settings.md").read_text()


def test_sourcing_the_defaults_changes_no_setting():
    given = {"HOME": "/h", "JAXCI_ENABLE_X64": "1"}
    script = ["/bin/sh", "-euc", ". ci/envs/default.env; /usr/bin/env"]
    output = subprocess.check_output(script, env=given, cwd=ROOT, text=True)
    sourced = load_settings(dict(line.split("=", 1) for line in output.splitlines()))
    assert len(sourced.given) > 5
    assert vars(sourced) | {"given": 0} == vars(load_settings(given)) | {"given": 0}

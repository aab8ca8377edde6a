"""The program behind the `wheel` rule, whose output is read as an installer reads it."""

import json
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution

import pytest
from packaging.metadata import Metadata

from support import ROOT
from support.xla import write

PROJECT = """
    [project]
    name = "my-kernels"
    dependencies = ["jax"]
    urls = { Source = "https://example.invalid/kernels" }
    scripts = { tune = "my_kernels:tune" }
    entry-points = { jax_plugins = { mine = "my_kernels.plugin" } }
    [project.optional-dependencies]
    CUDA_12 = ["my-kernels-cuda12=={version}", "a; os_name == 'nt' or os_name == 'posix'"]
"""


def make_wheel(directory, project, requires=()):
    write(directory, {"pyproject.toml": project, "version.py": '__version__ = "1.0"'})
    spec = {"pyproject": "pyproject.toml", "version_file": "version.py", "requires": requires}
    spec |= {"files": {}, "output": ".", "tag": "py3-none-any", "suffix": "rc1"}
    write(directory, {"spec.json": json.dumps(spec | {"distribution": "", "license": None})})
    command = [sys.executable, ROOT / "tools/rules/private/make_wheel.py", "spec.json"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True)
    (wheel,) = directory.glob("*.whl")
    return PathDistribution(zipfile.Path(wheel, "my_kernels-1.0rc1.dist-info/"))


def installed_with(wheel, extra):
    requirements = Metadata.from_email(wheel.read_text("METADATA")).requires_dist
    chosen = [r for r in requirements if not r.marker or r.marker.evaluate({"extra": extra})]
    return [f"{requirement.name}{requirement.specifier}" for requirement in chosen]


def test_extras_urls_and_entry_points_reach_the_wheel(tmp_path):
    wheel = make_wheel(tmp_path, PROJECT)
    assert installed_with(wheel, "") == ["jax"]
    assert installed_with(wheel, "cuda-12") == ["jax", "my-kernels-cuda12==1.0rc1", "a"]
    assert wheel.metadata["Provides-Extra"] == "cuda-12"
    assert wheel.metadata["Project-URL"] == "Source, https://example.invalid/kernels"
    assert {(point.group, point.value) for point in wheel.entry_points} == {
        ("console_scripts", "my_kernels:tune"),
        ("jax_plugins", "my_kernels.plugin"),
    }


def test_requires_replaces_the_extras_too(tmp_path):
    wheel = make_wheel(tmp_path, PROJECT, requires=["b=={version}"])
    assert installed_with(wheel, "cuda-12") == ["b==1.0rc1"]


def test_a_license_table_is_refused(tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as failed:
        make_wheel(tmp_path, "[project]\nname = 'my-kernels'\nlicense = { file = 'LICENSE' }")
    assert "`license` must be an SPDX expression" in failed.value.stderr

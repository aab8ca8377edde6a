"""JAXCI_CUDA_PLUGIN=auto under real Bazel, in a namespace whose /dev gains a GPU's device file.

It starts a Bazel server of its own, which takes too long for CI.
"""

import shutil
import subprocess

import pytest

from support import ROOT
from support.device_tools import install_script
from support.processes import Jaxci

WORKSPACE = f"""
local_repository(name = "jaxci", path = "{ROOT}/tools/rules")
load("@jaxci//private:repositories.bzl", "gpu_repository", "tool_repository")
gpu_repository(name = "jaxci_gpu")
tool_repository(name = "py", tool = "python", locks = "bin", jaxci = "//:bin/record", build_file = "//:BUILD")
"""  # noqa: E501
SCRIPT = """
set -e
mkdir dev && mount -t tmpfs dev dev
for name in null urandom; do touch dev/$name && mount --bind /dev/$name dev/$name; done
ln -s /proc/self/fd dev/fd && mount --rbind dev /dev
trap '"$1" bazel shutdown' EXIT
for name in first unrelated nvidiactl; do
  mkfifo /dev/$name  # Like a device, it must never be read.
  "$1" bazel query --noenable_bzlmod @py//:BUILD
done
"""


def test_the_python_is_set_up_again_when_a_gpu_appears_and_only_then(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this user cannot make a mount namespace")
    calls = tmp_path / "calls"
    install_script(tmp_path / "bin", "record", f'echo "$*" >>"{calls}"; echo {{}}')
    (tmp_path / "WORKSPACE").write_text(WORKSPACE)
    (tmp_path / "BUILD").touch()
    shutil.copy(ROOT / ".bazelversion", tmp_path)
    run = Jaxci(tmp_path, (), JAXCI_CUDA_PLUGIN="auto", JAXCI_BAZEL_OUTPUT_BASE=tmp_path / "out")
    run("unshare", "-rm", "bash", "-c", SCRIPT, "bash", ROOT / "tools/jaxci")
    assert ["--cuda-plugin" in call for call in calls.read_text().splitlines()] == [False, True]

"""Checks that need a real NVIDIA GPU with nothing else on it. See docs/devices.md."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from support.processes import Jaxci


class Gpu:
    """The machine's first GPU, and a Python whose JAX can use it."""

    def __init__(self, directory):
        self.root = directory
        self.python = os.environ.get("JAXCI_PYTHON", sys.executable)
        self.uuid = self.query("uuid")
        self.memory = int(self.query("memory.total"))
        self.jaxci = Jaxci(
            directory,
            JAXCI_LOCK_DIR=directory / "locks",
            JAXCI_PYTHON=self.python,
            CUDA_VISIBLE_DEVICES=self.uuid,
        )

    def query(self, field):
        command = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
        return subprocess.check_output(command, text=True).strip()

    def used(self):
        return int(self.query("memory.used"))

    def write(self, name, text):
        (self.root / name).write_text(textwrap.dedent(text))


@pytest.fixture
def gpu(tmp_path):
    assert shutil.which("nvidia-smi"), "these checks need an NVIDIA GPU"
    gpu = Gpu(tmp_path)
    yield gpu
    gpu.jaxci.stop_all()

"""The real bazelisk, from its makers' npm package."""

import base64
import hashlib
import shutil
import subprocess
import tarfile

import pytest

BAZELISK = "@bazel/bazelisk@1.28.1"
BAZELISK_SHA512 = (
    "K21x83NXOtd0yb2qzjMES3UV4xEWZ1q1vnXFhADA1u7IoiMVQkJAVQRK3oZ5txpnrGafY15HS+YYr2nmsEP4Tg=="
)


def install_bazelisk(directory):
    if not shutil.which("npm"):
        pytest.skip("bazelisk comes from npm, which is not installed")
    subprocess.run(["npm", "pack", "--silent", BAZELISK], cwd=directory, check=True)
    (archive,) = directory.glob("*.tgz")
    assert hashlib.sha512(archive.read_bytes()).digest() == base64.b64decode(BAZELISK_SHA512)
    program = directory / "bin/bazelisk"
    program.parent.mkdir()
    with tarfile.open(archive) as files:
        program.write_bytes(files.extractfile("package/bazelisk-linux_amd64").read())
    program.chmod(0o755)
    return program

"""Makes the bundle: what the checks need that a machine with JAX and nvcc may lack."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import click

from hardware.layout import BUNDLE, HERE, PYTHON, ROOT
from jaxci.config.load import load_config
from jaxci.errors import JaxciError, UsageError
from jaxci.host.listener import listening
from jaxci.report.progress import TerminalListener
from jaxci.results.exit_codes import for_error
from jaxci.toolchain.lockfiles import read_packages
from jaxci.toolchain.tools import channel
from jaxci.toolchain.uv import run_uv
from support.processes import clean_environment

MAX_MIB = 50
# JAX brings the first two, and the others only install tools or check wheels.
_LEFT_OUT = {"numpy", "scipy", "auditwheel", "py-rattler", "pyelftools", "uv"}
_FOR_TESTS = {"absl-py", "google-benchmark", "iniconfig", "pluggy", "pytest"}
_GIT_FILES = ("bin/git", "lib/libcrypto.so.3", "lib/libiconv.so.2")
_GIT_FILES += ("lib/libpcre2-8.so.0", "lib/libz.so.1")


def _pins(lock):
    """Each package of a lock file, with its lines."""
    text = (ROOT / "tools/locks" / lock).read_text()
    return [(m[1], m[0]) for m in re.finditer(r"^([\w.-]+)==.*(?:\n +--hash.*)+", text, re.M)]


def _add_packages(config, directory):
    pins = [lines for name, lines in _pins("jaxci.lock") if name not in _LEFT_OUT]
    pins += [lines for name, lines in _pins(f"requirements-{PYTHON}.lock") if name in _FOR_TESTS]
    target = [f"--python-version={PYTHON}", "--python-platform=x86_64-manylinux_2_28"]
    strict = ["--require-hashes", "--no-deps", "--only-binary=:all:", "--link-mode=copy"]
    command = ["pip", "install", "--quiet", f"--python={sys.executable}", *target, *strict]
    run_uv(config, [*command, "--target", directory, "-r", "-"], "fill the bundle", "\n".join(pins))
    shutil.rmtree(directory / "bin")  # These scripts name this machine's Python.


def _add_git(config, directory, scratch):
    """`jaxci bench ab` checks out its sides with git."""
    channel(config).install("git", read_packages(HERE / "git.lock"), scratch)
    for name in _GIT_FILES:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(scratch / name, directory / name)


def make_bundle(destination):
    """Returns its size in MiB."""
    if destination.exists() and {path.name for path in destination.glob("*")} != {"git", "site"}:
        raise UsageError(f"{destination} exists, and is no bundle.", "Name a new directory.")
    config = load_config(clean_environment(), ROOT)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        fresh = Path(scratch, "bundle")
        _add_packages(config, fresh / "site")
        _add_git(config, fresh / "git", Path(scratch, "git"))
        size = sum(path.stat().st_size for path in fresh.rglob("*")) / 2**20
        if size >= MAX_MIB:
            problem = f"The bundle has {size:.0f} MiB, and must have under {MAX_MIB}."
            raise UsageError(problem, f"Leave a package out in {__file__}.")
        if destination.exists():
            destination.rename(Path(scratch, "old"))
        fresh.rename(destination)
    return size


@click.command()
@click.argument("directory", type=Path, default=BUNDLE)
def main(directory):
    """Make the bundle for `python3 tests/hardware` in DIRECTORY, or in .hardware-bundle."""
    try:
        with listening(TerminalListener()):
            click.echo(f"{directory}: {make_bundle(directory.absolute()):.0f} MiB")
    except (JaxciError, OSError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(for_error(error) if isinstance(error, JaxciError) else 36)


if __name__ == "__main__":
    main(prog_name="tools/bundle_hardware.sh")

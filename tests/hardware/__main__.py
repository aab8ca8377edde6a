"""Checks jaxci on this machine's first visible NVIDIA GPU, and writes one report.

It needs no network: only this Python with its JAX, nvcc, and the bundle. See docs/hardware.md.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path


def parse_arguments(layout):
    parser = argparse.ArgumentParser("python3 tests/hardware", description=__doc__)
    add, report = parser.add_argument, layout.ROOT / "test-artifacts/hardware.md"
    add("--rehearse", action="store_true", help="use a simulated device, and no GPU")
    add("--report", type=Path, default=report, help="default: test-artifacts/hardware.md")
    add("--bundle", type=Path, default=layout.BUNDLE, help="default: .hardware-bundle")
    add("--seconds", type=int, default=450, help="for all checks together; default: 450")
    add("--bazel", action="store_true", help="add the Bazel check, which needs the network")
    add("-k", default="", metavar="EXPRESSION", help="run only these checks, as in pytest")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    try:  # An earlier report must not pass for this run's, whatever happens next.
        options.report.parent.mkdir(parents=True, exist_ok=True)
        options.report.write_text("# Hardware checks: they did not start\n")
    except OSError as error:
        parser.error(f"cannot write {options.report}: {error.strerror}. Name another --report")
    if sys.flags.optimize:
        parser.error("the checks are assertions, so run this without -O and PYTHONOPTIMIZE")
    if not sys.version.startswith(f"{layout.PYTHON}."):
        parser.error(f"the bundle is for Python {layout.PYTHON}, so run this with that version")
    if not all((options.bundle / part).exists() for part in ("site/pytest", "git/bin/git")):
        parser.error(f"{options.bundle} is no bundle. Make one with tools/bundle_hardware.sh")
    return options


def main():
    tests = Path(__file__).resolve().parents[1]
    sys.path[:1] = [str(tests.parent), str(tests)]
    sys.dont_write_bytecode = True
    from hardware import layout

    options = parse_arguments(layout)
    sys.path.insert(0, str(options.bundle.resolve() / "site"))
    # The machine's own pytest plugins and options have no part in this.
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        del os.environ[name]
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from hardware.runner import check_hardware

    with tempfile.TemporaryDirectory(prefix="jaxci-", ignore_cleanup_errors=True) as scratch:
        return check_hardware(options, Path(scratch))


if __name__ == "__main__":
    sys.exit(main())

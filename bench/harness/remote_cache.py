"""A second clone with an empty output base, against the cold run that filled a remote cache."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench.harness.timing import row, seconds


def run_in_clone(directory: Path, url: str) -> tuple[float, object]:
    subprocess.run(["git", "clone", "--quiet", ".", directory], check=True)
    variables = {"JAXCI_REMOTE_CACHE": url, "JAXCI_WRITE_TO_BAZEL_REMOTE_CACHE": "1"}
    variables |= {"JAXCI_BAZEL_OUTPUT_BASE": f"{directory}.output", "JAXCI_DISK_CACHE_SIZE": "0"}
    run = partial(subprocess.run, cwd=directory, env=os.environ | variables, capture_output=True)
    try:
        taken = seconds(lambda: run(["ci/run_bazel_test_cpu.sh"], check=True))
    finally:
        run(["tools/bazel", "clean", "--expunge"])
    return taken, json.loads((directory / "test-artifacts/results.json").read_text())["actions"]


def main(url: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        runs = {name: run_in_clone(Path(scratch, name), url) for name in ("cold", "second")}
    for name, (taken, actions) in runs.items():
        row(f"{name}: {actions}", taken, runs["cold"][0])


if __name__ == "__main__":
    main(sys.argv[1])

"""A fully cached `jaxci test`, against the same Bazel commands run by hand."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from bench.harness.timing import medians, row
from jaxci.bazel.flags import take_flag
from jaxci.config.load import load_config
from jaxci.workspace.flags import prepare_bazel

ROUNDS = 15


def main() -> None:
    bazel = prepare_bazel(load_config(os.environ, Path.cwd()))
    script = subprocess.check_output(["tools/jaxci", "test", "--dry-run"], text=True)
    lines = [line for line in script.replace("\\\n", "").splitlines() if " bazel " in line]
    printed = [words[words.index("test") :] for words in map(shlex.split, lines)]
    # Straight to the Bazel binary, with no wrapper and no build events to write.
    listing, *phases = [bazel.command(*take_flag(p, "build_event_json_file")[1]) for p in printed]

    def run(*commands: list[str]) -> None:
        for command in commands:
            result = subprocess.run(command, env=bazel.environment, capture_output=True, text=True)
            if result.returncode != (command is listing):
                raise SystemExit(result.stdout + result.stderr)

    with tempfile.TemporaryDirectory() as results:
        rivals = {
            "the listing and both phases by hand": lambda: run(listing, *phases),
            "both phases alone by hand": lambda: run(*phases),
            "jaxci test": lambda: run(["tools/jaxci", "test", "--results-dir", results]),
        }
        rivals["jaxci test"]()
        medians(rivals, rounds=5)  # Warms the JVM.
        times = medians(rivals, ROUNDS)
    for name, value in times.items():
        row(name, value, times["the listing and both phases by hand"])


if __name__ == "__main__":
    main()

"""Which commands write a results directory, and which directory that is."""

from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

DEFAULT_RESULTS = "test-artifacts"
NIGHT_STEP = "--night-step"  # Its value is the default results directory of a night's step.
_BENCHMARKS = f"{DEFAULT_RESULTS}/benchmarks"
# With the directory in the repository that each has by default.
WRITING_COMMANDS = {
    ("test",): DEFAULT_RESULTS,
    ("suite",): DEFAULT_RESULTS,
    ("compile",): f"{DEFAULT_RESULTS}/compile",
    ("merge",): DEFAULT_RESULTS,
    ("bisect",): f"{DEFAULT_RESULTS}/bisect",
    ("matrix",): f"{DEFAULT_RESULTS}/matrix",
    ("xla", "build"): DEFAULT_RESULTS,
    ("wheel", "build"): f"{DEFAULT_RESULTS}/wheels",
    ("bench", "run"): _BENCHMARKS,
    ("bench", "ab"): _BENCHMARKS,
    ("bench", "calibrate"): _BENCHMARKS,
}
_READING_BENCH_COMMANDS = ("compare", "history")


def default_results(arguments: Sequence[str]) -> str | None:
    """Where a command line of jaxci's writes unless it says otherwise, or None if it only reads."""
    words = command_words(arguments)
    if {"--help", "-h", "--dry-run", "--github"}.intersection(own_arguments(arguments)):
        return None
    if words[:1] == ["bench"] and "".join(words[1:2]) not in _READING_BENCH_COMMANDS:
        return _BENCHMARKS  # `run` may be left out.
    return WRITING_COMMANDS.get(tuple(words[:1])) or WRITING_COMMANDS.get(tuple(words[:2]))


def command_words(arguments: Sequence[str]) -> list[str]:
    """A command line from the command's name up to `--`."""
    return list(dropwhile(lambda word: word.startswith("-"), own_arguments(arguments)))


def named_results(arguments: Sequence[str]) -> Path | None:
    # To `bisect`, --logdir names the red run, which it only reads.
    aliases = () if command_words(arguments)[:1] == ["bisect"] else ("--logdir",)
    value = option_value(arguments, "--results-dir", *aliases)
    value = value or option_value(arguments, NIGHT_STEP)
    return Path(value) if value else None


def option_value(arguments: Sequence[str], *names: str) -> str | None:
    """The last value of an option. It works on a command line that click refuses."""
    words, value = own_arguments(arguments), None
    for previous, word in zip(["", *words], words, strict=False):
        if previous in names:
            value = word
        elif word.partition("=")[0] in names:
            value = word.partition("=")[2]
    return value


def own_arguments(arguments: Sequence[str]) -> Sequence[str]:
    """Those before `--`."""
    return arguments[: arguments.index("--")] if "--" in arguments else arguments

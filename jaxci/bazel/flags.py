"""Parses and displays Bazel command lines."""

import shlex
from collections.abc import Sequence

from jaxci.redaction import redacted_arguments


def take_flag(flags: Sequence[str], name: str) -> tuple[str | None, list[str]]:
    """Returns the last value of `--name=VALUE` or `--name VALUE`, and the other flags."""
    value, others = None, []
    remaining = iter(flags)
    for flag in remaining:
        if flag == f"--{name}":
            value = next(remaining, "")
        elif flag.startswith(f"--{name}="):
            value = flag.partition("=")[2]
        else:
            others.append(flag)
    return value, others


def values_of(flags: Sequence[str], name: str) -> list[str]:
    """Returns every value of `--name=VALUE` or `--name VALUE`."""
    return [
        flag if previous == f"--{name}" else flag.partition("=")[2]
        for previous, flag in zip(["", *flags], flags, strict=False)
        if previous == f"--{name}" or flag.startswith(f"--{name}=")
    ]


def is_on(flags: Sequence[str], name: str, default: bool) -> bool:
    for flag in reversed(flags):
        key, _, value = flag.partition("=")
        if key in (f"--{name}", f"--no{name}"):
            return key == f"--{name}" and value.lower() not in ("0", "false", "no", "f", "n")
    return default


def shown(arguments: Sequence[str]) -> list[str]:
    """Each argument quoted for a shell, without the credentials in it."""
    return list(map(shlex.quote, redacted_arguments(arguments)))

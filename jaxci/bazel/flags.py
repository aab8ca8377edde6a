"""Reading and showing Bazel command lines."""

import re
import shlex
from collections.abc import Sequence

_SECRET_NAME = (
    r"\w*(?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL(?!_HELPER)|REMOTE_HEADER|AUTH|_KEY|APIKEY)\w*"
)
_SECRETS = (
    (re.compile(r"^(--\w*header=[^=]*=).+", re.DOTALL), r"\1REDACTED"),
    (re.compile(rf"(\b{_SECRET_NAME}=).+", re.IGNORECASE | re.DOTALL), r"\1REDACTED"),
    (re.compile(r"(?<=://)[^/@\s]+@"), "REDACTED@"),
)


def take_flag(flags: Sequence[str], name: str) -> tuple[str | None, list[str]]:
    """The last value given for `--name`, in either spelling, and the other flags."""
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
    """Every value given for `--name`, in either spelling."""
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


def redacted(argument: str) -> str:
    for pattern, replacement in _SECRETS:
        argument = pattern.sub(replacement, argument)
    return argument


def shown(arguments: Sequence[str]) -> list[str]:
    """Each argument quoted for a shell, without the credentials in it."""
    safe = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if re.fullmatch(r"--\w*header", previous):
            argument = f"{argument.partition('=')[0]}=REDACTED"
        safe.append(shlex.quote(redacted(argument)))
    return safe

"""Keeps credentials in flags and variables out of logs, messages and results."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache

REDACTED = "REDACTED"
_SECRET_NAME = (
    r"(?:TOKEN(?!S|IZ)|SECRET|PASSWORD|PASSWD|CREDENTIAL(?!_HELPER)|REMOTE_HEADER|AUTH|COOKIE|APIKEY"
    r"|(?<!PRNG)(?<!DEBUG)[_-]KEY(?!WORD))[\w-]{0,100}"
)
# Group 1 of each pattern is the secret. A value such as `true` never is one.
_SECRETS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        rf"{_SECRET_NAME}(?:=|: )(?!(?:[01]|true|false)$)(.+)",
        r"\bBearer +(\S+)",
        r"://([^/@\s]+)@",
    )
]
_SECRET_WORDS = ("token", "secret", "password", "credential")
_SHORTEST_SECRET = 4
# How Bazel and pytest refuse a flag. Nothing says what its value is, so it is not repeated.
_REFUSAL = re.compile(r"[Uu]nrecognized (?:option|arguments)|Unknown startup option")


def redacted(argument: str) -> str:
    """An argument, or a variable as NAME=VALUE, with any credential in it replaced."""
    for start, end in _secret_spans(argument):
        argument = argument[:start] + REDACTED + argument[end:]
    return argument


def redacted_arguments(arguments: Sequence[str]) -> list[str]:
    """Redacts a command line, in which a flag and its value may be two arguments."""
    return [redacted(flag + argument)[len(flag) :] for flag, argument in _with_flags(arguments)]


def redacted_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: redacted(f"{name}={text}").partition("=")[2] for name, text in variables.items()}


def scrubbed(text: str, arguments: Sequence[str]) -> str:
    """What a program printed, without the credentials among its arguments."""
    for secret in _secrets_among(tuple(arguments)):
        text = text.replace(secret, REDACTED)
    if not _REFUSAL.search(text):
        return text
    return "\n".join(_without_values(line, arguments) for line in text.split("\n"))


def _without_values(line: str, arguments: Sequence[str]) -> str:
    if _REFUSAL.search(line):
        for flag, argument in _with_flags(arguments):
            name, equals, _ = argument.partition("=")
            if argument.startswith("-") and equals:
                line = line.replace(argument, f"{name}={REDACTED}")
            elif flag:
                line = line.replace(f"{flag[:-1]} {argument}", f"{flag[:-1]} {REDACTED}")
    return line


def _with_flags(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each argument with the `--flag=` whose value it may be, or else with ""."""
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_value = re.fullmatch(r"--\w[\w-]*", previous) and not argument.startswith("-")
        yield f"{previous}=" if is_value else "", argument


@lru_cache(16)
def _secrets_among(arguments: tuple[str, ...]) -> list[str]:
    words = [flag + argument for flag, argument in _with_flags(arguments)]
    secrets = {word[start:end] for word in words for start, end in _secret_spans(word)}
    # A program may repeat only the last part of `NAME=VALUE` or `Bearer VALUE`.
    secrets |= {re.split(r"[= ]", secret.rstrip("="))[-1] for secret in secrets}
    return sorted((s for s in secrets if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)


@lru_cache(4096)
def _secret_spans(argument: str) -> list[tuple[int, int]]:
    """The spans of the secrets in an argument, from last to first and without overlap."""
    spans = [found.span(1) for pattern in _SECRETS for found in pattern.finditer(argument)]
    if flag := re.match(r"--([\w-]+)=([^=:]+[=:])?(?=.)", argument):
        last_word = re.split("[_-]", flag[1])[-1]
        # Similar names match too, since a mistyped flag is the one that errors repeat.
        if flag[2] and (flag[1].endswith("header") or _resembles(last_word, "header")):
            spans.append((flag.end(), len(argument)))
        elif _resembles(last_word, *_SECRET_WORDS) and last_word[-1] != "s":
            spans.append((flag.end(1) + 1, len(argument)))
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged[::-1]


def _resembles(word: str, *others: str) -> bool:
    return bool(get_close_matches(word.lower(), others, n=1, cutoff=0.8))

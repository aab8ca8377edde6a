"""Parsers for single values. Each raises ValueError with what it expected."""

import math
import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from jaxci.model import Accelerator, Waiver

MAX_COUNT = 4096
_TRUE, _FALSE = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def boolean(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise ValueError("1/0, true/false, yes/no or on/off")
    return text.lower() in _TRUE


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_COUNT:
        raise ValueError(f"a whole number from 1 to {MAX_COUNT}")
    return int(text)


def count_or(word: str) -> Callable[[str], int | None]:
    def parse(text: str) -> int | None:
        try:
            return None if text.lower() == word else count(text)
        except ValueError as error:
            raise ValueError(f"{error}, or `{word}`") from None

    return parse


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text) or float(text) == 0:
        raise ValueError("a number of seconds above 0")
    return float(text)


def size(text: str) -> int:
    """Returns MiB, rounded up. G and GB mean GiB, as they do on a GPU's label."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([kmgt])(?:i?b?)", text.lower())
    if not match or float(match[1]) == 0:
        raise ValueError("a size with its unit, such as 512MiB or 2GiB")
    return math.ceil(float(match[1]) * 1024.0 ** ("kmgt".index(match[2]) - 1))


def size_or_zero(text: str) -> int:
    return 0 if text == "0" else size(text)


def endpoint(*schemes: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        with suppress(ValueError):
            parts = urlsplit(text if "://" in text else f"grpcs://{text}")
            if text.startswith("unix:") or (
                parts.scheme in schemes and parts.hostname and parts.port != 0 and not parts.query
            ):
                return text
        raise ValueError(f"a URL that starts with {', '.join(schemes)} or unix, with no query")

    return parse


def header(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w-]+) *[=:] *([ -~]+)", text, re.ASCII)):
        raise ValueError("NAME=VALUE on one line")
    return match[1], match[2]


def halt_mode(text: str) -> str:
    with suppress(ValueError):
        return "always" if boolean(text) else "never"
    return one_of("never", "always", "on-retry", "on-error")(text.replace(" ", "-"))


def path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))


def words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        raise ValueError("words as a shell reads them, with every quote closed") from None


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text.lower()

    return parse


def accelerator(text: str) -> Accelerator | None:
    """`Config.require_known_accelerator` checks a name that is not built in."""
    try:
        return None if text.lower() == "auto" else Accelerator(text.lower())
    except ValueError:
        raise ValueError(f"auto, {', '.join(Accelerator)} or a declared vendor's name") from None


def variable_name(text: str) -> str:
    if not re.fullmatch(r"_*[A-Za-z]\w*", text, re.ASCII):
        raise ValueError("the name of an environment variable")
    return text


def platform(text: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,39}", text, re.ASCII):
        raise ValueError("the name of one backend, as JAX_PLATFORMS takes it")
    return text


def waivers(text: str) -> frozenset[Waiver]:
    try:
        return frozenset(map(Waiver, re.findall(r"[^,\s]+", text.lower())))
    except ValueError:
        raise ValueError(f"a list of any of {', '.join(Waiver)}") from None


def python_version(text: str) -> str:
    if not re.fullmatch(r"3\.[0-9]{1,2}(t|-ft|-nogil)?", text):
        raise ValueError("major.minor, such as 3.12")
    return text


def python_versions(text: str) -> list[str]:
    try:
        return [w if w == "all" else python_version(w) for w in re.split(r"[,\s]+", text)]
    except ValueError:
        raise ValueError("versions such as 3.12,3.13, or `all`") from None


def release_candidate(text: str) -> str:
    if not (match := re.fullmatch(r"[-.]?(?:rc)?([0-9]{1,4})", text.lower())):
        raise ValueError("a release candidate such as rc1")
    return f"rc{int(match[1])}"


def jax_version(text: str) -> str:
    if not re.fullmatch(r"latest|wheels|[0-9]+\.[0-9]+[\w.+]*", text.lower()):
        raise ValueError("latest, wheels or a version such as 0.10.2")
    return text.lower()


def revision(text: str) -> str:
    if not re.fullmatch(r"\w[\w./+~^-]{0,200}", text, re.ASCII):
        raise ValueError("a commit's hash, a branch or a tag")
    return text


def sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", text.lower()):
        raise ValueError("64 hexadecimal digits")
    return text.lower()


def digest(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{16}", text):
        raise ValueError("the 16 hexadecimal digits that a rerun command gave")
    return text


def release(text: str) -> str:
    if not re.fullmatch(r"[0-9]+\.[0-9]+[\w.+]*", text):
        raise ValueError("a version such as 0.10.2")
    return text


def percentage(text: str) -> float:
    """Returns a fraction, such as 0.03 for "3%"."""
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)? *%", text) or not float(text[:-1]):
        raise ValueError('a percentage above 0, such as "3%"')
    return float(text[:-1]) / 100


def factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", text) or float(text) <= 1:
        raise ValueError("a number above 1")
    return float(text)


def pattern(text: str) -> re.Pattern[str]:
    """As in Google Benchmark, a leading minus selects what does not match."""
    try:
        return re.compile(f"^(?!.*(?:{text[1:]}))" if text.startswith("-") else text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"a regular expression ({error})") from None


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise ValueError("NAME=VALUE")
    return name, value


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4}) */ *([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("K/N with K from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def cuda_version(text: str) -> str:
    """The major version: as in JAX's CI, a minor one is accepted and dropped."""
    if not re.fullmatch(r"1[23](\.[0-9]+){0,2}", text):
        raise ValueError("12 or 13")
    return text[:2]


def compute_capabilities(text: str) -> tuple[str, ...]:
    found = set()
    for word in re.split(r"[,;\s]+", text.strip(",; ")):
        match = re.fullmatch(r"(?:sm_)?([1-9][0-9]?)\.?([0-9]a?)", word.lower())
        if not match:
            raise ValueError("a list such as 8.9,9.0 or sm_89,sm_90")
        found.add(f"sm_{match[1]}{match[2]}")
    return tuple(sorted(found, key=lambda name: (int(name[3:].rstrip("a")), name)))

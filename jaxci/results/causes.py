"""Reduces a failure to a one-line cause, without the shapes, numbers and paths that vary."""

import re
from collections.abc import Iterator
from functools import lru_cache

from jaxci.model import Outcome
from jaxci.text import printable, shorten

_DTYPE = (
    r"(?:b?float|u?int|complex)(?:[1-8]|16|32|64|128)(?:_e\d+m\d+\w*)?|bool_?"
    r"|(?:bf|f|si|ui|[ius]|c)(?:[1248]|16|32|64|128)(?:[eE]\d+[mM]\d+\w*)?|pred"
)
_VARYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^[IWEF]\d{4} [\d:. ]+\S+:\d+\] ?|^[\d-]+ [\d:.]+: [IWEF] \S+:\d+\] ?", ""),
        (r"\b0x[0-9a-fA-F]+|\b(?=[a-f]*\d)[0-9a-f]{8}[0-9a-f-]*\b", "<address>"),
        (r"(?<![\w>)\]])(?:\.{0,2}/|\w[\w.-]*/(?=\S*\.\w))[\w.+@/-]+(?::\d+)*", "<path>"),
        (r"\b(?:tensor|memref|vector)<(?:[^<>]|<[^<>]*>)*>", "<shape>"),
        (rf"\b(?:{_DTYPE})\[[^\[\]]*\](?:\{{[^{{}}]*\}})?", "<shape>"),
        (r"\((?:\d+, ?)*\d*\)(?<!\w\(\))|\[\d+(?:, ?\d+)*\]|\b\d+(?:x\d+)+\b", "<shape>"),
        (rf"\b(?:{_DTYPE})\b", "<dtype>"),
        (r"(?<![A-Za-z_\d])-?\d+(?:\.\d*)?(?:e[-+]?\d+)?", "<n>"),
        (r"(<n>)(?:,? +<n>)+", r"\1"),
        (r"\s+", " "),
    )
]
_NAME = re.compile(
    r"'[^']*'|\"[^\"]*\"|`[^`]*`|\b(?![A-Z_]+:)\w+(?:[_.]\w+)+|\b[A-Za-z]+\d\w*|\b(?:bool|pred)\b"
)
# In a message about something unsupported, the dtype is part of the cause and is kept.
_UNSUPPORTED = re.compile(
    r"un(?:supported|implemented|handled|recognized)|not (?:yet |currently )?(?:support|implement)"
    r"|n't (?:support|implement)|no (?:support|kernel|lowering)|NotImplemented"
    r"|(?:invalid|unknown|unexpected|illegal) (?:\w+ )?d?type",
    re.IGNORECASE,
)
_DTYPE_OF_SHAPE = re.compile(rf"(?:\b|(?<=\dx))(?:{_DTYPE})(?=[\[>])")
_NATIVE = re.compile(
    r"^[EF]\d{4} |^[\d-]+ [\d:.]+: [EF] |Check failed|what\(\):|LLVM ERROR|Assertion .* failed"
    r"|(?:^|: )(?:fatal )?error: |panicked at"
)
# A plugin's own logger: a level among the first words, or a [tag] before words of failure.
_TAGGED = re.compile(
    r"^(?:\S+\s+){0,5}?\S*?(?<![A-Za-z])(?:ERROR|ERR|FATAL|CRITICAL|PANIC)(?![A-Za-z_])"
    r"|^(?:\S+\s+){0,5}?\S*?[\[<(](?i:(?:[\w.-]+[ :/])?(?:e|err|error|fatal|critical))[\]>)]"
    r"|^\[[^\]]+\](?i:.*(?:error|fail|cannot|unsupported|unimplemented|not (?:support|implement)))"
)
_HARMLESS = re.compile(r"^.{0,60}?(?<![A-Za-z])(?:INFO|DEBUG|TRACE|WARN|\[(?i:info|debug|warn))")
# Where Abseil's or Python's report of a signal begins.
_STACK = re.compile(
    r"\*\*\* (?:SIG|Check failure)|Fatal Python error|^(?:Current thread|Thread|Stack) ",
    re.MULTILINE,
)
_FRAME = re.compile(r'^  File "(?:.*/)?(.*)", line \d+ in (\S+)', re.MULTILINE)
# These leave it to the plugin's own output to say what went wrong.
_RUNTIME_ERROR = re.compile(r"RuntimeError|\b(?:INTERNAL|UNKNOWN|ABORTED)\b")
# The launcher writes these messages, and nothing in them varies.
SANITIZER_FINDING = re.compile(r"(?:\w+Sanitizer|compute-sanitizer): ")


def cause_of(outcome: Outcome, message: str, output: str) -> str:
    message, output = printable(message[:5000]), printable(output)
    if SANITIZER_FINDING.match(message):
        return shorten(message.partition("\n")[0], 300)
    if outcome is Outcome.TIMED_OUT:
        return f"timed out{_location(output)}"
    if outcome is Outcome.CRASHED:
        line = next(_native_errors(output), "") or _line_before_abort(output)
        return f"{message}: {_normalised(line)}" if line else message + _location(output)
    cause = _normalised(_headline(message)) or outcome.words
    if _RUNTIME_ERROR.search(cause):
        for line in map(_normalised, _native_errors(output)):
            if not _repeats(line, cause):
                return f"{cause} | {line}"
    return cause


def _repeats(line: str, cause: str) -> bool:
    """Whether a line of output only says what the exception says."""
    words = re.split(r"[]:|] ", line)[-1]
    return line[-40:] in cause or cause[-40:] in line or f": {words}" in cause


def family_of(cause: str) -> str:
    """The cause without the names in it, which is the same for related causes."""
    kind, separator, rest = cause.partition(": ")
    return kind + separator + _NAME.sub("<name>", rest)


@lru_cache(4096)  # Thousands of tests fail with the same words.
def _normalised(text: str) -> str:
    text = text[:1000]
    is_unsupported = _UNSUPPORTED.search(text)
    mentions_type = is_unsupported and re.search(r"\bd?types?\b", text)
    in_shapes = dict.fromkeys(_DTYPE_OF_SHAPE.findall(text)) if mentions_type else {}
    for pattern, replacement in _VARYING:
        if not (is_unsupported and replacement == "<dtype>"):
            text = pattern.sub(replacement, text)
    text = shorten(text.strip(), 300)
    return f"{text} ({', '.join(in_shapes)})" if in_shapes else text


def _headline(message: str) -> str:
    """The first line, with the next if it only names the exception, as NumPy's do."""
    first, *rest = [line.strip() for line in message.splitlines() if line.strip()] or [""]
    first = re.sub(r"^(?:\w+\.)+(?=\w+:)", "", first)
    return f"{first} {rest[0]}" if rest and re.fullmatch(r"\w+:", first) else first


def _native_errors(output: str) -> Iterator[str]:
    """The error lines of native code and of plugins, from the last to the first."""
    for line in reversed(_STACK.split(output)[0].splitlines()):
        line = line[:1000]
        if _NATIVE.search(line) or (_TAGGED.match(line[:200]) and not _HARMLESS.match(line)):
            yield line.strip()


def _line_before_abort(output: str) -> str:
    """The last line of output before an abort. Before other signals it is seldom related."""
    aborted = "Fatal Python error: Aborted" in output or "*** SIGABRT" in output
    return _STACK.split(output)[0].strip().rpartition("\n")[2] if aborted else ""


def _location(output: str) -> str:
    """The innermost Python frame, unless it is the test, whose name would split the group."""
    frame = _FRAME.search(output.rpartition("Current thread")[2])
    return f" in {frame[1]}:{frame[2]}" if frame and not frame[2].startswith("test") else ""

"""Reads sanitizers' reports into findings: the kind of error, and where in the user's code."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_START = re.compile(
    r"^(?:==\d+==ERROR|WARNING): (?P<tool>\w+Sanitizer): (?P<kind>.+?)"
    r"(?: on (?:unknown )?(?:address )?0x.*| on address.*|:? \(.*|: .*)?$"
    r"|^(?P<place>\S.*?:\d+):\d+: runtime error: (?P<undefined>.+?)(?:: .*)?$"
    r"|^========= (?P<cuda>[A-Z].*?)(?: of size \d+ bytes)?\n(?=========={1,2} +at )",
    re.MULTILINE,
)
_FRAME = re.compile(
    r"^ +#\d+ (?:0x\w+ in )?(?P<function>.+?) (?P<place>\S+:\d+)(?::\d+)?(?: \(\S+\))*$"
    r"|^========= +(?:at |Device Frame: ?)(?P<kernel>.+?)\+0x\w+(?: in (?P<line>\S+:\d+))?$",
    re.MULTILINE,
)
_ACCESS = re.compile(r"^  (?:Previous )?(?:atomic )?(?:read|write) of size", re.IGNORECASE)
_MODULE = re.compile(r" \((\S+)\+0x\w+\)")
_RUNTIME = re.compile(r"lib(?:tsan|stdc\+\+|c)\.so")
_WORKSPACE = re.compile(r"^(?:/proc/self/cwd/|.*/execroot/[^/]+/)?(?:\./)*")
_NOT_THE_USERS = re.compile(r"/|\.\./|(?:bazel-out/[^/]+/bin/)?external/")


class SanitizerFinding(NamedTuple):
    cause: str
    report: str


def findings(log: str) -> Iterator[SanitizerFinding]:
    starts = list(_START.finditer(log))
    for start, end in zip(starts, [*(s.start() for s in starts[1:]), len(log)], strict=False):
        report = log[start.start() : end].rstrip("=\n")
        # The tool cannot see how code that is not instrumented orders its threads.
        if report.startswith("WARNING: Thread") and not _is_in_users_code(report):
            continue
        yield SanitizerFinding(_kind(start) + _where(start, report), report)


def essentials(report: str) -> list[str]:
    """A report's lines without the frames of Python, XLA and system libraries."""
    lines = report.partition("\nSUMMARY: ")[0].splitlines()
    frame = re.compile(r" +#\d+ |=+ +Host Frame")
    return [line for line in lines if _users_frame(line) or (line and not frame.match(line))]


def _kind(start: re.Match[str]) -> str:
    if start["tool"]:
        return f"{start['tool']}: {start['kind']}"
    if start["cuda"]:
        return f"compute-sanitizer: {start['cuda']}"
    kind = re.sub(r"-?\b(?:0x\w+|\d[\d.e+]*)\b", "N", start["undefined"])
    return f"UndefinedBehaviorSanitizer: {kind}"


def _where(start: re.Match[str], report: str) -> str:
    if frame := next(filter(None, map(_users_frame, _stacks(report))), ""):
        return f" in {frame}"
    if start["place"]:
        return f" at {_WORKSPACE.sub('', start['place'])}"
    first = _FRAME.search(report)
    return f" in {_plain_name(first['kernel'])}" if first and first["kernel"] else ""


def _stacks(report: str) -> list[str]:
    """The two accesses of a race, or else the first stack. Later ones tell of allocations."""
    parts = report.partition("\n")[2].split("\n\n")
    accesses = [part for part in parts if _ACCESS.match(part)]
    return accesses or [part for part in parts if _FRAME.search(part)][:1]


def _is_in_users_code(report: str) -> bool:
    stacks = _stacks(report)
    return bool(stacks) and all(map(_is_the_users, stacks))


def _is_the_users(stack: str) -> bool:
    """Whether the user's code did it, and not a part of Python or jaxlib that it called."""
    for line in stack.splitlines():
        if _users_frame(line):
            modules = [name for name in _MODULE.findall(stack) if not _RUNTIME.match(name)]
            return modules[:1] == _MODULE.findall(line)
    return False


def _users_frame(stack: str) -> str:
    for frame in _FRAME.finditer(stack):
        place = _WORKSPACE.sub("", frame["place"] or frame["line"] or "/")
        if not _NOT_THE_USERS.match(place):
            return f"{_plain_name(frame['function'] or frame['kernel'])} at {place}"
    return ""


def _plain_name(function: str) -> str:
    """Without its parameters, template arguments and return type."""
    name = function.replace("(anonymous namespace)::", "").replace("<unnamed>::", "")
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    return re.split(r"(?<!operator)\(", name)[0].rpartition(" ")[2]

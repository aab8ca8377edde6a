"""Reading the JUnit XML that test runners write."""

import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from jaxci.model import Outcome
from jaxci.text import encoding_of, printable, shorten

MAX_XML_BYTES = 64 << 20
_CONTROL_REFERENCE = re.compile(r"&#(?:x0*1?[0-9a-fA-F]|0*(?:[12]?[0-9]|3[01]));")
_WHITESPACE_REFERENCE = re.compile(r"&#(?:x0*[9aAdD]|0*(?:9|10|13));")
_MARKS = {"error": Outcome.ERRORED, "failure": Outcome.FAILED, "skipped": Outcome.SKIPPED}
# GoogleTest and absltest say it in attributes alone.
_NOT_RUN = ("notrun", "skipped", "suppressed", "disabled")


class Case(NamedTuple):
    name: str
    outcome: Outcome
    seconds: float
    message: str
    detail: str


class BrokenXml(Exception):
    pass


def read_cases(path: Path) -> list[Case]:
    root = _parse(path)
    if root.tag not in ("testsuites", "testsuite"):
        raise BrokenXml("it is not JUnit XML")
    return [_case(element) for element in root.iter("testcase")]


def _parse(path: Path) -> ElementTree.Element:
    try:
        size = path.stat().st_size
        data = path.read_bytes() if size <= MAX_XML_BYTES else b""
    except OSError as error:
        raise BrokenXml(error.strerror) from None
    if size > MAX_XML_BYTES:
        raise BrokenXml(f"it is over {MAX_XML_BYTES >> 20} MiB")
    # Tests print anything, and runners copy it in without the escaping that XML demands.
    text = printable(data.decode(encoding_of(data), errors="replace")).lstrip()
    text = _CONTROL_REFERENCE.sub(
        lambda m: m[0] if _WHITESPACE_REFERENCE.match(m[0]) else "?", text
    )
    if "<!ENTITY" in text.partition("<testsuite")[0]:
        raise BrokenXml("it declares entities")
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise BrokenXml(error) from None


def _case(element: ElementTree.Element) -> Case:
    group = element.get("classname", "").removeprefix("__main__.")
    name = ".".join(filter(None, (group, element.get("name", "unnamed"))))
    name, seconds = shorten(" ".join(name.split()), 1000), _seconds(element.get("time", ""))
    for tag, outcome in _MARKS.items():
        if (mark := element.find(tag)) is not None:
            message, detail = mark.get("message", "").strip(), (mark.text or "").strip()
            return Case(name, outcome, seconds, shorten(message, 1000), shorten(detail, 8000))
    status, result = element.get("status", "run").lower(), element.get("result", "").lower()
    if status in _NOT_RUN or result in _NOT_RUN:
        return Case(name, Outcome.SKIPPED, seconds, "", "")
    if status in ("run", "passed", "pass", "") and result in ("completed", "passed", ""):
        return Case(name, Outcome.PASSED, seconds, "", "")
    return Case(name, Outcome.ERRORED, seconds, f"unknown status {status} {result}".strip(), "")


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if math.isfinite(seconds) and seconds > 0 else 0.0

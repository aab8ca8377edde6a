"""Reads the JUnit XML that test runners write."""

import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from jaxci.model import Outcome
from jaxci.text import encoding_of, shorten, without_colours

MAX_XML_BYTES = 64 << 20
MAX_PROPERTIES = 100
_LEGACY_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!utf|us-ascii)([\w.-]+)""", re.I)
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# A reference to a control character other than a tab or a line end.
_FORBIDDEN_REFERENCE = re.compile(
    r"&#(?!x0*[9aAdD];|0*(?:9|10|13);)(?:x0*1?[0-9a-fA-F]|0*(?:[12]?[0-9]|3[01]));"
)
_MARKS = {"error": Outcome.ERRORED, "failure": Outcome.FAILED, "skipped": Outcome.SKIPPED}
# GoogleTest and absltest mark a skipped test only with these attribute values.
_NOT_RUN = ("notrun", "skipped", "suppressed", "disabled")


class JunitCase(NamedTuple):
    name: str
    outcome: Outcome
    seconds: float
    message: str
    detail: str
    properties: tuple[tuple[str, str], ...] = ()


class BrokenXml(Exception):
    pass


def read_cases(path: Path) -> list[JunitCase]:
    root = _parse(path)
    if root.tag not in ("testsuites", "testsuite"):
        raise BrokenXml("it is not JUnit XML")
    cases = [_case(element) for element in root.iter("testcase")]
    if not any(case.outcome.is_failure for case in cases):
        suites = [root, *root.iter("testsuite")]
        cases += [case for suite in suites if (case := _failure_of_suite(suite))][-1:]
    return cases


def _parse(path: Path) -> ElementTree.Element:
    try:
        if path.stat().st_size > MAX_XML_BYTES:
            raise BrokenXml(f"it is over {MAX_XML_BYTES >> 20} MiB")
        text = _xml_text(path.read_bytes())
        if "<!ENTITY" in text.partition("<testsuite")[0]:
            raise BrokenXml("it declares entities")
        return ElementTree.fromstring(text)
    except OSError as error:
        raise BrokenXml(error.strerror) from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BrokenXml(error) from None


def _xml_text(data: bytes) -> str:
    """Decodes the file and replaces what XML forbids: runners copy test output in unescaped."""
    legacy = _LEGACY_ENCODING.match(data)
    text = data.decode(legacy[1].decode() if legacy else encoding_of(data), errors="replace")
    text = _FORBIDDEN.sub("\ufffd", without_colours(text)).lstrip()
    return _FORBIDDEN_REFERENCE.sub("?", text)


def _case(element: ElementTree.Element) -> JunitCase:
    group = element.get("classname", "").removeprefix("__main__.")
    name = ".".join(filter(None, (group, element.get("name", "unnamed"))))
    outcome, message, detail = _marked(element) or _by_attributes(element)
    properties = tuple(
        (shorten(each.get("name", ""), 1000), shorten(each.get("value", ""), 1000))
        for each in element.findall("properties/property")[:MAX_PROPERTIES]
    )
    name, seconds = shorten(" ".join(name.split()), 1000), _seconds(element.get("time", ""))
    return JunitCase(name, outcome, seconds, message, detail, properties)


def _marked(element: ElementTree.Element) -> tuple[Outcome, str, str] | None:
    for tag, outcome in _MARKS.items():
        if (mark := element.find(tag)) is not None:
            message, detail = mark.get("message", "").strip(), (mark.text or "").strip()
            return outcome, shorten(message, 1000), shorten(detail, 8000)
    return None


def _by_attributes(element: ElementTree.Element) -> tuple[Outcome, str, str]:
    status, result = element.get("status", "run").lower(), element.get("result", "").lower()
    if status in _NOT_RUN or result in _NOT_RUN:
        return Outcome.SKIPPED, "", ""
    if status in ("run", "passed", "pass", "") and result in ("completed", "passed", ""):
        return Outcome.PASSED, "", ""
    return Outcome.ERRORED, f"unknown status {status} {result}".strip(), ""


def _failure_of_suite(suite: ElementTree.Element) -> JunitCase | None:
    """Returns a failure that belongs to no test case, such as one in the suite's set-up."""
    name = shorten(suite.get("name") or suite.tag, 1000)
    if (marked := _marked(suite)) and marked[0].is_failure:
        return JunitCase(name, marked[0], 0.0, *marked[1:])
    for key in ("failures", "errors"):
        if re.fullmatch(r"0*[1-9][0-9]*", count := suite.get(key, "").strip()):
            return JunitCase(name, Outcome.ERRORED, 0.0, f"its XML counts {key}={count[:20]}", "")
    return None


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if math.isfinite(seconds) and seconds > 0 else 0.0

"""Runs a Bazel test as ranks, and makes one test.xml of theirs."""

import os
import re
from collections import Counter
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ..launcher import EARLY_EXIT
from ..supervisor import say
from .group import LocalRanks
from .supervision import Supervision, blame

_GRACE_SECONDS = 1.0
_MAX_XML_BYTES = 64 << 20
_OWN_FILES = ("XML_OUTPUT_FILE", "TEST_PREMATURE_EXIT_FILE")
# Runners copy a test's output in unescaped.
_FORBIDDEN = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(?:x0*1?[0-9a-fA-F]|0*[12]?[0-9]|3[01]);")
_FAILURES = ("failure", "error")

Cases = dict[tuple[str, str, int], Element]  # By class, name and repeat.


def run_bazel_test(
    ranks: LocalRanks, command: list[str], environments: list[dict[str, str]]
) -> int:
    xml = environments[0].get("XML_OUTPUT_FILE")
    for rank, environment in enumerate(environments):
        for name in environment.keys() & _OWN_FILES:
            environment[name] += f".rank{rank}"
            _remove(environment[name])  # Without a sandbox, an earlier run may have left it.
        # A rank that went on to its next test would meet the others in the wrong collective.
        environment["TESTBRIDGE_TEST_RUNNER_FAIL_FAST"] = "1"
        ranks.start(rank, command, environment, {})

    def fail_early_exits() -> bool:
        for rank, end in ranks.exits.items():
            unfinished = environments[rank].get("TEST_PREMATURE_EXIT_FILE", "")
            is_allowed = "early-exit" in environments[rank].get("JAXCI_ALLOW", "")
            if _remove(unfinished) and not (end.status or is_allowed):
                ranks.exits[rank] = end._replace(status=1 << 8, reason=EARLY_EXIT)
        return True

    supervision = Supervision(ranks, _GRACE_SECONDS)
    status = supervision.run(fail_early_exits)
    paths = [environment.get("XML_OUTPUT_FILE", "") for environment in environments]
    if xml and any(map(os.path.exists, paths)):
        cause = supervision.cause.rank if supervision.cause else None
        suite = _merged([_take_cases(path) for path in paths], ranks, cause)
        ElementTree.ElementTree(suite).write(xml, encoding="utf-8")
        # Bazel must not cache it as a pass.
        if not status and any(map(_failure_of, suite)):
            say("every rank exited with 0, but their test.xml files do not show a pass")
            return 1 << 8
    return status


def _remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True


def _take_cases(path: str) -> Cases | None:
    """Reads and deletes a rank's XML. None if it is missing or cannot be read."""
    try:
        with open(path, "rb") as file:
            data = _FORBIDDEN.sub(b" ", file.read(_MAX_XML_BYTES))
        root = ElementTree.fromstring(data.decode(errors="replace").lstrip("\ufeff \n"))
    except (OSError, ElementTree.ParseError):
        return None
    finally:
        _remove(path)
    if root.tag not in ("testsuites", "testsuite"):
        return None
    found = list(root.iter("testcase"))
    # A suite can fail outside its cases, as in its set-up.
    if not any(map(_failure_of, found)) and any(map(_counts_failures, root.iter())):
        found.append(_case("testsuite", "error", "its XML has a failure outside any case"))
    seen: Counter[tuple[str, str]] = Counter()
    cases = {}
    for case in found:
        name = case.get("classname", ""), case.get("name", "")
        seen[name] += 1
        cases[*name, seen[name]] = case
    return cases


def _counts_failures(element: Element) -> bool:
    counts = [element.get(key, "").strip("0 ") for key in ("failures", "errors")]
    return element.tag in _FAILURES or any(counts)


def _merged(reported: list[Cases | None], ranks: LocalRanks, cause: int | None) -> Element:
    """A case has passed only if it has in every rank."""
    suite = Element("testsuite", name="ranks")
    for key in dict.fromkeys(key for cases in reported for key in cases or ()):
        versions = [(cases or {}).get(key) for cases in reported]
        suite.append(_worst(versions, ranks, cause))
    unread = [rank for rank, cases in enumerate(reported) if cases is None]
    if unread and cause is None and not len(suite):
        suite.append(_case("test.xml", "error", f"rank {unread[0]} wrote none that can be read"))
    return suite


def _worst(versions: list[Element | None], ranks: LocalRanks, cause: int | None) -> Element:
    present = [(rank, case) for rank, case in enumerate(versions) if case is not None]
    for rank, case in present:
        if (failures := _failure_of(case)) and cause in (None, rank):
            message = failures[0].get("message", "")
            failures[0].set("message", blame(rank, ranks, message))
            return case
    not_passed = [(rank, case) for rank, case in present if not _has_passed(case)]
    if len(present) == len(versions) and len(not_passed) in (0, len(versions)) and cause is None:
        return present[0][1]
    verdict = Element("testcase", present[0][1].attrib)
    if cause is not None and (not_passed or len(present) < len(versions)):
        SubElement(verdict, "skipped", message=f"rank {cause} failed before all ranks passed it")
    elif len(present) < len(versions):
        SubElement(verdict, "error", message=f"rank {versions.index(None)} never reported it")
    elif not_passed:
        rank, case = not_passed[0]
        reason = "".join(mark.get("message", "") for mark in case.iter("skipped"))
        message = f"rank {rank} of {ranks.total} did not run it: {reason}".strip(": ")
        SubElement(verdict, "skipped", message=message)
    return verdict


def _failure_of(case: Element) -> list[Element]:
    return [child for child in case if child.tag in _FAILURES]


def _has_passed(case: Element) -> bool:
    """GoogleTest and absltest mark a skipped case only in its attributes."""
    states = {case.get(key, "").lower() for key in ("status", "result")}
    is_marked = any(child.tag in (*_FAILURES, "skipped") for child in case)
    return not is_marked and states <= {"", "run", "pass", "passed", "completed"}


def _case(name: str, mark: str, message: str) -> Element:
    case = Element("testcase", name=name)
    SubElement(case, mark, message=message)
    return case

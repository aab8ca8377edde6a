"""Turns Bazel's result for a test shard, and its test.xml, into a result for each test case."""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from jaxci.bazel.events import Shard
from jaxci.model import Attempt, AttemptFinished, Event, Notice, Outcome
from jaxci.results.junit import BrokenXml, JunitCase, read_cases

# Bazel's statuses. Any other is an error, never a pass.
OUTCOMES = {
    "PASSED": Outcome.PASSED,
    "FLAKY": Outcome.PASSED,
    "FAILED": Outcome.FAILED,
    "TIMEOUT": Outcome.TIMED_OUT,
    "FAILED_TO_BUILD": Outcome.BUILD_FAILED,
    "INCOMPLETE": Outcome.NOT_RUN,
    "NO_STATUS": Outcome.NOT_RUN,
    "TOOL_HALTED_BEFORE_TESTING": Outcome.NOT_RUN,
}


class Target:
    """Collects the results of one test target, keeping test ids stable across retries."""

    def __init__(self, label: str, shards: list[Shard], allows_bad_xml: bool = False) -> None:
        self._allows_bad_xml = allows_bad_xml
        self.label = label
        self.shard_count = max((shard.number for shard in shards), default=1)
        self._run_count = max((shard.run for shard in shards), default=1)
        self._unreported = set(shards)
        self._shard_of: dict[str, Shard] = {}
        self._open_failures: dict[Shard, set[str]] = {}
        self._has_tests = False

    def name_of(self, shard: Shard) -> str:
        numbered = f" (shard {shard.number} of {self.shard_count})" if self.shard_count > 1 else ""
        return f"{self.label}{numbered}{self._run_suffix(shard)}"

    def is_unreported(self, shard: Shard) -> bool:
        return shard in self._unreported

    def _run_suffix(self, shard: Shard) -> str:
        return f" (run {shard.run} of {self._run_count})" if self._run_count > 1 else ""

    def record(
        self, shard: Shard, attempt: Attempt, xml: Path | None, off_device: str = ""
    ) -> list[Event]:
        """Returns the events of a finished shard. The worse of Bazel's status and the XML counts.

        `off_device` is why it did not run on the devices under test, and turns passes into skips.
        """
        self._unreported.discard(shard)
        attempt, cases, notices = self._reconciled(shard, attempt, xml)
        if cases is None:
            attempts = {self.name_of(shard): attempt}
        else:
            ids = self._ids(shard, cases)
            attempts = {id: _for_case(attempt, case) for id, case in zip(ids, cases, strict=True)}
        attempts |= self._carry_over(shard, attempt, attempts)
        for id, each in attempts.items() if off_device else ():
            if each.outcome is Outcome.PASSED:
                skip = replace(each, outcome=Outcome.SKIPPED, message=off_device, off_device=True)
                attempts[id] = skip
        self._has_tests |= bool(attempts)
        return [*notices, *(AttemptFinished(id, self.label, a) for id, a in attempts.items())]

    def _carry_over(
        self, shard: Shard, whole: Attempt, now: dict[str, Attempt]
    ) -> dict[str, Attempt]:
        """Gives a retry's outcome to earlier failures that its XML omits, such as a crash."""
        unnamed = self._open_failures.get(shard, set()) - now.keys()
        self._open_failures[shard] = unnamed | {id for id, a in now.items() if a.outcome.is_failure}
        if whole.outcome is not Outcome.PASSED:
            return dict.fromkeys(unnamed, whole)
        self._open_failures[shard].clear()
        ran = any(attempt.outcome is Outcome.PASSED for attempt in now.values())
        return dict.fromkeys(unnamed, whole if ran else replace(whole, outcome=Outcome.SKIPPED))

    def close(self) -> list[Event]:
        """Gives an outcome to shards that never reported, and to a target without any case."""
        missing = {self.name_of(s): Attempt(Outcome.NOT_RUN) for s in sorted(self._unreported)}
        if not missing and not self._has_tests:
            missing[self.label] = Attempt(Outcome.SKIPPED, message="it ran no test case")
        return [AttemptFinished(id, self.label, attempt) for id, attempt in missing.items()]

    def _reconciled(
        self, shard: Shard, attempt: Attempt, xml: Path | None
    ) -> tuple[Attempt, list[JunitCase] | None, list[Notice]]:
        """Checks Bazel's status against the XML. The cases are None if the XML is unusable."""
        if attempt.outcome not in (Outcome.PASSED, Outcome.FAILED):
            return attempt, None, []
        try:
            if xml is None:
                raise BrokenXml("Bazel did not bring it to this machine")
            cases = read_cases(xml)
        except BrokenXml as error:
            if attempt.outcome is Outcome.PASSED and not self._allows_bad_xml:
                message = (
                    f"it exited with 0, and its test.xml cannot be read: {error}. "
                    "Fix what writes it, or set JAXCI_ALLOW=bad-xml"
                )
                return replace(attempt, outcome=Outcome.ERRORED, message=message), None, []
            return attempt, None, [self._ignoring(shard, str(error))]
        has_failure = any(case.outcome.is_failure for case in cases)
        if _made_by_bazel(cases, xml):
            return attempt, None, []
        if has_failure == attempt.outcome.is_failure:
            return attempt, cases, []
        if has_failure and not self._allows_bad_xml:
            text = f"{self.name_of(shard)} exited with 0, and its test.xml records a failure."
            return replace(attempt, outcome=Outcome.FAILED), cases, [Notice(text)]
        reason = f"Bazel says that the test {attempt.outcome}, and the file does not"
        return attempt, None, [self._ignoring(shard, reason)]

    def _ignoring(self, shard: Shard, reason: str) -> Notice:
        return Notice(f"The test.xml of {self.name_of(shard)} is ignored: {reason}.")

    def _ids(self, shard: Shard, cases: list[JunitCase]) -> list[str]:
        """Returns unique ids, so that two cases of one name do not look like a test and a retry."""
        seen: Counter[str] = Counter()
        ids = []
        for case in cases:
            seen[case.name] += 1
            repeat = f" #{seen[case.name]}" if seen[case.name] > 1 else ""
            id = f"{self.label}::{case.name}{repeat}{self._run_suffix(shard)}"
            if self._shard_of.setdefault(id, shard) != shard:
                id += f" (shard {shard.number} of {self.shard_count})"
            ids.append(id)
        return ids


def _made_by_bazel(cases: list[JunitCase], xml: Path) -> bool:
    """Whether this is the one-case XML that Bazel generates for a test that writes none."""
    if len(cases) != 1:
        return False
    with xml.open("rb") as file:
        return b"Generated test.log (if the file is not UTF-8" in file.read(4096)


def _for_case(attempt: Attempt, case: JunitCase) -> Attempt:
    return replace(
        attempt,
        outcome=case.outcome,
        seconds=case.seconds,
        shard_seconds=attempt.seconds,
        message=case.message,
        detail=case.detail,
        properties=case.properties,
        interference=attempt.interference if case.outcome.is_failure else None,
    )

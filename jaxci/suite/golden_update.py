"""What `--update-golden` makes of a golden list after a run. It does no I/O."""

from collections.abc import Mapping

from jaxci.model import Outcome
from jaxci.results.golden import GoldenEntry, TestList
from jaxci.results.identities import split_identity, unnumbered
from jaxci.results.matching import IdTranslator
from jaxci.results.run import Run, TestResult
from jaxci.results.standing import Standing, by_standing

RECORDED = ("jax", "x64", "generated_cases")  # In the header, besides the backend.


def backend_of(software: Mapping[str, str]) -> str:
    return software.get("backend", "").partition(" ")[0]


class GoldenUpdate:
    def __init__(self, before: TestList, run: Run, translator: IdTranslator) -> None:
        self._before, self._run, self._translator = before, run, translator
        by_id = {result.id: result for result in run.results()}
        self._results: dict[str, TestResult] = {}  # By line.
        self._removed: set[str] = set()
        for file in translator.files():
            for line, listed in translator.listed(file).items():
                if listed in run.removed:
                    self._removed.add(line)
                elif result := by_id.get(run.id_of(listed)):
                    self._results[line] = result
        seen = self._results.keys() | self._removed
        self._covers_all = all(entry.id in seen for entry in before.entries)
        # Until a run covers all lines, some may be gone from the new release, or have moved to a
        # file that did not run. The old version in the header keeps that from being a regression.
        self._is_unfinished_upgrade = bool(run.upgraded_from) and not self._covers_all
        self.dropped = 0 if self._is_unfinished_upgrade else len(self._removed)

    def golden(self) -> TestList:
        software, before = self._run.context.software, self._before
        facts = {name: software[name] for name in RECORDED if name in software}
        if self._is_unfinished_upgrade:
            facts.pop("jax", None)
        after, renamed = before, {}
        if "backend" not in before.facts and backend_of(software) and self._covers_all:
            facts["backend"] = backend_of(software)
            after = after.marked_anywhere(
                {n for n, r in self._results.items() if r.last.off_device}
            )
        is_same_jax = before.facts.get("jax") in (None, software.get("jax"))
        for line, result in self._results.items():
            # In another jax, a line without parameters may have meant another case.
            if is_same_jax or split_identity(line)[1] or result.outcome is Outcome.PASSED:
                renamed[line] = self._line_of(result, line)
        new = map(self._line_of, by_standing(self._run, Standing.NEWLY_PASSING))
        removed = () if self._is_unfinished_upgrade else self._removed
        return after.changed(remove=removed).renamed(renamed).changed(add=new, facts=facts)

    def unlisted(self, before: TestList, golden: TestList) -> TestList:
        """The tests that exist in this jax and are not listed. An upgrade finds new tests by it."""
        if self._is_unfinished_upgrade:
            return before
        kept = [] if self._run.upgraded_from else [entry.id for entry in before.entries]
        tests = [r for r in self._run.results() if r.outcome is not Outcome.NOT_RUN]
        lines = {*kept, *(unnumbered(self._line_of(r)) for r in tests if r.id != r.planned.test)}
        lines -= {unnumbered(entry.id) for entry in golden.entries}
        note = (
            "# jaxci keeps here the tests that are not on the golden list, to tell which are new."
        )
        return TestList(sorted(map(GoldenEntry, lines)), preamble=(note,))

    def _line_of(self, result: TestResult, old_line: str = "") -> str:
        """A line whose test is still in its file keeps its own spelling of the path."""
        if result.outcome is Outcome.NOT_RUN and old_line:
            return old_line
        file, _, rest = self._run.identity_of(result.id).partition("::")
        if old_line and self._translator.file_of(old_line) == file:
            return f"{old_line.partition('::')[0]}::{rest}"
        return self._translator.new_line(f"{file}::{rest}")

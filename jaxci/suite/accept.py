"""`jaxci accept`: takes a run's regressions off its golden list."""

from collections.abc import Sequence
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.results.golden import GoldenEntry, write_list
from jaxci.results.identities import split_identity
from jaxci.results.matching import IdTranslator
from jaxci.results.patterns import Patterns
from jaxci.results.run import Run
from jaxci.results.standing import Standing, standing
from jaxci.results.verdict import Verdict, judge
from jaxci.suite.lists import editing, planned_files, read_golden, root_here


def accept(run: Run, patterns: Sequence[str], expected: Path | None, config: Config) -> list[str]:
    """Removes the regressions that match a pattern, or all. Returns the removed lines."""
    if not run.suite or not run.suite.golden:
        raise UsageError("That run had no golden list.", "Run `jaxci suite` with --expected.")
    if (verdict := judge(run)) not in (Verdict.PASSED, Verdict.FAILED):
        raise UsageError(
            f"That run cannot be trusted: its verdict is {verdict}.", "Run the suite again."
        )
    regressions = [r for r in run.results() if standing(r, True) is Standing.REGRESSION]
    chosen = _matching([result.id for result in regressions], patterns)
    path = expected or Path(run.suite.golden)
    with editing(Cache(config.settings.cache_dir), path):
        golden = read_golden(path)
        translator = IdTranslator(root_here(run, config.root), planned_files(run), golden.entries)
        listed = [pair for file in translator.files() for pair in translator.listed(file).items()]
        lines = {line for line, test in listed if run.id_of(test) in chosen}
        if not lines and chosen and translator.gone == translator.files() != set():
            raise UsageError(
                f"The files of {path}, such as {min(translator.gone)}, are not here.",
                "Run this in the repository that has the tests.",
            )
        if lines:
            write_list(path, golden.changed(remove=lines))
    return sorted(lines)


def _matching(ids: list[str], patterns: Sequence[str]) -> set[str]:
    chosen = set() if patterns else set(ids)
    for text in patterns:
        pattern = Patterns([GoldenEntry(text)])
        if not (matched := {id for id in ids if pattern.reason(split_identity(id)[0])}):
            raise UsageError(f"No regression of that run matches {text!r}.", "Check the pattern.")
        chosen |= matched
    return chosen

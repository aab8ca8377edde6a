"""Compares two runs: which tests changed their standing, and which software or settings."""

from collections.abc import Iterator

from msgspec import Struct

from jaxci.model import Outcome
from jaxci.results.identities import unnumbered
from jaxci.results.run import Run
from jaxci.results.standing import Standing, standing


class Change(Struct):
    step: str
    what: str
    is_bad: bool
    names: list[str] = []


PASSED_ONLY_ALONE = "passed only alone"
_IS_BAD = {
    "newly failing": True,
    "no longer passing, and on no golden list": True,
    PASSED_ONLY_ALONE: True,
    "recovered": False,
    "newly passing": False,
}


def case_of(run: Run, id: str) -> str:
    """A name for a test that is the same in every run, even if its number changes."""
    return unnumbered(run.identity_of(id))


def changed_by_upgrade(step: str, run: Run) -> Iterator[Change]:
    new = run.upgrade.new_tests if run.upgrade else None
    for what, names in (("removed upstream", sorted(run.removed)), ("new in this jax", new)):
        if names:
            yield Change(step, what, False, names)


def changed_tests(step: str, earlier: Run | None, now: Run) -> Iterator[Change]:
    before = {}
    if earlier:
        listed = earlier.has_golden_list
        before = {case_of(earlier, r.id): standing(r, listed) for r in earlier.results()}
    found: dict[str, list[str]] = {what: [] for what in _IS_BAD}
    for result in now.results():
        new, old = standing(result, now.has_golden_list), before.get(case_of(now, result.id))
        if new.fails and not (old and old.fails):
            found["newly failing"].append(result.id)
        elif new is Standing.KNOWN_FAILURE and old in (Standing.PASSING, Standing.NEWLY_PASSING):
            found["no longer passing, and on no golden list"].append(result.id)
        elif result.passed_only_alone:
            found[PASSED_ONLY_ALONE].append(result.id)
        elif result.outcome is Outcome.PASSED and old and old.fails:
            found["recovered"].append(result.id)
        elif new is Standing.NEWLY_PASSING and old is not new:
            found["newly passing"].append(result.id)
    yield from (Change(step, what, _IS_BAD[what], ids) for what, ids in found.items() if ids)


def changed_context(step: str, earlier: Run, now: Run) -> Iterator[Change]:
    old, new = conditions_of(earlier), conditions_of(now)
    if keys := [key for key in old | new if old.get(key) != new.get(key)]:
        names = [f"{key}: {old.get(key, 'none')} -> {new.get(key, 'none')}" for key in keys]
        yield Change(step, "software, devices or variables that changed", False, names)


def conditions_of(run: Run) -> dict[str, str]:
    """The devices, software and variables that a run had.

    jaxci's own settings are left out: they name directories, which differ from run to run.
    """
    context = run.context
    variables = {k: v for k, v in context.settings.items() if not k.startswith("JAXCI_")}
    return {"devices": context.inventory.describe(), **context.software, **variables}

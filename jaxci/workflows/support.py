"""`jaxci support`: what a stored run shows of a backend's operations, and what has changed."""

from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.results.support import SUPPORT, Support, changed_support, ranked, read_support
from jaxci.workflows.nightly import state


def support_in(config: Config, directory: Path, baseline: Path | None = None) -> Support:
    """The baseline of a night's step is the same step of the night before."""
    directory = state.results_of_step(directory, SUPPORT).resolve()
    support = ranked(_require(directory), config.project.support.unsupported)
    if baseline:
        earlier: Support | None = _require(state.results_of_step(baseline, SUPPORT))
    else:
        before = state.night_before(directory.parent)
        earlier = read_support(before / directory.name) if before else None
    support.changes = list(changed_support("", earlier, support)) if earlier else []
    return support


def _require(directory: Path) -> Support:
    if support := read_support(directory):
        return support
    raise UsageError(
        f"{directory} holds no record of operations.", "Run `jaxci suite --record-ops` to its end."
    )

"""The counts on a report's `Evidence` line. docs/evidence.md explains them."""

from collections import Counter

from msgspec import Struct

from jaxci.model import Outcome
from jaxci.results.run import Run


class Evidence(Struct, frozen=True):
    planned: int
    reported: int  # Planned tests of which an outcome is known.
    deselected: int  # Left out by pytest's configuration or a hook, and on no golden list.
    computed_on: dict[str, int]  # Passes by backend, such as "ext" or "cpu+ext".
    no_computation: int  # Passes that ran no JAX computation.
    unobserved: int  # Passes that jaxci could not watch, such as those of a C++ test.
    off_device: int  # Skips that would have been passes on the backend under test.
    loaded_files: int  # Libraries and modules whose digests are recorded.


def evidence_of(run: Run) -> Evidence:
    return run.derived(_count)


def _count(run: Run) -> Evidence:
    results = run.results()
    passes = Counter(r.last.backends for r in results if r.outcome is Outcome.PASSED)
    return Evidence(
        planned=len(results),
        reported=len(results) - run.counts()[Outcome.NOT_RUN],
        deselected=sum(file.deselected for file in run.collected.values()),
        computed_on={"+".join(names): count for names, count in passes.most_common() if names},
        no_computation=passes[()],
        unobserved=passes[None],
        off_device=sum(result.last.off_device for result in results),
        loaded_files=len(run.loaded),
    )

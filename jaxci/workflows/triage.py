"""`jaxci triage`: groups the failures of a stored run by cause."""

from pathlib import Path

from jaxci.config.load import Config
from jaxci.config.project import TriageTable, load_table
from jaxci.results.directory import EVENTS
from jaxci.results.events import read_run
from jaxci.results.run import Run
from jaxci.results.triage import Group, causes, triage


def triage_results(
    config: Config, directory: Path, baseline: Path | None = None, rules: Path | None = None
) -> tuple[Run, list[Group]]:
    """A cause is new if `baseline`, or else this machine's last run of the suite, lacks it."""
    run = read_run(directory / EVENTS)
    known = run.suite.known_causes if run.suite else None
    if baseline:
        known = list(causes(read_run(baseline / EVENTS), baseline))
    own_rules = load_table(rules, TriageTable).rules if rules else ()
    labels = [*own_rules, *config.project.triage.rules]
    return run, triage(run, directory, labels, None if known is None else set(known))

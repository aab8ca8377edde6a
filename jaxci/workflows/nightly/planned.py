"""The steps that a night runs: those of jaxci.toml, with one for each cell of a matrix."""

from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.config.matrix import Cell
from jaxci.config.project import NightlyStep
from jaxci.results.envelope import Variant
from jaxci.workflows.job_command import JOBS
from jaxci.workflows.matrix.cell import CELL_PLACEHOLDER, variant_of


class PlannedStep(NamedTuple):
    definition: NightlyStep
    cell: Cell | None = None

    @property
    def name(self) -> str:
        """Its directory and its golden list are named after it."""
        return f"{self.definition.name}-{self.cell.slug}" if self.cell else self.definition.name

    @property
    def arguments(self) -> tuple[str, ...]:
        words = self.definition.jaxci or self.definition.run
        if self.cell:
            return tuple(word.replace(CELL_PLACEHOLDER, self.cell.slug) for word in words)
        return words

    @property
    def is_job(self) -> bool:
        """Whether it is one of the jobs that can run on a variant, and be bisected."""
        return bool(self.definition.jaxci) and self.definition.jaxci[0] in JOBS

    @property
    def uses_build(self) -> bool:
        """Whether its result depends on the night's build, with or without `needs`."""
        texts = (*self.arguments, *self.variant.environment.values())
        own = self.definition
        return own.builds or bool(own.needs) or any("{build}" in text for text in texts)

    @property
    def variant(self) -> Variant:
        variant = variant_of(self.cell) if self.cell else Variant()
        return variant._replace(environment={**self.definition.variables(), **variant.environment})


def steps_of(config: Config, definition: NightlyStep) -> list[PlannedStep]:
    cells = definition.cells(config.project.matrix)
    return [PlannedStep(definition, cell) for cell in cells] or [PlannedStep(definition)]


def planned_steps(config: Config) -> list[PlannedStep]:
    return [step for each in config.project.nightly.steps for step in steps_of(config, each)]

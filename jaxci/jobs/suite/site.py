"""Where a suite's workers run: their interpreter, their leases and their limits."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from jaxci.config.load import Config
from jaxci.devices.pool import Pool, fitting_at_once
from jaxci.devices.session import Session
from jaxci.errors import MachineError
from jaxci.jobs.suite.attempts import excerpt
from jaxci.model import Need
from jaxci.standalone.ledger import Ledger
from jaxci.suite.backlog import Backlog, Task
from jaxci.suite.crew import Crew, Owner
from jaxci.suite.messages import File, Message, Report
from jaxci.suite.seat import Circumstances, Limits
from jaxci.suite.worker import Recipe

_TARGET = "suite"


class Site(NamedTuple):
    config: Config
    pool: Pool
    ledger: Ledger
    session: Session
    recipe: Recipe
    limits: Limits
    jobs: int

    def crew(self, need: Need, owner: Owner, solitary: Collection[File] = ()) -> Crew:
        order = self.pool.order(need)
        self.session.publish(self.ledger, {_TARGET: order})
        environment = {**self.recipe.environment, "TEST_TARGET": _TARGET}
        recipe = self.recipe._replace(environment=environment)
        return Crew(recipe, fitting_at_once([order], self.jobs), self.limits, solitary, owner)

    def within(self, cwd: Path, **setup: object) -> "Site":
        recipe = self.recipe._replace(cwd=cwd, setup=replace(self.recipe.setup, **setup))
        return self._replace(recipe=recipe)


def require_start(ending: Report, at: Circumstances) -> None:
    """A worker that never got as far as Python would fail every test alike."""
    if not at.devices:
        raise MachineError(
            f"A worker could not start ({ending.message}): {ending.output.strip()[-1000:]}",
            "Run `jaxci doctor`, and check --python.",
        )


class Question:
    """The one task that is about no file: a smoke test, or finding the files."""

    def __init__(self) -> None:
        self.backlog = Backlog([Task()])
        self.answer: Message | None = None
        self.ending = ""

    def listed(self, file: File) -> list[str]:
        return []

    def answered(self, task: Task, answer: Message) -> None:
        self.answer = answer

    def reported(self, task: Task, report: Report, circumstances: Circumstances) -> None:
        require_start(report, circumstances)
        lines = [line for line in excerpt(report).splitlines() if not line.startswith("===")]
        self.ending = "\n".join([f"{report.message}.", *lines])

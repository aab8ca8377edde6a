"""Takes samples from one side, or from two at once in interleaved slices."""

import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from jaxci.bench.program import Failed, Program, ProgramHost, RunningProgram
from jaxci.bench.quiet_cores import quiet_cores
from jaxci.bench.samples import Benchmark, Process, Samples

_T = TypeVar("_T")
_MEASURING_SHARE = 1.5  # How long a pair of processes measures, as a multiple of its start-up.
# Processes differ more than slices do, so time is better spent on more processes.
_ROUNDS, _MIN_ROUNDS, _SECONDS_FOR_ROUNDS = 12, 2, 0.3


class SampledSide(NamedTuple):
    name: str
    programs: Mapping[str, Program]  # By title.
    samples: Samples
    uses_jax: set[str]  # The titles of the programs that have been seen to import it.


class BenchmarkCase(NamedTuple):
    name: str  # In reports. It has the program's title in front if another has the same name.
    title: str
    own_name: str
    sides: tuple[SampledSide, ...]

    def results(self) -> list[Benchmark]:
        return [side.samples.benchmarks[self.name] for side in self.sides]

    def works(self) -> bool:
        return not any(result.error or result.skipped for result in self.results())


class Sampler:
    def __init__(self, sides: Sequence[SampledSide], host: ProgramHost) -> None:
        self._sides, self._host = sides, host
        self._random = random.Random()
        self._cores: list[int] = []
        self._once_a_process: set[str] = set()
        self.core_counts: Counter[int] = Counter()  # How many pairs got each number of cores.

    def discover(self, name_filter: re.Pattern[str]) -> list[BenchmarkCase]:
        """Starts each program once to list its benchmarks. One that cannot start is an error."""
        found: dict[tuple[str, str], list[SampledSide]] = {}
        unstartable: dict[tuple[str, str], Benchmark] = {}
        for title in dict.fromkeys(title for side in self._sides for title in side.programs):
            sides = [side for side in self._sides if title in side.programs]
            with ExitStack() as stack:
                for side, running in [(s, self._start(s, title, stack)) for s in sides]:
                    try:
                        if not any(names := running.names()):
                            raise Failed(Benchmark(error="it runs no benchmark"))
                    except Failed as failure:
                        unstartable[title, side.name], names = failure.outcome, []
                    for name in dict.fromkeys(filter(None, names)):
                        found.setdefault((title, name), []).append(side)
        return self._cases(found, unstartable, name_filter)

    def _cases(
        self,
        found: dict[tuple[str, str], list[SampledSide]],
        unstartable: dict[tuple[str, str], Benchmark],
        name_filter: re.Pattern[str],
    ) -> list[BenchmarkCase]:
        for title in {title for title, _ in unstartable} - {title for title, _ in found}:
            found[title, title] = []  # It stands for the benchmarks that nobody could list.
        uses, cases = Counter(name for _, name in found), []
        for (title, own_name), sides in found.items():
            name = f"{title}:{own_name}" if uses[own_name] > 1 else own_name
            if sides and not name_filter.search(own_name):
                continue
            for side in self._sides:
                if (outcome := unstartable.get((title, side.name))) or side in sides:
                    side.samples.benchmarks[name] = Benchmark(
                        error=outcome.error if outcome else ""
                    )
            present = tuple(side for side in self._sides if name in side.samples.benchmarks)
            cases.append(BenchmarkCase(name, title, own_name, present))
        return cases

    def sample(
        self, cases: Sequence[BenchmarkCase], deadline: float = float("inf"), visits: int = 1
    ) -> None:
        """Starts a fresh process on each side, and adds one sample to each case.

        A process sets each benchmark up and times it up to `visits` times, which evens out where
        its buffers and threads happen to land.
        """
        titles = list(dict.fromkeys(case.title for case in cases))
        for title in self._shuffled(titles):
            if time.monotonic() < deadline:
                own = [case for case in cases if case.title == title]
                self._sample_program(own, deadline, visits)

    def _sample_program(self, cases: list[BenchmarkCase], deadline: float, visits: int) -> None:
        started = time.monotonic()
        sides = list({side.name: side for case in cases for side in case.sides}.values())
        with ExitStack() as stack:
            # From the start, since XLA sizes its thread pools by the cores that it may use.
            self._cores = quiet_cores() if self._host.pin_threads else []
            running = {s.name: self._start(s, cases[0].title, stack) for s in self._shuffled(sides)}
            for side in sides:
                try:
                    running[side.name].names()
                except Failed as failure:
                    for case in [case for case in cases if side in case.sides]:
                        side.samples.benchmarks[case.name] = failure.outcome
                side.samples.software |= running[side.name].software
            # Starting the processes is the costly part, so they measure for about as long again.
            enough = min(
                deadline, time.monotonic() + _MEASURING_SHARE * (time.monotonic() - started)
            )
            sampled: set[str] = set()
            for visit in range(visits):
                left = [c for c in cases if not (visit and c.name in self._once_a_process)]
                for case in self._shuffled([case for case in left if case.works()]):
                    if time.monotonic() < (enough if visit else deadline):
                        self._sample_case(case, running, again=case.name in sampled)
                        sampled.add(case.name)
            for side in sides:
                if "jax" in running[side.name].software:
                    side.uses_jax.add(cases[0].title)

    def _sample_case(
        self, case: BenchmarkCase, running: Mapping[str, RunningProgram], again: bool
    ) -> None:
        failed: dict[str, Benchmark] = {}

        def on_each_side(step: Callable[[RunningProgram], object]) -> None:
            for side in self._shuffled([s for s in case.sides if s.name not in failed]):
                try:
                    step(running[side.name])
                except Failed as failure:
                    failed[side.name] = failure.outcome

        layout = self._random.randrange(1, 1 << 30) if self._host.pin_threads else 0
        on_each_side(lambda process: process.open(case.own_name, layout))
        if cores := self._cores_to_move_to():
            on_each_side(lambda process: process.move_to(cores))
        enough = time.monotonic() + _SECONDS_FOR_ROUNDS
        for done in range(_ROUNDS):
            if done < _MIN_ROUNDS or time.monotonic() < enough:
                on_each_side(RunningProgram.slice)
        taken: dict[RunningProgram, Process] = {}
        on_each_side(lambda process: taken.update({process: process.close()}))
        for side in case.sides:
            running[side.name].abandon()
        outcomes = {s.name: failed.get(s.name) or taken[running[s.name]] for s in case.sides}
        self._record(case, outcomes, again)

    def _record(
        self, case: BenchmarkCase, outcomes: Mapping[str, Benchmark | Process], again: bool
    ) -> None:
        # A test need not be able to run twice. If the base's can, the head's must too.
        if again and isinstance(outcomes[case.sides[0].name], Benchmark):
            self._once_a_process.add(case.name)
            return
        for side, result in zip(case.sides, case.results(), strict=True):
            if isinstance(outcome := outcomes[side.name], Benchmark):
                side.samples.benchmarks[case.name] = outcome
            elif again:
                result.processes[-1].seconds += outcome.seconds
            else:
                result.processes = [*result.processes, outcome]

    def _cores_to_move_to(self) -> list[int]:
        """The quiet ones, on a machine that was busy at the start: the other program may move."""
        if not self._cores:
            return []
        self.core_counts[len(self._cores)] += 1
        if len(self._cores) == len(os.sched_getaffinity(0)):
            return []
        return cores if len(cores := quiet_cores()) == len(self._cores) else []

    def _start(self, side: SampledSide, title: str, stack: ExitStack) -> RunningProgram:
        running = RunningProgram(
            side.programs[title], self._host, self._host.log_of(f"{side.name} {title}"), self._cores
        )
        stack.callback(running.stop)
        return running

    def _shuffled(self, items: list[_T]) -> list[_T]:
        return self._random.sample(items, len(items))

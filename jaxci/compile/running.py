"""Compiles each file for each GPU on each side, several at a time."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from jaxci.compile.request import CompileRequest
from jaxci.compile.sides import PreparedSide, ProgramFile
from jaxci.config.load import Config
from jaxci.config.settings import without_secrets
from jaxci.errors import JaxciError, MachineError, UsageError
from jaxci.host.listener import Progress
from jaxci.host.machine import measure
from jaxci.standalone.compile.driver import Compilation, FileCompiler, Task, UnusableCompiler
from jaxci.standalone.compile.targets import Target
from jaxci.toolchain.xla_gpu import compiler_requirements

_TICK_SECONDS = 0.2


class Batch:
    """The programs of one file, for one GPU, on one side."""

    def __init__(
        self, side: PreparedSide, file: ProgramFile, target: Target, request: CompileRequest
    ) -> None:
        self.side, self.file, self.target = side, file, target
        budget = request.memory_budget and request.memory_budget << 20
        environment = without_secrets(file.environment)
        self.compiler = FileCompiler(file.command, environment, file.cwd, request.timeout, budget)
        names = file.source.names_for(target)
        # A name with another file's prefix stays as it is, and so selects nothing here.
        only = [name.removeprefix(file.prefix) for name in names]
        title = file.prefix.removesuffix("::") or file.source.title
        self.task = Task(str(file.path), title, target, only)
        self.done: list[Compilation] = []

    @property
    def key(self) -> tuple[str, str, str]:
        """Identifies the batch, and is equal for the base's and the head's."""
        return self.file.source.title, self.file.prefix, self.target.key

    def selected(self) -> list[str]:
        """The names of its programs, once the worker has listed them."""
        return [name for name in self.compiler.names if self.task.wants(name)]

    def id_of(self, name: str) -> str:
        """A program's test id. The empty name stands for a failure of the whole file."""
        title = self.file.source.title
        return f"{title}::{self.file.prefix}{name}[{self.target.key}]" if name else title

    def run(self, scratch: Path) -> None:
        for compilation in self.compiler.run(self.task, scratch):
            self.done.append(compilation)


def run_batches(
    config: Config, request: CompileRequest, batches: Sequence[Batch], scratch: Path
) -> None:
    """Compiles the batches. After an error or Ctrl-C, each keeps what it had finished."""
    jobs = request.jobs or measure().room_for_tests(config.settings.host_memory_per_test)
    with ThreadPoolExecutor(jobs) as pool, Progress() as progress:
        try:
            running = {
                pool.submit(batch.run, scratch / f"batch-{number}"): batch
                for number, batch in enumerate(batches)
            }
            while running:
                for future in wait(running, _TICK_SECONDS, "FIRST_COMPLETED").done:
                    batch = running.pop(future)
                    try:
                        future.result()
                    except UnusableCompiler as error:
                        raise _unusable(config, batch, str(error)) from None
                _show(progress, batches)
        finally:
            for batch in batches:
                batch.compiler.stop.set()


def _show(progress: Progress, batches: Sequence[Batch]) -> None:
    done = sum(len(batch.done) for batch in batches)
    if done != progress.done:
        listed = sum(len(batch.selected()) for batch in batches)
        progress.done, progress.total = done, max(done, listed)
        progress.status("compiling", counted=True)
    progress.tick()


def _unusable(config: Config, batch: Batch, reason: str) -> JaxciError:
    python, target = batch.file.command[0], batch.target
    if "target_config" in reason:
        return UsageError(f"XLA cannot read the target spec {target.word}: {reason}", "Correct it.")
    problem = f"{python} cannot compile for {target.label}: {reason}"
    if any(text in reason for text in ("ModuleNotFoundError", "Unknown backend", "topology not")):
        packages = " ".join(["jax", *compiler_requirements(config, "VERSION")])
        return UsageError(problem, f"Install {packages} there, or leave out --python.")
    return MachineError(problem, "Check XLA_FLAGS, and that the CUDA plugin is that of this jax.")

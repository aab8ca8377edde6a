"""Records what became of each program: its outcome, figures, files and changes since the base."""

import re
import shlex
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from jaxci.compile import comparison
from jaxci.compile.request import CompileRequest
from jaxci.compile.rerun import rerun_parts
from jaxci.compile.running import Batch
from jaxci.config.load import Config
from jaxci.figures import Figures
from jaxci.host.cache import Cache
from jaxci.model import (
    Attempt,
    AttemptFinished,
    Cause,
    FilesLoaded,
    Interference,
    Notice,
    Outcome,
    Problem,
    ProgramCompiled,
    SoftwareFound,
    TestPlanned,
    Waiver,
)
from jaxci.results.directory import ResultsDirectory
from jaxci.results.events import Recorder
from jaxci.standalone.compile.driver import HLO, LOG, PTX, Compilation, State
from jaxci.standalone.digests import Digests
from jaxci.text import plural, printable, shorten

_OUTCOMES = {
    State.COMPILED: Outcome.PASSED,
    State.FAILED: Outcome.FAILED,
    State.CRASHED: Outcome.CRASHED,
    State.KILLED: Outcome.CRASHED,
    State.TIMED_OUT: Outcome.TIMED_OUT,
    State.SKIPPED: Outcome.SKIPPED,
    State.NEEDS_GPU: Outcome.SKIPPED,
}
_INSTALLED = re.compile(r"-packages/|/lib/python3|^/(usr/)?lib|/external/")
_PREALLOCATED = 0.75  # Of a GPU's memory, which is all that JAX takes by default.


class OutcomeRecorder:
    def __init__(
        self, config: Config, request: CompileRequest, recorder: Recorder, results: ResultsDirectory
    ) -> None:
        self._config, self._request = config, request
        self._recorder, self._results = recorder, results

    def record(self, head: Batch, base: Batch | None) -> None:
        """Records a batch's programs. `base` is None if there is no base, or it lacks the file."""
        source, compiler = head.file.source, head.compiler
        ids = [head.id_of(name) for name in head.selected()]
        before, path, after = parts = rerun_parts(
            self._config, self._request, source, self._results
        )
        rerun = f"{before} {shlex.quote(path)} {after}".strip()
        if compiler.names or head.done:
            phase = head.file.prefix + head.target.key
            self._recorder.emit(TestPlanned(source.title, phase, rerun, ids, parts))
        self._recorder.emit(SoftwareFound(compiler.software), self._own_files(head))
        earlier = {each.name: each for each in base.done} if base else {}
        for each in head.done:
            self._record_program(head, each, earlier.get(each.name) or earlier.get(""))
        if base and compiler.names:
            gone = [head.id_of(name) for name in earlier if name and name not in compiler.names]
            self._recorder.emit(*(Notice(f"Only the base has {id}.") for id in gone))

    def _own_files(self, batch: Batch) -> FilesLoaded:
        """The project's files that were loaded. By these, a bisection checks whose code ran."""
        cache = Cache(self._config.settings.cache_dir)
        digests, tools = Digests(str(cache.directory("digests"))), str(cache.directory("tools"))
        loaded = [*batch.compiler.modules.values(), *batch.compiler.libraries]
        # Their versions identify the others.
        own = [path for path in loaded if not (path.startswith(tools) or _INSTALLED.search(path))]
        return FilesLoaded({path: digests.of(path) for path in own})

    def _record_program(self, batch: Batch, head: Compilation, base: Compilation | None) -> None:
        id, outcome, message = batch.id_of(head.name), _OUTCOMES[head.state], head.message
        if head.figures:
            program = self._program(id, head, base)
            self._recorder.emit(program)
            growth = program.base and comparison.excess_growth(
                program.base, program.figures, self._request.threshold
            )
            if growth and not outcome.is_failure:
                outcome, message = Outcome.FAILED, growth
            if _PREALLOCATED < program.figures.peak_bytes / batch.target.memory <= 1:
                advice = "Raise XLA_PYTHON_CLIENT_MEM_FRACTION to run it."
                self._recorder.emit(Notice(f"{id} needs over 75% of the GPU's memory. {advice}"))
        for lost in [each for each in (head, base) if each and each.state is State.KILLED]:
            advice = "If memory ran out, lower --jobs."
            self._recorder.emit(Problem(Cause.MACHINE, f"Compiling {id}: {lost.message}. {advice}"))
        is_bad = outcome.is_failure
        attempt = Attempt(
            outcome,
            head.seconds,
            message=printable(message),
            detail=printable(head.detail),
            log=self._results.keep_log(id, head.directory / LOG) if is_bad else "",
            interference=Interference.KILLED if head.state is State.KILLED else None,
            off_device=head.state is State.NEEDS_GPU and not is_bad,
        )
        self._recorder.emit(AttemptFinished(id, batch.file.source.title, attempt))

    def _program(self, id: str, head: Compilation, base: Compilation | None) -> ProgramCompiled:
        figures = self._kept(id, head, (HLO, PTX))
        if not self._request.base:
            return ProgramCompiled(id, figures)
        if not base or not base.figures:
            reason = shorten(base.message.partition("\n")[0], 200) if base else ""
            change = f"the base did not compile: {reason}" if base else "the base does not have it"
            return ProgramCompiled(id, figures, None, [printable(change)])
        earlier = self._kept(f"{id} base", base, (HLO,))
        return ProgramCompiled(id, figures, earlier, list(comparison.changes(earlier, figures)))

    def _kept(self, title: str, compilation: Compilation, files: Sequence[str]) -> Figures:
        kept = {}
        for file in files:
            suffix = file.rpartition(".")[2]
            kept[suffix] = self._results.new_log_name(title, suffix)
            with (compilation.directory / file).open("rb") as content:
                self._results.write_parts(kept[suffix], content)
        return replace(msgspec.convert(compilation.figures, Figures), **kept)

    def require_all_there(self, heads: Sequence[Batch]) -> None:
        """Each file, name and GPU that was asked for must have had a program."""
        run = self._recorder.run
        for source in {batch.file.source.title: batch.file.source for batch in heads}.values():
            cases = [id.removeprefix(f"{source.title}::") for id in run.cases(source.title)]
            known = {*cases, *(case.rpartition("[")[0] for case in cases)}
            for selector in source.selectors if source.title not in cases else ():
                if selector not in known and (selector or not cases):
                    text = f"{source.title} has no program {selector}".strip()
                    self._recorder.emit(Problem(Cause.USAGE, f"{text}. Check its PROGRAMS."))
        if any(result.outcome.is_failure for result in run.results()):
            return
        tried = {b.target.label for b in heads for c in b.done if c.state is not State.SKIPPED}
        whole = {b.target.label for b in heads if not b.task.only or b.done}
        for label in sorted(whole - tried) if tried else ():
            advice = "Leave it out of --for, or give it a program."
            self._recorder.emit(Problem(Cause.TESTS, f"Nothing was compiled for {label}. {advice}"))
        self._report_programs_that_need_a_gpu()

    def _report_programs_that_need_a_gpu(self) -> None:
        run, is_waived = self._recorder.run, self._config.settings.allows(Waiver.NEEDS_GPU)
        count = sum(result.last.off_device for result in run.results())
        if count and not is_waived and not run.problems:
            problem = f"{plural(count, 'program')} cannot be compiled without a GPU."
            advice = f"To judge by the others alone, set JAXCI_ALLOW={Waiver.NEEDS_GPU}."
            self._recorder.emit(Problem(Cause.MACHINE, f"{problem} {advice}"))

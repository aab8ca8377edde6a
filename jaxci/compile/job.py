"""The job behind `jaxci compile`."""

from collections.abc import Sequence

from msgspec.structs import replace

from jaxci.compile.outcomes import OutcomeRecorder
from jaxci.compile.request import CompileRequest, sources_of, targets_of
from jaxci.compile.running import Batch, run_batches
from jaxci.compile.sides import PreparedSide, SideMaker
from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.job.contract import job
from jaxci.job.recording import context_of, recording
from jaxci.job.variant import check_variant
from jaxci.model import Accelerator, CompilingFor, Context, Inventory, Notice
from jaxci.results.directory import fresh_results
from jaxci.results.envelope import Result, result_of_run
from jaxci.results.locations import DEFAULT_RESULTS
from jaxci.results.run import Run


@job
def compile_programs(config: Config, request: CompileRequest) -> Result[Run]:
    """Compiles programs for GPUs that need not be here, and compares them with a base's."""
    _check(config, request)
    targets, sources = targets_of(config, request), sources_of(config, request)
    directory = config.started_in / (
        request.results_dir or config.root / DEFAULT_RESULTS / "compile"
    )
    with (
        fresh_results(directory) as results,
        Cache(config.settings.cache_dir).scratch() as scratch,
        SideMaker(config, request, sources, results, scratch).prepared() as (head, base),
        recording(config, _context(config, head), results) as recorder,
    ):
        gpus = {target.key: target.label for target in targets}
        recorder.emit(CompilingFor(gpus, base.description if base else ""))
        if base and base.problem:
            recorder.emit(Notice(f"Nothing is compared, since the base fails: {base.problem}"))
        heads, bases = (
            [Batch(side, f, target, request) for f in side.files for target in targets]
            if side
            else []
            for side in (head, base)
        )
        outcomes = OutcomeRecorder(config, _pinned(request, base), recorder, results)
        try:
            run_batches(config, request, [*heads, *bases], scratch)
        finally:
            earlier = {batch.key: batch for batch in bases}
            for batch in heads:
                outcomes.record(batch, earlier.get(batch.key))
        _require_own_code([*heads, *bases])
        outcomes.require_all_there(heads)
    return result_of_run(recorder.run, directory)


def _check(config: Config, request: CompileRequest) -> None:
    variants = [request.head, *filter(None, [request.base])]
    for variant in variants:
        check_variant(variant)
    if config.settings.names_xla or any(variant.xla for variant in variants):
        raise UsageError(
            "Another XLA is named, but the compiler is the one in JAX's CUDA plugin.",
            "Unset the JAXCI_ variable, and name a Python that has your plugin with --python.",
        )


def _context(config: Config, head: PreparedSide) -> Context:
    context = context_of(config, "compile", Inventory(Accelerator.CUDA, ()), {})
    return replace(context, commit=head.commit[0], dirty=head.commit[1]) if head.commit else context


def _pinned(request: CompileRequest, base: PreparedSide | None) -> CompileRequest:
    """The request with the base as a hash, so that a rerun compares with the same commit."""
    if request.base and base and base.commit and not base.commit[1]:
        return request._replace(base=request.base._replace(commit=base.commit[0]))
    return request


def _require_own_code(batches: Sequence[Batch]) -> None:
    for batch in batches:
        if batch.side.imports and batch.file.source.path:  # Bazel keeps a target's code apart.
            batch.side.imports(batch.compiler.modules, sorted(batch.compiler.libraries))

"""The command that compiles one program again."""

import os
import shlex

from jaxci.bazel.flags import shown
from jaxci.compile.request import CompileRequest, ProgramSource
from jaxci.config.load import Config
from jaxci.job.rerun import rerun_environment, rerun_results
from jaxci.model import format_size
from jaxci.results.directory import ResultsDirectory
from jaxci.results.envelope import Variant


def rerun_parts(
    config: Config, request: CompileRequest, source: ProgramSource, results: ResultsDirectory
) -> tuple[str, str, str]:
    """What comes before a program's id, the path in its id, and what comes after."""
    defaults, budget = CompileRequest((), ""), request.memory_budget
    words = ["compile", f"--for={request.gpus}"]
    if request.base:
        words += [*_flags("base-", request.base), *_flags("head-", request.head)]
    else:
        words += _flags("", request.head)
    if budget:
        words.append(f"--memory-budget={format_size(budget)}")
    if request.threshold != defaults.threshold:
        words.append(f"--threshold={100 * request.threshold:g}%")
    if request.timeout != defaults.timeout:
        words.append(f"--timeout={request.timeout:g}")
    words.append(rerun_results(config, results.path))
    variables = rerun_environment(config, config.environment, ["JAXCI_PYTHON"])
    before = " ".join([*variables, shlex.quote(config.program), *shown(words)])
    path = source.title
    if source.path:
        is_near = source.path.is_relative_to(config.started_in)
        path = os.path.relpath(source.path, config.started_in) if is_near else str(source.path)
    return (
        before,
        path,
        " ".join(["--", *shown(request.bazel_flags)]) if request.bazel_flags else "",
    )


def _flags(prefix: str, variant: Variant) -> list[str]:
    named = {prefix[:-1]: variant.commit, f"{prefix}jax": variant.jax}
    named[f"{prefix}python"] = variant.python
    flags = [f"--{name}={value}" for name, value in named.items() if value]
    return flags + [f"--{prefix}env={name}={value}" for name, value in variant.environment.items()]

from typing import Any

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed, for_each_side
from jaxci.cli.reporting import run_and_print
from jaxci.compile.job import compile_programs
from jaxci.compile.request import THRESHOLD, CompileRequest
from jaxci.config import values
from jaxci.results.envelope import Variant
from jaxci.standalone.compile.driver import TIMEOUT
from jaxci.standalone.compile.targets import KNOWN

_RELEASE = Parsed("VERSION", values.release)
_SIDES = ("base", "head")


@click.command(cls=common.WithPassedFlags)
@click.argument("files", nargs=-1, type=common.PATH_OR_LABEL, metavar="FILE... [-- BAZEL_FLAG...]")
@click.option(
    "--for",
    "gpus",
    required=True,
    metavar="GPU[:COUNT][,GPU...]",
    help=f"{', '.join(KNOWN)}, or a target spec file of XLA's.",
)
@click.option(
    "--python",
    metavar="P",
    help="An interpreter with JAX's CUDA plugin.  [default: the locked one]",
)
@click.option("--jax", type=_RELEASE, help="Install this jax release and its plugin, and use them.")
@click.option(
    "--memory-budget",
    type=Parsed("SIZE", values.size),
    help="The most that a program may need on each GPU.  [default: all its memory]",
)
@click.option("--base", metavar="REV", help="Compare with this commit.")
@click.option(
    "--head", metavar="REV", help="The commit to judge.  [default: the work tree, as it is]"
)
@for_each_side("jax", "VERSION", "The {} side's jax release.", type=_RELEASE)
@for_each_side("python", "P", "The {} side's interpreter.")
@common.side_variables_option
@click.option(
    "--threshold",
    type=Parsed("PERCENT", values.percentage),
    default=f"{THRESHOLD:.0%}",
    help=f"By how much peak memory may grow.  [default: {THRESHOLD:.0%}]",
)
@click.option(
    "--timeout",
    type=Parsed("S", values.seconds),
    default=TIMEOUT,
    help=f"Seconds for each program.  [default: {TIMEOUT}]",
)
@click.option(
    "-j",
    "--jobs",
    type=Parsed("N", values.count),
    help="How many files to compile at once.  [default: what cores and RAM allow]",
)
@common.only_option
@common.results_dir_option("test-artifacts/compile")
@common.json_option
def command(files: tuple[str, ...], only: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Compile JAX programs and .hlo or .mlir modules for GPUs that need not be here.

    Example: jaxci compile --for l4,h100:8 --base main programs.py
    """
    base, head = (
        Variant(
            commit=options[side],
            jax=options[f"{side}_jax"] or options["jax"],
            python=options[f"{side}_python"] or options["python"],
            environment=dict(options[f"{side}_env"]),
        )
        for side in _SIDES
    )
    compares = any(value for name, value in options.items() if name.startswith(_SIDES))
    shared = ("gpus", "memory_budget", "threshold", "timeout", "jobs", "results_dir")
    request = CompileRequest(
        sources=only or files,
        head=head,
        base=base if compares else None,
        bazel_flags=options["passed"],
        **{name: options[name] for name in shared},
    )
    return run_and_print(compile_programs, request, as_json)

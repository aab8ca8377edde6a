from pathlib import Path
from typing import Any

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.cli.reporting import print_run
from jaxci.config import values
from jaxci.errors import UsageError
from jaxci.results.exit_codes import Exit, for_verdict
from jaxci.results.verdict import judge
from jaxci.suite.backend import parse_plugin
from jaxci.suite.job import run_suite
from jaxci.suite.request import SuiteRequest
from jaxci.toolchain.python import choose_version
from jaxci.wheels.output import output_directory, wheels_for

# With these, pytest would run no test, or wait for a person.
_REFUSED = ("--collect-only", "--co", "--setup-only", "--setup-plan", "--pdb", "--trace")


@click.command(cls=common.WithPassedFlags)
@click.argument(
    "paths", nargs=-1, type=common.PATH_OR_LABEL, metavar="[PATH]... [-- PYTEST_ARG...]"
)
@click.option("-k", "keyword", metavar="EXPRESSION", help="Select tests by name, as pytest does.")
@click.option("-m", "marks", metavar="EXPRESSION", help="Select tests by mark, as pytest does.")
@click.option("--python", metavar="P", help="The interpreter.  [default: JAXCI_PYTHON]")
@common.flag_option(
    "--fresh-env", "Run in a clean environment with JAXCI_JAX_VERSION and the project."
)
@common.flag_option("--wheels", "Run in a clean environment with the wheels in JAXCI_OUTPUT_DIR.")
@common.flag_option(
    "--jax-tests", "Fetch JAX's tests for the installed version. PATHs are within them."
)
@click.option("--plugin", type=Parsed("NAME=LIB", parse_plugin), help="A PJRT plugin to test.")
@click.option("--platform", metavar="NAME", help="The JAX platform to test.")
@click.option("-j", "--jobs", type=Parsed("N", values.count), help="Workers.  [default: what fits]")
@click.option(
    "--timeout",
    type=Parsed("S", values.seconds),
    default=SuiteRequest().timeout,
    help="Seconds for each test.  [default: 300]",
)
@click.option(
    "--shard", type=Parsed("K/N", values.shard), default="1/1", help="Run one of N parts."
)
@common.file_option(
    "--durations", "Balance the shards by these, from `jaxci merge --write-durations`."
)
@common.flag_option("--isolate", "Start a process for each test.")
@common.flag_option("--keep-order", "Run each file in its own order, in one worker.")
@common.flag_option("--resume", "Continue the run in the results directory.")
@common.flag_option("--compilation-cache", "Keep compiled programs from run to run.")
@common.flag_option("--keep-hlo", "Keep the StableHLO that each failing test last compiled.")
@common.file_option("--expected", "The golden list. With it, only regressions fail the run.")
@common.flag_option("--update-golden", "Add new passes to the golden list, or make a first one.")
@common.file_option("--skip", "Patterns of tests not to run.")
@common.file_option("--flaky", "Patterns of tests whose failures do not count.")
@common.file_option("--passing", "Write the ids of the tests that passed here.")
@common.file_option("--failing", "Write the ids of the tests that failed here.")
@common.results_dir_option()
@common.json_option
def command(
    keyword: str | None,
    marks: str | None,
    results_dir: Path | None,
    as_json: bool,
    passed: tuple[str, ...],
    **options: Any,
) -> Exit:
    """Run a pytest or absltest suite against a backend, whatever crashes or hangs.

    Example: jaxci suite tests/ --plugin ext=libext.so --expected golden.txt
    """
    config, cwd = common.current_config(), Path.cwd()
    if config.settings.names_xla:
        raise UsageError(
            "A JAXCI_ variable names an XLA, and a suite runs on the one in the installed jaxlib.",
            "Unset it, and install a jaxlib or plugin that was built from that XLA.",
        )
    if refused := [word for word in passed if word in _REFUSED]:
        raise click.UsageError(f"{refused[0]} is for plain pytest. Run that, under `jaxci exec`.")
    selection = [word for pair in (("-k", keyword), ("-m", marks)) if pair[1] for word in pair]
    options["wheels"] = (
        wheels_for(output_directory(config), choose_version(config)) if options["wheels"] else {}
    )
    options["fresh_env"] |= bool(options["wheels"])
    request = SuiteRequest(arguments=[*map(str, selection), *passed], **options)
    if not request.paths and not request.jax_tests:
        table, cwd = config.project.suite, config.root
        golden = cwd / table.expected if table.expected and not request.fresh_env else None
        request = request._replace(
            paths=table.paths, paths_are_typed=False, expected=request.expected or golden
        )
    directory = results_dir or config.root / common.RESULTS
    run = run_suite(config, request, cwd, common.program_name(), directory)
    print_run(run, directory, as_json)
    return for_verdict(judge(run))

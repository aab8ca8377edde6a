import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jaxci.bench import request as requests
from jaxci.cli import common
from jaxci.cli.common import Parsed, all_of, for_each_side
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.github import actions
from jaxci.host.listener import notify
from jaxci.results.envelope import Result, Variant
from jaxci.results.exit_codes import for_verdict
from jaxci.suite.backend import parse_plugin, requested_backend

if TYPE_CHECKING:
    from jaxci.bench.comparison import Comparison

_FILE = click.Path(path_type=Path)
_PLUGIN = Parsed("NAME=LIB", parse_plugin)


_filter = click.option(
    "--filter",
    "name_filter",
    type=Parsed("REGEX", values.pattern),
    default="",
    help="Only the benchmarks whose names match.",
)
_markdown = click.option("--markdown", is_flag=True, help="Print Markdown for a pull request.")
_measuring = all_of(
    click.argument(
        "targets",
        nargs=-1,
        type=common.PATH_OR_LABEL,
        metavar="[TARGET_OR_FILE]... [-- BAZEL_FLAG...]",
    ),
    _filter,
    click.option(
        "--python",
        metavar="P",
        help="The interpreter for Python files and modules.  [default: JAXCI_PYTHON]",
    ),
    click.option("--plugin", type=_PLUGIN, help="A PJRT plugin to measure."),
    click.option(
        "--devices",
        type=Parsed("N|all", lambda text: str(values.count_or("all")(text) or "all")),
        help="How many devices to use.  [default: what the targets need, else 1]",
    ),
    click.option(
        "--timeout",
        type=Parsed("S", values.seconds),
        default=requests.TIMEOUT,
        help=f"Seconds to start, or to run one iteration.  [default: {requests.TIMEOUT}]",
    ),
    common.results_dir_option("test-artifacts/benchmarks"),
    common.json_option,
)
_two_sides = all_of(
    click.option(
        "--base",
        metavar="REV",
        help="The commit to compare with.  [default: the merge base with main]",
    ),
    click.option(
        "--head", metavar="REV", help="The commit to judge.  [default: the work tree, as it is]"
    ),
    common.side_variables_option,
    for_each_side("jax", "VERSION", "The {} side's jax release.", type=Parsed("", values.release)),
    for_each_side("xla", "COMMIT", "The {} side's XLA.", type=Parsed("", values.revision)),
    for_each_side("python", "P", "The {} side's interpreter."),
    for_each_side("plugin", "NAME=LIB", "The {} side's PJRT plugin.", type=_PLUGIN),
    click.option(
        "--budget",
        type=Parsed("SECONDS", values.seconds),
        default=requests.BUDGET,
        help=f"How long to measure, not counting the builds.  [default: {requests.BUDGET}]",
    ),
)


class _RunByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = bool(args) and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if named or ctx.resilient_parsing else ["run", *args])


@click.group(cls=_RunByDefault)
def command() -> None:
    """Run benchmarks, and compare them with a verdict that holds on a noisy machine.

    Example: jaxci bench ab --base main
    """


def _request_fields(config: Config, options: dict[str, Any]) -> dict[str, Any]:
    return {
        "targets": [
            target if requests.is_bazel_pattern(target, Path()) else _for_job(config, target)
            for target in options["targets"]
        ],
        "filter": options["name_filter"].pattern,
        "python": _python(config, options["python"]),
        "devices": options["devices"],
        "timeout": options["timeout"],
        "bazel_flags": options["passed"],
        "results_dir": options["results_dir"] and options["results_dir"].absolute(),
    }


def _for_job(config: Config, path: str) -> str:
    """With JAXCI_JAX_GIT_DIR, the job's directory may not be the one that the path was typed in."""
    return os.path.abspath(path) if config.elsewhere else path


def _python(config: Config, name: str | None) -> str | None:
    return _for_job(config, name) if name and "/" in name and name[0] != "~" else name


def _plugin_variables(config: Config, plugin: tuple[str, Path] | None) -> dict[str, str]:
    """Variables that make JAX use the plugin, and fail if it cannot."""
    return requested_backend(config, plugin, None, None).variables if plugin else {}


def _comparison_request(config: Config, options: dict[str, Any]) -> requests.ComparisonRequest:
    base, head = (
        Variant(
            commit=options[side],
            xla=options[f"{side}_xla"],
            jax=options[f"{side}_jax"],
            python=_python(config, options[f"{side}_python"]),
            environment=_plugin_variables(config, options[f"{side}_plugin"] or options["plugin"])
            | dict(options[f"{side}_env"]),
        )
        for side in ("base", "head")
    )
    fields = _request_fields(config, options)
    return requests.ComparisonRequest(base=base, head=head, budget=options["budget"], **fields)


def _print(result: Result["Comparison"], as_json: bool, markdown: bool) -> int:
    from jaxci.bench.report import comparison_markdown, comparison_text

    comparison = result.details
    as_text = comparison_markdown if markdown else comparison_text
    common.print_either(comparison, as_text(comparison).rstrip(), as_json)
    failing = [row for row in comparison.rows if row.verdict.fails]
    for row in failing[: actions.MAX_ANNOTATIONS]:
        ratio = f"head / base = {row.ratio:.3f}" if row.ratio else row.metric
        actions.annotate(f"{row.verdict}: {row.label}", row.message or ratio)
    actions.add_summary(comparison_markdown(comparison))
    actions.set_outputs({"verdict": comparison.verdict})
    return result.exit_code


@command.command(cls=common.WithPassedFlags)
@_measuring
@click.option(
    "--processes",
    type=Parsed("N", values.count),
    default=requests.PROCESSES,
    help=f"How many processes measure each program.  [default: {requests.PROCESSES}]",
)
def run(processes: int, as_json: bool, **options: Any) -> int:
    """Measure Bazel targets, binaries, Python files or .hlo and .mlir modules, under a lease.

    Example: jaxci bench run //bench/... --filter matmul
    """
    from jaxci.bench.job import run_benchmarks
    from jaxci.bench.report import samples_text

    config = common.current_config()
    request = requests.BenchmarkRequest(processes=processes, **_request_fields(config, options))
    if plugin := options["plugin"]:
        variables = _plugin_variables(config, plugin)
        config = config._replace(environment={**config.environment, **variables})
        request = request._replace(backend=plugin[0])
    result = run_benchmarks(config, request)
    common.print_either(result.details, samples_text(result.details), as_json)
    notify(f"results are in {options['results_dir'] or result.directory}")
    return result.exit_code


@command.command(cls=common.WithPassedFlags)
@_two_sides
@click.option("--aa", is_flag=True, help="Allow identical sides. The base defaults to the head.")
@_measuring
@_markdown
def ab(aa: bool, as_json: bool, markdown: bool, **options: Any) -> int:
    """Compare two commits, jax versions, XLAs or environments on the same device.

    Example: jaxci bench ab --base main --budget 60 bench/jax_benchmark.py
    """
    from jaxci.bench.job import compare_benchmarks

    config = common.current_config()
    request = _comparison_request(config, options)._replace(allow_identical=aa)
    result = compare_benchmarks(config, request)
    notify(f"results are in {options['results_dir'] or result.directory}")
    return _print(result, as_json, markdown)


@command.command(cls=common.WithPassedFlags)
@click.option(
    "--comparisons",
    type=Parsed("N", values.count),
    default=requests.COMPARISONS,
    help=f"How many comparisons to make.  [default: {requests.COMPARISONS}]",
)
@_two_sides
@_measuring
def calibrate(comparisons: int, as_json: bool, **options: Any) -> int:
    """Compare the code with itself many times, for this machine's false alarms and sensitivity.

    With sides that differ, it counts how often the difference is caught.

    Example: jaxci bench calibrate --comparisons 5 --budget 30
    """
    from jaxci.bench import job

    config = common.current_config()
    request = requests.CalibrationRequest(_comparison_request(config, options), comparisons)
    result = job.calibrate(config, request)
    if result.details:
        common.print_report(result.details, as_json)
    return result.exit_code


@command.command()
@click.argument("files", nargs=-1, type=_FILE, metavar="[BASE.json HEAD.json]")
@click.option(
    "--base", multiple=True, type=_FILE, help="A file of the base, or a directory of them."
)
@click.option("--head", multiple=True, type=_FILE, help="The same for the head. Both can repeat.")
@_filter
@click.option(
    "--margin",
    type=Parsed("FACTOR", values.factor),
    default=requests.MARGIN,
    help=f"The ratio that counts as a change without an interval.  [default: {requests.MARGIN}]",
)
@_markdown
@common.json_option
def compare(
    files: tuple[Path, ...],
    base: tuple[Path, ...],
    head: tuple[Path, ...],
    name_filter: re.Pattern[str],
    margin: float,
    markdown: bool,
    as_json: bool,
) -> int:
    """Compare stored results: jaxci's, or the JSON of Google Benchmark.

    Example: jaxci bench compare --base a1.json --base a2.json --head b1.json --head b2.json
    """
    from jaxci.bench.rows import Rules
    from jaxci.bench.stored import compare_files, comparison_result

    if len(files) == 2 and not (base or head):
        base, head = files[:1], files[1:]
    elif files or not (base and head):
        raise click.UsageError("Give two files or directories, or --base and --head for each file.")
    rules = Rules(common.current_config().project.bench, margin)
    return _print(
        comparison_result(compare_files(base, head, name_filter, rules)), as_json, markdown
    )


@command.command()
@click.option(
    "--dir", "directory", type=_FILE, help="Where the history is.  [default: JAXCI_BENCH_HISTORY]"
)
@click.option("--add", multiple=True, type=_FILE, help="Results of `bench run` to add first.")
@_filter
@common.json_option
def history(
    directory: Path | None, add: tuple[Path, ...], name_filter: re.Pattern[str], as_json: bool
) -> int:
    """List the lasting changes in past results, with the commits between which each came.

    Example: jaxci bench history --filter matmul
    """
    from jaxci.bench.history import update_history

    found = update_history(common.current_config(), directory, add, name_filter)
    common.print_report(found, as_json)
    return for_verdict(found.verdict())

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jaxci.cli import common
from jaxci.cli.common import Parsed
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.github import actions
from jaxci.host.listener import notify
from jaxci.results.exit_codes import Exit, for_verdict

if TYPE_CHECKING:
    from jaxci.bench.comparison import Comparison
    from jaxci.bench.session import BenchRequest
    from jaxci.bench.sides import Sides

_FILE = click.Path(path_type=Path)


def _all(*decorators: common.Decorator) -> common.Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _for_each_side(name: str, metavar: str, help: str, **more: Any) -> common.Decorator:
    flags = [(f"--{side}-{name}", help.format(side)) for side in ("base", "head")]
    return _all(*(click.option(flag, metavar=metavar, help=text, **more) for flag, text in flags))


_filter = click.option(
    "--filter", "wanted", type=Parsed("REGEX", values.pattern), default="", help="Select by name."
)
_markdown = click.option("--markdown", is_flag=True, help="Print Markdown for a pull request.")
_measuring = _all(
    click.argument(
        "targets",
        nargs=-1,
        type=common.PATH_OR_LABEL,
        metavar="[TARGET_OR_FILE]... [-- BAZEL_FLAG...]",
    ),
    _filter,
    click.option(
        "--python", metavar="P", help="The interpreter of files.  [default: JAXCI_PYTHON]"
    ),
    click.option(
        "--devices",
        type=Parsed("N|all", lambda text: str(values.count_or("all")(text) or "all")),
        help="How many to lease.  [default: what the targets need, else 1]",
    ),
    click.option(
        "--timeout",
        type=Parsed("S", values.seconds),
        default="600",
        help="Seconds for a start or one iteration.  [default: 600]",
    ),
    common.results_dir_option("test-artifacts/benchmarks"),
    common.json_option,
)
_two_sides = _all(
    click.option("--base", metavar="REV", help="[default: the merge base with main]"),
    click.option("--head", metavar="REV", help="[default: the work tree, as it is]"),
    _for_each_side(
        "env",
        "NAME=VALUE",
        "A variable of the {} side.",
        multiple=True,
        type=Parsed("", values.assignment),
    ),
    _for_each_side("jax", "VERSION", "The {} side's jax release.", type=Parsed("", values.release)),
    _for_each_side("xla", "COMMIT", "The {} side's XLA.", type=Parsed("", values.revision)),
    _for_each_side("python", "P", "The {} side's interpreter."),
    click.option(
        "--budget",
        type=Parsed("SECONDS", values.seconds),
        default="120",
        help="For measuring, after the builds.  [default: 120]",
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


def _start(options: dict[str, Any]) -> tuple[Config, "BenchRequest", Path]:
    from jaxci.bench.session import BenchRequest

    config = common.current_config()
    request = BenchRequest(
        **{name: options[name] for name in BenchRequest._fields[:-1]}, flags=options["passed"]
    )
    return config, request, options["results_dir"] or config.root / common.RESULTS / "benchmarks"


def _sides(config: Config, options: dict[str, Any], directory: Path, same_code: bool) -> "Sides":
    from jaxci.bench.sides import NAMES, Asked, Sides

    base, head = (
        Asked(
            options[s], dict(options[f"{s}_env"]), *(options[f"{s}_{k}"] for k in Asked._fields[2:])
        )
        for s in NAMES
    )
    return Sides(config, base, head, directory, same_code)


def _print(comparison: "Comparison", as_json: bool, markdown: bool) -> Exit:
    from jaxci.bench.report import comparison_markdown, comparison_text

    as_text = comparison_markdown if markdown else comparison_text
    common.print_either(comparison, as_text(comparison).rstrip(), as_json)
    failing = [row for row in comparison.rows if row.verdict in ("slower", "errors on head")]
    for row in failing[: actions.MAX_ANNOTATIONS]:
        actions.annotate(
            f"{row.verdict}: {row.name}", row.message or f"head / base = {row.ratio:.3f}"
        )
    actions.add_summary(comparison_markdown(comparison))
    actions.set_outputs({"verdict": comparison.verdict})
    return for_verdict(comparison.verdict)


@command.command(cls=common.WithPassedFlags)
@_measuring
@click.option(
    "--processes",
    type=Parsed("N", values.count),
    default="3",
    help="For each program.  [default: 3]",
)
def run(processes: int, as_json: bool, **options: Any) -> Exit:
    """Measure Bazel targets, Google Benchmark binaries or Python files, under an exclusive lease.

    Example: jaxci bench run //bench/... --filter matmul
    """
    from jaxci.bench.report import samples_text
    from jaxci.bench.single import run_benchmarks

    config, request, directory = _start(options)
    samples = run_benchmarks(config, request, processes, directory)
    common.print_either(samples, samples_text(samples), as_json)
    notify(f"results are in {directory}")
    return for_verdict(samples.verdict())


@command.command(cls=common.WithPassedFlags)
@_two_sides
@click.option("--aa", is_flag=True, help="Allow identical sides. The base defaults to the head.")
@_measuring
@_markdown
def ab(budget: float, aa: bool, as_json: bool, markdown: bool, **options: Any) -> Exit:
    """Compare two commits, jax versions, XLAs or environments on the same device.

    Example: jaxci bench ab --base main --budget 60 bench/jax_benchmark.py
    """
    from jaxci.bench.job import compare_sides

    config, request, directory = _start(options)
    sides = _sides(config, options, directory, same_code=aa)
    comparison = compare_sides(config, request, sides, budget, aa, directory)
    notify(f"results are in {directory}")
    return _print(comparison, as_json, markdown)


@command.command(cls=common.WithPassedFlags)
@click.option(
    "--comparisons", type=Parsed("N", values.count), default="20", help="How many.  [default: 20]"
)
@_two_sides
@_measuring
def calibrate(comparisons: int, budget: float, as_json: bool, **options: Any) -> Exit:
    """Compare the code with itself many times, for this machine's false alarms and sensitivity.

    With sides that differ, it counts how often the difference is caught.

    Example: jaxci bench calibrate --comparisons 5 --budget 30
    """
    from jaxci.bench.job import calibrate_machine

    config, request, directory = _start(options)
    sides = _sides(config, options, directory, same_code=True)
    if not (found := calibrate_machine(config, request, sides, budget, comparisons, directory)):
        return Exit.NOTHING_RAN
    common.print_report(found, as_json)
    return Exit.SUCCESS if found.trustworthy else Exit.TESTS_FAILED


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
    default="2",
    help="What counts as a change where there is no interval.  [default: 2]",
)
@_markdown
@common.json_option
def compare(
    files: tuple[Path, ...],
    base: tuple[Path, ...],
    head: tuple[Path, ...],
    wanted: re.Pattern[str],
    margin: float,
    markdown: bool,
    as_json: bool,
) -> Exit:
    """Compare stored results: jaxci's, or the JSON of Google Benchmark.

    Example: jaxci bench compare --base a1.json --base a2.json --head b1.json --head b2.json
    """
    from jaxci.bench.comparison import Rules
    from jaxci.bench.stored import compare_files

    if len(files) == 2 and not (base or head):
        base, head = files[:1], files[1:]
    elif files or not (base and head):
        raise click.UsageError("Give two files or directories, or --base and --head for each file.")
    rules = Rules(common.current_config().project.bench, margin)
    return _print(compare_files(base, head, wanted, rules), as_json, markdown)


@command.command()
@click.option("--dir", "directory", type=_FILE, help="[default: JAXCI_BENCH_HISTORY]")
@click.option("--add", multiple=True, type=_FILE, help="Results of `bench run` to add first.")
@_filter
@common.json_option
def history(
    directory: Path | None, add: tuple[Path, ...], wanted: re.Pattern[str], as_json: bool
) -> Exit:
    """Find the lasting steps in past results, and the commits between which each came.

    Example: jaxci bench history --filter matmul
    """
    from jaxci.bench import history as store
    from jaxci.bench.comparison import Rules
    from jaxci.bench.samples import SAMPLES, read_samples

    config = common.current_config()
    directory = directory or store.history_directory(config)
    for samples in [read_samples(path / SAMPLES if path.is_dir() else path) for path in add]:
        store.add(directory, samples)
    found = store.read_history(directory, wanted, Rules(config.project.bench))
    common.print_report(found, as_json)
    return Exit.SUCCESS if found.series else Exit.NOTHING_RAN

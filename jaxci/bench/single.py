"""`jaxci bench run`: the benchmarks of the work tree, in several processes."""

from pathlib import Path

from jaxci.bench import history
from jaxci.bench.comparison import Rules
from jaxci.bench.imports import with_python_path
from jaxci.bench.page import samples_page
from jaxci.bench.programs import BuiltPrograms, build_programs, file_program, split_arguments
from jaxci.bench.sampler import SampledSide
from jaxci.bench.samples import SAMPLES, Samples
from jaxci.bench.session import Bench, BenchRequest, title_of
from jaxci.config.load import Config
from jaxci.host import git
from jaxci.host.cache import Cache
from jaxci.host.listener import notify
from jaxci.host.worktree import Repository
from jaxci.report.html.file import add_page
from jaxci.results.directory import fresh_results
from jaxci.toolchain.interpreter import choose_python


def run_benchmarks(
    config: Config, request: BenchRequest, processes: int, directory: Path
) -> Samples:
    with fresh_results(directory) as results, Cache(config.settings.cache_dir).scratch() as scratch:
        bench = Bench(config, request, results, scratch)
        built, samples = _programs(bench), bench.blank_samples()
        samples.software = dict(built.software)
        samples.commit, samples.dirty = git.describe(config.root, config.environment)
        if samples.commit:
            samples.committed = Repository(config.root, config.environment).age(samples.commit)
        with bench.leased(built.needs, sides=1) as site:
            sampler = bench.sampler([SampledSide("run", built.programs, samples)], site)
            cases = sampler.discover(request.wanted)
            for number in range(1, processes + 1) if cases else ():
                notify(f"process {number} of {processes}")
                sampler.sample([case for case in cases if case.works()])
        results.write(SAMPLES, samples.encode())
        kept = history.history_directory(config)
        if samples.commit and not samples.dirty and samples.verdict() != "nothing_ran":
            history.add(kept, samples)
        past = history.read_history(kept, request.wanted, Rules(config.project.bench))
        add_page(results, samples_page(samples, past))
    return samples


def _programs(bench: Bench) -> BuiltPrograms:
    config, request = bench.config, bench.request
    patterns, files = split_arguments(config, request.targets)
    built = BuiltPrograms({}, [], {})
    if patterns:
        log = bench.log_of("bazel")
        built = build_programs(config, patterns, request.flags, bench.inventory, log, bench.scratch)
    for path in files:
        is_python = path.suffix == ".py"
        python = (
            choose_python(config, request.python, bench.inventory.accelerator) if is_python else ""
        )
        program = file_program(path, title_of(path, config.root), python, config)
        built.programs[program.title] = with_python_path(program, config)
    return built

import shutil
from pathlib import Path

import click
import pytest

from jaxci.cli.main import _jaxci
from jaxci.cli.suite import command
from jaxci.config.settings import shown_values
from jaxci.errors import MachineError, UsageError
from jaxci.results.events import read_run
from jaxci.suite.request import SuiteRequest
from jaxci.workflows.slurm.commands import sbatch_options
from jaxci.workflows.slurm.following import EventFollower
from jaxci.workflows.slurm.job import SlurmRequest, run_on_slurm
from jaxci.workflows.slurm.plan import read_plan
from jaxci.workflows.slurm.script import shard_options
from jaxci.workflows.slurm.starts import StartRecord, begin_start, last_start
from support import FIXTURES

FORMAT_1 = FIXTURES / "formats/slurm-1"
EVENTS = FIXTURES / "formats/results-1-suite/events.jsonl"


def test_the_released_format_loads():
    start = last_start(FORMAT_1 / read_plan(FORMAT_1).name / "1")
    assert (start.number, start.record.node, start.record.is_finished) == (1, "n2", True)


def test_every_option_of_a_request_reaches_the_shards():
    samples = {"plugin": ("ext", Path("/a b.so")), "python": "-p", "platform": "ext", "jobs": 3}
    for name, default in SuiteRequest._field_defaults.items():
        if name not in samples:
            samples[name] = Path(f"it's {name}") if default is None else default
            samples[name] = default + 1 if type(default) in (int, float) else samples[name]
            samples[name] = True if default is False else samples[name]
    request = SuiteRequest(**samples)._replace(paths=("-a", "b::c"), arguments=("-k", "--"))
    root = click.Context(_jaxci, **_jaxci.context_settings)
    parsed = command.make_context("suite", shard_options(request), root).params
    assert (parsed["only"], parsed["passed"]) == (request.paths, request.arguments)
    differing = {name for name, value in samples.items() if parsed.get(name, value) != value}
    assert differing == {"resume", "results_dir", "passing", "failing"}


@pytest.mark.parametrize(
    "words",
    ["--array=1-9", "-a3", "-p gpu --export NONE", "-o log", "--wait", "-M other", "job.sh",
     "--time=5 job.sh", "-p gpu job.sh", "--comment='open"],
)  # fmt: skip
def test_options_with_which_jaxci_would_lose_its_jobs_are_refused(configure, words):
    with pytest.raises(UsageError, match="JAXCI_SLURM_ARGS"):
        sbatch_options(configure(JAXCI_SLURM_ARGS=words))


@pytest.mark.parametrize("exclude", ["-x n[1-3]", "-xn[1-3]", "--exclude=n[1-3]"])
def test_the_users_excluded_nodes_are_kept_apart(configure, exclude):
    words = f"-p gpu --exclusive {exclude} --comment 'a b' --wait-all-nodes=1"
    rest = ["-p", "gpu", "--exclusive", "--comment", "a b", "--wait-all-nodes=1"]
    assert sbatch_options(configure(JAXCI_SLURM_ARGS=words)) == (rest, ["n[1-3]"])


def test_a_credential_among_the_options_is_not_recorded(configure):
    config = configure(JAXCI_SLURM_ARGS="--container-image=docker://me:hunter2@registry/jax -p a")
    shown = shown_values(config.settings)["JAXCI_SLURM_ARGS"]
    assert shown == "--container-image=docker://REDACTED@registry/jax -p a"


def test_what_cannot_work_is_refused_before_anything_is_written(configure, tmp_path):
    with pytest.raises(UsageError, match="Leave out --shard"):
        run_on_slurm(configure(), SlurmRequest(SuiteRequest(shard=(1, 2)), 2))
    with pytest.raises(MachineError, match="sbatch, which is not on PATH"):
        run_on_slurm(configure(), SlurmRequest(SuiteRequest(), 2))
    assert not (tmp_path / "test-artifacts").exists()


def test_a_start_takes_over_a_log_that_a_power_cut_left(tmp_path):
    first = begin_start(tmp_path, StartRecord("1_1", "n1"), None)
    (first.directory / EVENTS.name).write_bytes(EVENTS.read_bytes() + b'{"ty\0\0\0\0"}\n')
    second = begin_start(tmp_path, StartRecord("1_1", "n2"), first)
    assert last_start(tmp_path) == second
    assert read_run(second.directory / EVENTS.name).counts() == read_run(EVENTS).counts()


def test_a_log_that_arrives_in_pieces_is_counted_as_a_whole_one(tmp_path):
    whole, growing, data = EventFollower(), EventFollower(), EVENTS.read_bytes()
    whole.follow(Path(shutil.copy(EVENTS, tmp_path / "whole")))
    for size in range(0, len(data) + 97, 97):
        (tmp_path / "growing").write_bytes(data[:size])
        growing.follow(tmp_path / "growing")
    assert growing.counts == whole.counts
    assert whole.counts.total == len(read_run(EVENTS).results()) > 0

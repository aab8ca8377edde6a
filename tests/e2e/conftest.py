import shutil
import sys
import uuid

import pytest

from jaxci.config.load import load_config
from jaxci.host.cache import Cache
from jaxci.toolchain.uv import run_uv
from support import FIXTURES, ROOT
from support.benchmarks import BenchmarkRepository
from support.processes import Jaxci, clean_environment
from support.projects import Project
from support.slurm import slurm_cluster
from support.slurm_suite import SlurmSuite
from support.workspaces import Results, copy_fixture_workspace, copy_repository, git


class Workspace:
    """The fixture workspace. Its tests note what they do in `state`."""

    def __init__(self, directory):
        self.root = copy_fixture_workspace(directory / "workspace")
        self.state = directory / "state"
        self.results = self.root / "test-artifacts"
        self.jaxci = Jaxci(
            self.root,
            JAXCI_ACCELERATOR="simulated",
            JAXCI_LOCK_DIR=directory / "locks",
            JAXCI_BAZEL_OUTPUT_BASE=directory / "output",
        )
        with (self.root / ".bazelrc").open("a") as file:
            file.write(f"test --test_env=STATE={self.state} --sandbox_writable_path={self.state}\n")
            file.write(f"test --sandbox_add_mount_pair={self.state}\n")

    def reset(self):
        """Forgets what ran. A script and a log that no cache has seen make Bazel forget too.

        The disk cache outlives a run, and the action that makes test.xml reads only the log.
        """
        shutil.rmtree(self.state, ignore_errors=True)
        self.state.mkdir()
        shebang, rest = (FIXTURES / "workspace/act.sh").read_text().split("\n", 1)
        (self.root / "act.sh").write_text(f"{shebang}\necho {uuid.uuid4()}\n{rest}")

    def test(self, *arguments, **options):
        return Results(self.results, self.jaxci("test", *arguments, **options))

    def ran(self):
        """The name, devices and x64 setting of each test process since the last call."""
        record = self.state / "ran"
        lines = record.read_text().splitlines() if record.exists() else []
        record.unlink(missing_ok=True)
        return [tuple(line.split()) for line in lines]


@pytest.fixture(scope="session")
def shared_workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("bazel"))
    yield workspace
    workspace.jaxci("bazel", "clean", "--expunge")


@pytest.fixture
def workspace(shared_workspace):
    """One Bazel server serves every test, since starting one takes longer than most of them."""
    shared_workspace.reset()
    yield shared_workspace
    shared_workspace.jaxci.stop_all()


@pytest.fixture(scope="session")
def shared_slurm():
    with slurm_cluster(gpus=2) as cluster:
        yield cluster


@pytest.fixture
def slurm(shared_slurm, jaxci):
    """An idle cluster, whose commands `jaxci` finds. Each of its nodes has one CPU and two GPUs."""
    jaxci.environment["PATH"] = shared_slurm.path(jaxci.environment["PATH"])
    yield shared_slurm
    jaxci.stop_all()
    shared_slurm.reset()


@pytest.fixture
def slurm_suite(jaxci, slurm):
    return SlurmSuite(jaxci, slurm)


@pytest.fixture
def project(jaxci, tmp_path):
    return Project(jaxci, tmp_path)


@pytest.fixture
def in_job(jaxci, slurm):
    """jaxci in a job that has both nodes."""
    salloc = (slurm.bin / "salloc", "--quiet", "--nodes=2", "--ntasks-per-node=1", "--gres=gpu:2")
    runner = Jaxci(jaxci.cwd, (*salloc, *jaxci.program), **jaxci.environment)
    yield runner
    runner.stop_all()


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clone")
    run = Jaxci(
        copy_repository(directory / "repository"),
        program=(),
        JAXCI_LOCK_DIR=directory / "locks",
        JAXCI_BAZEL_OUTPUT_BASE=directory / "output",
    )
    yield run
    run("tools/bazel", "clean", "--expunge")


@pytest.fixture
def run(clone):
    """Runs commands in a copy of this repository."""
    yield clone
    git(clone.cwd, "checkout", "--", ".")


@pytest.fixture(scope="session")
def plugin():
    config, lock = load_config(clean_environment(), ROOT), FIXTURES / "plugin.lock"

    def install(directory):
        options = ["--no-deps", "--require-hashes", "--python", sys.executable]
        run_uv(config, ["pip", "install", *options, "--target", directory, "-r", lock], "install")

    entry = Cache(config.settings.cache_dir).entry("test-plugin", lock.read_text(), install)
    return next(entry.rglob("*.so"))


@pytest.fixture
def benchmarks(jaxci, tmp_path, hermetic_python):
    jaxci.environment |= {"JAXCI_PYTHON": hermetic_python, "PYTHONDONTWRITEBYTECODE": "1"}
    jaxci.environment["JAXCI_CACHE_DIR"] = str(tmp_path / "cache")
    return BenchmarkRepository(jaxci, tmp_path / "a project")

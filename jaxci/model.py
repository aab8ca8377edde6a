"""Devices, needs and results: the values that every layer shares. Memory is in MiB."""

import re
from collections import Counter
from enum import StrEnum
from functools import cache

from msgspec import Struct

from jaxci.figures import Figures

SINGLE, MULTI = "single", "multi"  # The phases of a run.


class Accelerator(StrEnum):
    """The built-in vendors, in the order of detection. Each has a file in devices/vendors.

    Any other name is a value too, for a vendor that some jaxci.toml declares. A stored result
    therefore opens without that file.
    """

    CUDA = "cuda"
    ROCM = "rocm"
    TPU = "tpu"
    SIMULATED = "simulated"

    @classmethod
    @cache  # So that `is` compares these as it does members.
    def _missing_(cls, value: object) -> "Accelerator | None":
        if not isinstance(value, str) or not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", value):
            return None
        declared = str.__new__(cls, value)
        declared._name_, declared._value_ = value.upper(), value
        return declared


class Device(Struct, frozen=True, omit_defaults=True):
    id: str  # The same for every user of the host, whatever they can see.
    selector: str  # What the vendor's visibility variable calls it.
    model: str
    memory: int | None = None
    used_by_others: int = 0
    architecture: str = ""
    shareable: bool = True  # False if it takes one process at a time.
    groupable: bool = True  # False if no process can use it together with another device.


class Inventory(Struct, frozen=True, omit_defaults=True):
    accelerator: Accelerator
    devices: tuple[Device, ...]
    driver: str = ""
    notices: tuple[str, ...] = ()
    executor: str = ""  # If the devices are those of remote workers.
    platform: str = ""  # A declared vendor's backend in JAX.
    lost: tuple[str, ...] = ()  # What is wrong with each visible device that does not work.

    def counts(self, backend: str) -> bool:
        """Whether work on a backend counts as on these devices. Any plugin may drive a GPU."""
        return backend == self.platform if self.platform else backend != "cpu"

    def warnings(self) -> list[str]:
        return [*self.notices, *(f"{text}; it is not used" for text in self.lost)]

    def describe(self) -> str:
        is_simulated = self.accelerator is Accelerator.SIMULATED
        if self.executor:
            note = " (XLA on the CPU)" if is_simulated else ""
            return f"{self.accelerator} devices{note} of the workers of {self.executor}"
        if is_simulated:
            return f"{len(self.devices)} x simulated device (XLA on the CPU, no real accelerator)"
        models = sorted(Counter(device.model for device in self.devices).items())
        cards = " + ".join(f"{count} x {model}" for model, count in models)
        driver = f", driver {self.driver}" if self.driver else ""
        backend = (
            f", backend {self.platform}" if self.platform not in ("", self.accelerator) else ""
        )
        return f"{cards} ({self.accelerator}{driver}{backend})"


class Need(Struct, frozen=True):
    devices: int | None = 1  # None is all of them. With 0, a Bazel test takes no lease.
    memory: int | None = None  # On each. None is JAXCI_GPU_MEMORY_PER_TEST.
    exclusive: bool = False
    # Ranks that each get the above. 0 is one plain process, and None as many as there is room for.
    processes: int | None = 0

    @property
    def has_ranks(self) -> bool:
        return self.processes != 0

    @property
    def is_single(self) -> bool:
        """Whether it belongs in the single phase."""
        return self.devices in (0, 1) and self.processes in (0, 1)

    def __str__(self) -> str:
        memory = "default" if self.memory is None else format_size(self.memory)
        each = f"{self.devices or 'all'}x{'exclusive' if self.exclusive else memory}"
        return f"{self.processes or 'all'} processes of {each}" if self.has_ranks else each


def phase_of(need: Need) -> str:
    """The name of the part of a suite that runs under leases of this size."""
    name = SINGLE if need.is_single else MULTI
    return name if need in (Need(), Need(devices=None)) else f"{name} {need}"


def format_size(mib: int) -> str:
    return f"{mib}MiB" if mib % 1024 else f"{mib // 1024}GiB"


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERRORED = "errored"
    SKIPPED = "skipped"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    BUILD_FAILED = "build_failed"
    NOT_RUN = "not_run"

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.FAILED, Outcome.ERRORED, Outcome.CRASHED, Outcome.TIMED_OUT)

    @property
    def is_fatal(self) -> bool:
        """Whether the test's process died or was killed."""
        return self in (Outcome.CRASHED, Outcome.TIMED_OUT)

    @property
    def words(self) -> str:
        return self.replace("_", " ")


class Interference(StrEnum):
    """Why a failed attempt says nothing about the test."""

    WAITED = "waited"
    MEMORY = "memory"
    DEVICE = "device"
    PROCESS = "process"  # What earlier tests, or the compilation cache, left in its process.
    KILLED = "killed"  # A signal from outside ended its process.
    PAUSED = "paused"  # It timed out while it, or the whole machine, was stopped.
    BACKEND = "backend"  # The backend did not start, or failed its smoke test afterwards.


class Waiver(StrEnum):
    """A check that JAXCI_ALLOW turns off. docs/evidence.md says what each one lets pass."""

    HIDDEN_TESTS = "hidden-tests"
    VARYING_PARAMETERS = "varying-parameters"
    CPU_ONLY = "cpu-only"
    SESSION_FAILURE = "session-failure"
    BAD_XML = "bad-xml"
    EARLY_EXIT = "early-exit"
    NEEDS_GPU = "needs-gpu"


class Attempt(Struct, frozen=True, omit_defaults=True, gc=False):
    outcome: Outcome
    seconds: float = 0.0  # Never includes `waited`.
    started: float = 0.0
    message: str = ""
    detail: str = ""
    log: str = ""  # Relative to the results directory.
    cached: bool = False
    remote: bool = False  # It ran on a remote worker, in this run.
    shard: int | None = None
    shard_seconds: float = 0.0  # Of the whole process, if this is one case of a Bazel test.
    devices: tuple[str, ...] = ()
    without_device: bool = False  # It asked for none, and took no lease.
    waited: float = 0.0
    interference: Interference | None = None
    alone: bool = False  # In a fresh process that ran no other test.
    used_cache: bool = False  # It failed, and the compilation cache could be why.
    confirming: bool = False  # It ran again without that cache, beside other tests that had failed.
    overrules_cache: bool = False  # It passed without that cache, and fails whenever it has it.
    shared_teardown: bool = False  # What failed may be a fixture that only other tests use.
    hlo: str = ""  # The file with the StableHLO that it last compiled.
    backends: tuple[str, ...] | None = None  # Where it computed. None if that was not observed.
    # It would have passed, but not on the backend or the devices under test, so it is a skip.
    off_device: bool = False
    counted_devices: bool = False  # It skipped after asking JAX which devices there are.
    devices_seen: int = 0  # How many the backend then had. A file may ask for more than its lease.
    properties: tuple[tuple[str, str], ...] = ()  # From pytest's record_property, or its XML.
    node: str = ""  # The Slurm node that it ran on.


class Context(Struct, frozen=True):
    """The command, commit, devices, software and settings of a run."""

    command: str
    jaxci: str
    started: float
    inventory: Inventory
    commit: str | None = None
    dirty: bool = False
    software: dict[str, str] = {}
    settings: dict[str, str] = {}
    plugin: str = ""  # The backend, if it is a plugin other than the devices' own.


class Cause(StrEnum):
    """What is to blame for a problem that belongs to no single test."""

    BUILD = "build"
    USAGE = "usage"
    TESTS = "tests"
    REMOTE = "remote"
    MACHINE = "machine"


class RunStarted(Struct, frozen=True, tag="run_started"):
    format: int
    context: Context


class TestPlanned(Struct, frozen=True, tag="test_planned", omit_defaults=True):
    """A test, or a Bazel target or a file that its cases will replace."""

    test: str
    phase: str = ""
    rerun: str = ""
    # Known cases. They replace any that were planned for this phase before.
    cases: list[str] | None = None
    # A case's rerun command is these, with its `::` part added to the middle one.
    rerun_parts: tuple[str, str, str] | None = None
    collected: str = ""  # A digest of the ids and parameters of the tests of every shard.
    deselected: int = 0  # Tests that pytest's configuration or a hook left out.
    in_other_shards: int = 0
    listed_in_other_shards: int = 0  # Those of them that must pass.
    parameters: dict[str, str] = {}  # Of those cases whose ids have only a number for them.


class Expectation(StrEnum):
    """What a suite's golden, flaky and skip lists say about a test."""

    PASS = "pass"
    PASS_ANYWHERE = "pass_anywhere"  # Listed, but not known to have computed on this backend.
    FLAKY = "flaky"
    SKIP = "skip"


class Expected(Struct, frozen=True, tag="expected"):
    planned_as: str
    expectation: Expectation
    tests: list[str]


class ListFollowed(Struct, frozen=True, tag="list_followed", omit_defaults=True):
    """Tests of the golden list, by identity, that are no longer what their lines say."""

    ids: dict[str, str] = {}  # Those that were renumbered, moved or edited, with their new ids.
    removed: list[str] = []  # Those that the new release of JAX's tests lacks.


class JaxUpgraded(Struct, frozen=True, tag="jax_upgraded"):
    """The tests are JAX's own, and the golden list was made with another release."""

    listed_jax: str
    new_tests: list[str] | None = None  # None if that release's unlisted tests are not known.


class SuiteFound(Struct, frozen=True, tag="suite_found"):
    root: str  # What the paths in test ids are relative to.
    fingerprint: str  # Of all that must be the same for the run to be resumed.
    golden: str | None  # The golden list's path. With one, only regressions fail the run.
    known_causes: list[str] | None  # Of the failures before this run, if there was an earlier one.
    shard: tuple[int, int] | None = None
    selection: dict[str, str] = {}  # Digests of what must be the same for shards to be merged.


class RunResumed(Struct, frozen=True, tag="run_resumed"):
    started: float


class AttemptFinished(Struct, frozen=True, tag="attempt_finished", omit_defaults=True):
    test: str
    planned_as: str
    attempt: Attempt


class ConfirmedWithoutCache(Struct, frozen=True, tag="confirmed_without_cache"):
    """A test's failure stands: the compilation cache is not why."""

    test: str


class SoftwareFound(Struct, frozen=True, tag="software_found"):
    """Adds to the context what is known only once the run is under way."""

    software: dict[str, str]


class FilesLoaded(Struct, frozen=True, tag="files_loaded"):
    """Native libraries and project modules that the tests loaded: a digest for each path."""

    digests: dict[str, str]


class ActionsCounted(Struct, frozen=True, tag="actions_counted"):
    """Where the actions of one Bazel command ran. Those already up to date are not counted."""

    local: int
    remote: int
    cached: int


class CoverageMeasured(Struct, frozen=True, tag="coverage_measured"):
    report: str  # The LCOV file in the results directory.
    files: dict[str, tuple[int, int]]  # The lines that ran, and all lines of code.

    @property
    def run(self) -> int:
        return sum(run for run, _ in self.files.values())

    @property
    def total(self) -> int:
        return sum(total for _, total in self.files.values())

    def percentage(self) -> str:
        """Rounded down, so that it never seems to reach a floor that it misses."""
        return f"{self.run * 1000 // self.total / 10:.1f}%"


class CompilingFor(Struct, frozen=True, tag="compiling_for"):
    """Makes the run one of `jaxci compile`, whose tests are programs and whose phases are GPUs."""

    gpus: dict[str, str]  # Such as "8 x H100" for "h100:8".
    base: str = ""  # What the programs are compared with, in words.


class ProgramCompiled(Struct, frozen=True, tag="program_compiled"):
    test: str
    figures: Figures
    base: Figures | None = None
    changes: list[str] = []


class Notice(Struct, frozen=True, tag="notice"):
    text: str


class Problem(Struct, frozen=True, tag="problem"):
    cause: Cause
    text: str


class RunFinished(Struct, frozen=True, tag="run_finished"):
    ended: float
    interrupted: bool


Event = (
    RunStarted
    | RunResumed
    | SuiteFound
    | SoftwareFound
    | FilesLoaded
    | TestPlanned
    | Expected
    | ListFollowed
    | JaxUpgraded
    | AttemptFinished
    | ConfirmedWithoutCache
    | ActionsCounted
    | CoverageMeasured
    | CompilingFor
    | ProgramCompiled
    | Notice
    | Problem
    | RunFinished
)

"""The messages between the harness and a worker, which are sent as JSON lines.

The worker sends `Started` once it has its lease, reads a `Setup`, and then answers one task at a
time. Just before a test's teardown it asks for the `Next` task, and gets one or null.
"""

from enum import StrEnum

from msgspec import DecodeError, Struct, json

from jaxci.model import Outcome


class Role(StrEnum):
    """What a worker is started for."""

    TESTS = "tests"
    SMOKE_TEST = "smoke_test"
    CONTROL = "control"  # To collect a file without the pytest options that the user typed.
    COVERAGE = "coverage"  # To combine and judge the other workers' coverage data.
    PROGRAMS = "programs"  # To answer the requests of programs/messages.py.


class File(Struct, frozen=True):
    id: str  # Relative to pytest's root directory.
    path: str
    selectors: tuple[str, ...] = ()  # What follows `::` in the node ids that named it.
    undiscovered: bool = False  # It is on the golden list, and pytest ignores it or it is gone.


class Setup(Struct, frozen=True):
    arguments: list[str]
    marker: str
    memory: int  # MiB. A worker that has grown past this exits.
    variables: dict[str, str]  # These overrule the lease's.
    typed: list[str] = []  # The arguments that stood on jaxci's command line.
    role: Role = Role.TESTS
    backend: str = ""
    cache: str = ""  # The directory of the compilation cache.
    cache_is_asked_for: bool = False  # If so, it replaces one that the suite names itself.
    hlo: str = ""
    coverage: str = ""  # The directory for pytest-cov's data.
    source_tree: str = ""  # Of a project that is to be tested as installed.
    operations: str = ""  # The directory for a log of the operations that each test uses.
    capture: str = ""  # The directory for the programs that may be why a test fails.
    jax_test_helpers: str = ""  # The directory with those modules of `jax` that its wheel lacks.
    outcomes: dict[str, Outcome] = {}  # Of tests that ran elsewhere, for the session's hooks.


class Discover(Struct, frozen=True, tag="discover"):
    """Asks for `Discovered`, or by the worker's role for `Backend` or `Coverage`."""


class Collect(Struct, frozen=True, tag="collect"):
    file: File
    listed: list[str] = []  # Tests that ought to be there.


class RunTest(Struct, frozen=True, tag="run"):
    test: str
    until_computation: bool = False  # Only to see whether it skips.
    with_cache: bool = False


class AttemptReport(Struct, frozen=True):
    outcome: Outcome
    message: str = ""
    detail: str = ""
    output: str = ""
    hlo: str = ""
    seconds: float = 0.0
    shared_teardown: bool = False
    backends: tuple[str, ...] | None = None
    counted_devices: bool = False
    properties: tuple[tuple[str, str], ...] = ()


class Started(Struct, frozen=True, tag="started"):
    pid: int
    devices: tuple[str, ...]


class Backend(Struct, frozen=True, tag="backend"):
    python: str
    missing: list[str]
    error: str = ""
    plugin_errors: list[str] = []
    name: str = ""
    platform_version: str = ""
    device_kind: str = ""
    jax: str = ""
    jaxlib: str = ""
    x64: bool = False
    libraries: list[str] = []  # The PJRT plugins.
    loaded: list[str] = []  # jaxlib's libraries, and all that starting the backend loaded.
    is_watched: bool = False  # Whether jaxci can see where this JAX computes.
    packages: list[str] = []
    cacheable: bool = False


class Discovered(Struct, frozen=True, tag="discovered"):
    root: str
    files: list[File]
    typed_paths: list[str]  # The files and directories on the command line.
    has_other_options: bool  # Whether that has options besides pytest's own selectors.
    maxfail: int
    measures_coverage: bool
    has_coverage_gate: bool


class Coverage(Struct, frozen=True, tag="coverage"):
    percent: float | None
    required: float | None
    is_enough: bool
    report: str


class JaxImported(Struct, frozen=True, tag="jax_imported"):
    jax: str
    jaxlib: str


class BackendStart(Struct, frozen=True, tag="backend_start"):
    """Sent before and after JAX starts its backends. The last says what went wrong, if anything."""

    error: str


class CacheUsed(Struct, frozen=True, tag="cache_used"):
    """The running test has looked a program up in the compilation cache."""


class NeedsFreshProcess(Struct, frozen=True, tag="needs_fresh_process"):
    """A forked worker exits, since the jax that it has is not what importing it would now give."""

    reason: str


class Loaded(Struct, frozen=True, tag="loaded"):
    paths: list[str]


class Collected(Struct, frozen=True, tag="collected"):
    tests: list[str] = []
    signatures: list[int] = []  # Of each test's parameters, less the elements of arrays.
    samples: list[int] = []  # The same with them. Empty if no test has an array.
    parameters: dict[str, str] = {}  # In words, of the numbered tests, also deselected ones.
    multi: list[str] = []
    # What the marker jaxci_processes asks for: processes, and the devices of each. None is all.
    processes: dict[str, tuple[int | None, int | None]] = {}
    # Of the tests that the command line selects: those that something else deselected, those of
    # them that it names by node id, and the listed ones that do not exist.
    hidden: list[str] = []
    named: list[str] = []
    absent: list[str] = []
    trouble: AttemptReport | None = None  # Set if collecting failed or was skipped.
    unknown: str = ""  # What pytest says of a node id that names nothing.


class Tried(Struct, frozen=True, tag="tried"):
    """How a program ended on the backend. It is `not_run` if it could not be made."""

    outcome: Outcome
    message: str = ""
    output: str = ""
    works_on_cpu: bool | None = None  # None if that was not tried.
    difference: str = ""  # From the CPU's results.
    keys: list[str] = []  # Its operations, each with a dtype.
    size: int = 0  # How many operations it has.
    has_custom_call: bool = False
    blocks: list[int] = []  # Once it is kept: how many each operation of its `main` has.


class Next(Struct, frozen=True, tag="next"):
    pass


class Failing(Struct, frozen=True, tag="failing"):
    report: AttemptReport


class Finished(Struct, frozen=True, tag="finished"):
    report: AttemptReport | None  # None after `Failing`.
    backend: str | None
    device_count: int | None
    healthy: bool
    leaving: bool  # The worker exits after this test.


Answer = Backend | Discovered | Collected | Coverage
_Note = JaxImported | BackendStart | CacheUsed | NeedsFreshProcess | Loaded
Message = Started | Answer | _Note | Next | Failing | Finished | Tried
_DECODER: json.Decoder[Message] = json.Decoder(Message)


class Inbox:
    """Splits a worker's bytes into messages. After an invalid line it ignores all that follows."""

    def __init__(self) -> None:
        self.garbled = False
        self._unread = bytearray()

    def feed(self, chunk: bytes) -> list[Message]:
        if self.garbled:
            return []
        self._unread += chunk
        messages = []
        if b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            try:
                for line in lines:
                    messages.append(_DECODER.decode(line))
            except (DecodeError, UnicodeDecodeError, RecursionError):
                self.garbled = True
        return messages

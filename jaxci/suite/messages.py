"""What the harness and a worker say to each other, as JSON lines.

The worker says `Started` once it has its lease, reads a `Setup`, and then answers one task at a
time. Just before a test's teardown it asks for the `Next` task, and gets one or null.
"""

from msgspec import DecodeError, Struct, json

from jaxci.model import Outcome


class File(Struct, frozen=True):
    id: str  # Relative to pytest's root directory.
    path: str
    selectors: tuple[str, ...] = ()  # What follows `::` in the node ids that named it.


class Setup(Struct, frozen=True):
    arguments: list[str]
    marker: str
    memory: int  # MiB. A worker that has grown past this leaves.
    variables: dict[str, str]  # These overrule the lease's.
    cache: str = ""
    hlo: str = ""
    smoke_test: bool = False


class Discover(Struct, frozen=True, tag="discover"):
    """Asks for `Discovered`, or of a smoke test for its `Backend`."""


class Collect(Struct, frozen=True, tag="collect"):
    file: File
    listed: list[str] = []  # Tests that ought to be there.


class RunTest(Struct, frozen=True, tag="run"):
    test: str


class Report(Struct, frozen=True):
    outcome: Outcome
    message: str = ""
    detail: str = ""
    output: str = ""
    hlo: str = ""
    seconds: float = 0.0
    shared_teardown: bool = False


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
    libraries: list[str] = []
    packages: list[str] = []
    cacheable: bool = False


class Discovered(Struct, frozen=True, tag="discovered"):
    root: str
    files: list[File]
    folders: list[str]  # Those that were asked for whole.
    maxfail: int


class Collected(Struct, frozen=True, tag="collected"):
    tests: list[str] = []
    multi: list[str] = []
    absent: list[str] = []  # Listed, and neither collected nor deselected.
    trouble: Report | None = None
    unknown: str = ""  # What pytest says of a node id that names nothing.


class Next(Struct, frozen=True, tag="next"):
    pass


class Failing(Struct, frozen=True, tag="failing"):
    report: Report


class Finished(Struct, frozen=True, tag="finished"):
    report: Report | None  # None after `Failing`.
    backend: str | None
    healthy: bool
    leaving: bool


Message = Started | Backend | Discovered | Collected | Next | Failing | Finished
_DECODER: json.Decoder[Message] = json.Decoder(Message)


class Inbox:
    """Cuts a worker's bytes into messages. After anything else, it believes none of them."""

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

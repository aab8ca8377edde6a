"""`jaxci wheel test`: wheels in a clean environment, away from their source, under a lease."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from jaxci import standalone
from jaxci.config.load import Config
from jaxci.devices.discovery import discover
from jaxci.errors import MachineError, RemoteError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.console import say
from jaxci.host.process import capture
from jaxci.jobs.suite.interpreter import jax_with_extra
from jaxci.model import Accelerator
from jaxci.text import shorten
from jaxci.toolchain import shipped
from jaxci.toolchain.python import locked_requirements, python_of_version
from jaxci.toolchain.uv import run_uv
from jaxci.wheels.archive import Name, digest_of, files_of, open_wheel
from jaxci.wheels.output import read_manifest

_SECONDS = 3600
_DROPPED = ("PYTHON", "JAXCI_XLA_", "JAXCI_REMOTE_", "JAXCI_CLONE_MAIN_XLA")


class Subject(NamedTuple):
    path: Path
    smoke: Path | None = None
    imports: Sequence[str] | None = None  # The default is every package in it.


def subject_of(config: Config, path: Path, smoke: Path | None) -> Subject:
    """With its artifact's smoke test, if the manifest beside it says which artifact it is."""
    entry = read_manifest(path.parent).wheels.get(path.name)
    if artifact := config.project.wheels.artifacts.get(entry.artifact if entry else ""):
        own = config.root / artifact.smoke if artifact.smoke else None
        return Subject(path, smoke or own, artifact.imports)
    return Subject(path, smoke)


class Trial(Struct):
    wheel: str
    python: str
    devices: str
    smoke: str
    failure: str = ""

    def lines(self) -> list[str]:
        did = f"imports and {self.smoke}" if self.smoke else "imports only"
        first = f"{self.wheel} under Python {self.python} on {self.devices}: {did}"
        said = [f"  {line}" for line in self.failure.splitlines()]
        return [f"{'FAILED' if self.failure else 'passed'}  {first}", *said]


class Tester:
    def __init__(self, config: Config, subjects: Sequence[Subject], pythons: Sequence[str]) -> None:
        """Finds out what it can before any wheel exists, so that a long build is not wasted."""
        self._config = config
        self._inventory = discover(config)
        self._pythons = {version: python_of_version(config, version) for version in pythons}
        for smoke in [subject.smoke for subject in subjects if subject.smoke]:
            if not smoke.is_file():
                raise UsageError(f"There is no smoke test {smoke}.", "Correct its path.")

    def test(self, subjects: Sequence[Subject]) -> list[Trial]:
        for path in [subject.path for subject in subjects]:
            with open_wheel(path):
                if not any(map(Name.of(path).fits, self._pythons)):
                    problem = f"{path.name} is not for Python {' or '.join(self._pythons)}."
                    raise UsageError(problem, "Name its version with --python-version.")
        trials: list[Trial] = []
        for version in self._pythons:
            if fitting := [s for s in subjects if Name.of(s.path).fits(version)]:
                with Cache(self._config.settings.cache_dir).scratch() as scratch:
                    trials += self._under(version, fitting, scratch)
        return trials

    def _under(self, version: str, subjects: Sequence[Subject], scratch: Path) -> Iterator[Trial]:
        say(f"testing the wheels as installed under Python {version}")
        failure = self._install(version, [subject.path.absolute() for subject in subjects], scratch)
        for subject in subjects:
            smoke = subject.smoke.name if subject.smoke else ""
            found = failure or _changed_file(subject.path, scratch) or self._run(subject, scratch)
            yield Trial(subject.path.name, version, self._inventory.describe(), smoke, found)

    def _install(self, version: str, wheels: Sequence[Path], scratch: Path) -> str:
        config, home = self._config, scratch / "environment"
        run_uv(
            config,
            ["venv", "--quiet", "--python", self._pythons[version], home],
            "make an environment",
        )
        replaced = [Name.of(path).distribution for path in wheels]
        (scratch / "locked.txt").write_text(
            "\n".join(locked_requirements(config, version, replaced))
        )
        install = [
            "pip",
            "install",
            "--quiet",
            "--python",
            str(home),
            f"--constraint={scratch}/locked.txt",
        ]
        try:
            run_uv(
                config,
                [*install, *wheels, *config.project.wheels.requirements],
                "install the wheels",
            )
        except RemoteError:
            return "It cannot be installed with its requirements. uv's message says why."
        accelerator = self._inventory.accelerator
        if accelerator is not Accelerator.SIMULATED and any(home.glob("lib/*/site-packages/jax")):
            run_uv(
                config,
                [*install, *wheels, jax_with_extra(config, accelerator)],
                "install JAX's plugin",
            )
        return ""

    def _run(self, subject: Subject, scratch: Path) -> str:
        # A copy, since the directory of a script may hold the source tree.
        smoke = str(shutil.copy(subject.smoke, scratch)) if subject.smoke else None
        script = Path(standalone.__file__).with_name("installed.py")
        command = [
            *shipped.own_command(),
            "exec",
            "--",
            f"{scratch}/environment/bin/python",
            "-I",
            str(script),
        ]
        environment = {
            k: v for k, v in self._config.environment.items() if not k.startswith(_DROPPED)
        }
        environment["JAXCI_ACCELERATOR"] = self._inventory.accelerator
        environment["JAXCI_JAX_GIT_DIR"] = str(self._config.root)
        request = json.dumps({"modules": _modules(subject), "smoke": smoke})
        result = capture(command, environment, _SECONDS, scratch, request)
        if result.status == 36 and "jaxci: error" in result.stderr:
            raise MachineError(result.stderr.strip(), "Run `jaxci doctor`.")
        said = shorten(f"{result.stdout}{result.stderr}".strip(), 3000)
        return "" if result.ok else said or f"exit {result.status}"


def _changed_file(wheel: Path, scratch: Path) -> str:
    """Another package may have overwritten one of its files."""
    site = next((scratch / "environment").glob("lib/*/site-packages"))
    with open_wheel(wheel) as archive:
        for member in files_of(archive):
            path = site / member.filename
            if not member.filename.partition("/")[0].endswith((".dist-info", ".data")):
                found = hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
                if found != digest_of(archive, member):
                    return f"The installed {member.filename} is not the wheel's."
    return ""


def _modules(subject: Subject) -> list[dict[str, object]]:
    with open_wheel(subject.path) as archive:
        files = [member.filename for member in files_of(archive)]
    packages = {
        name.removesuffix("/__init__.py") for name in files if name.endswith("/__init__.py")
    }
    outermost = [p for p in packages if not packages & set(map(str, Path(p).parents))]
    single = [
        name.partition(".")[0]
        for name in files
        if "/" not in name and name.endswith((".py", ".so"))
    ]
    found = [path.replace("/", ".") for path in (*outermost, *single)]
    importable = sorted(name for name in found if name.replace(".", "").isidentifier())
    version = Name.of(subject.path).version
    return [
        {"name": name, "files": files, "versions": [str(version), version.public]}
        for name in (importable if subject.imports is None else subject.imports)
    ]

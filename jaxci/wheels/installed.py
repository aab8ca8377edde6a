"""`jaxci wheel test`: wheels in a clean environment, away from their source, under a lease."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from jaxci.config.load import Config
from jaxci.config.wheels import Artifact
from jaxci.devices.discovery import discover
from jaxci.devices.platform import require_no_platform_override
from jaxci.errors import JaxciError, MachineError, UsageError
from jaxci.host.cache import Cache
from jaxci.host.files import read_ends
from jaxci.host.listener import notify
from jaxci.host.process import ProcessResult, capture
from jaxci.job.interpreter import jax_with_extra
from jaxci.model import Accelerator
from jaxci.standalone import installed
from jaxci.text import plural, shorten
from jaxci.toolchain import shipped
from jaxci.toolchain.python import locked_requirements, python_of_version
from jaxci.toolchain.uv import Unreachable, run_uv
from jaxci.wheels import loader
from jaxci.wheels.archive import Name, digest_of, files_of, installed_name, open_wheel
from jaxci.wheels.binary import MAGIC, UNREADABLE, Binary
from jaxci.wheels.output import read_manifest
from jaxci.wheels.platform import GPU_LIBRARIES

_SECONDS = 3600
_MODULE = re.compile(r"^[^.]+\.(py|(cpython-[\w-]+|abi3)\.so)$")
_DROPPED = ("PYTHON", "JAXCI_XLA_", "JAXCI_REMOTE_", "JAXCI_CLONE_MAIN_XLA")


class WheelUnderTest(NamedTuple):
    path: Path
    smoke: Path | None = None
    imports: Sequence[str] | None = None  # The default is every package in it.

    @classmethod
    def of(cls, config: Config, path: Path, artifact: Artifact) -> "WheelUnderTest":
        return cls(path, config.root / artifact.smoke if artifact.smoke else None, artifact.imports)

    @classmethod
    def from_manifest(cls, config: Config, path: Path, smoke: Path | None) -> "WheelUnderTest":
        """Takes the defaults from the wheel's artifact, if the manifest beside it names one."""
        entry = read_manifest(path.parent).wheels.get(path.name)
        artifact = config.project.wheels.artifacts.get(entry.artifact if entry else "")
        wheel = cls.of(config, path, artifact) if artifact else cls(path)
        return wheel._replace(smoke=smoke or wheel.smoke)


class InstallCheck(Struct):
    wheel: str
    python: str
    devices: str
    imports: int
    smoke: str
    failure: str = ""

    def lines(self) -> list[str]:
        steps = ", ".join(filter(None, ["files", plural(self.imports, "import"), self.smoke]))
        first = f"{self.wheel} under Python {self.python} on {self.devices}: {steps}"
        output = [f"  {line}" for line in self.failure.splitlines()]
        return [f"{'FAILED' if self.failure else 'passed'}  {first}", *output]


class InstallTester:
    def __init__(
        self, config: Config, wheels: Sequence[WheelUnderTest], pythons: Sequence[str]
    ) -> None:
        """Finds the devices, interpreters and smoke tests. The wheels need not exist yet."""
        self._config = config
        self._inventory = discover(config)
        require_no_platform_override(config.environment, self._inventory)
        self._pythons = {version: python_of_version(config, version) for version in pythons}
        for smoke in [wheel.smoke for wheel in wheels if wheel.smoke]:
            if not smoke.is_file():
                raise UsageError(f"There is no smoke test {smoke}.", "Correct its path.")

    def test(self, wheels: Sequence[WheelUnderTest]) -> list[InstallCheck]:
        for path in [wheel.path for wheel in wheels]:
            with open_wheel(path):
                if not any(map(Name.of(path).fits, self._pythons)):
                    problem = f"{path.name} is not for Python {' or '.join(self._pythons)}."
                    raise UsageError(problem, "Name its version with --python-version.")
        checks: list[InstallCheck] = []
        for version in self._pythons:
            if fitting := [s for s in wheels if Name.of(s.path).fits(version)]:
                with Cache(self._config.settings.cache_dir).scratch() as scratch:
                    checks += self._test_with_python(version, fitting, scratch)
        return checks

    def _test_with_python(
        self, version: str, wheels: Sequence[WheelUnderTest], scratch: Path
    ) -> Iterator[InstallCheck]:
        notify(f"testing the wheels as installed under Python {version}")
        failure = self._install(version, [wheel.path.absolute() for wheel in wheels], scratch)
        for wheel in wheels:
            smoke = wheel.smoke.name if wheel.smoke else ""
            found = failure or _changed_file(wheel.path, scratch) or self._run(wheel, scratch)
            yield InstallCheck(
                wheel.path.name,
                version,
                self._inventory.describe(),
                len(_modules(wheel)),
                smoke,
                found,
            )

    def _install(self, version: str, wheels: Sequence[Path], scratch: Path) -> str:
        """Installs the wheels in a new virtual environment. Returns the failure, or ""."""
        config, venv = self._config, scratch / "environment"
        run_uv(
            config,
            ["venv", "--quiet", "--python", self._pythons[version], venv],
            "make an environment",
        )
        replaced = [Name.of(path).distribution for path in wheels]
        (scratch / "locked.txt").write_text(
            "\n".join(locked_requirements(config, version, replaced))
        )
        constraint = f"--constraint={scratch}/locked.txt"
        install = ["pip", "install", "--quiet", "--python", str(venv), constraint]
        try:
            run_uv(
                config,
                [*install, *wheels, *config.project.wheels.requirements],
                "install the wheels",
            )
        except Unreachable:
            raise
        except JaxciError:
            return "It cannot be installed with its requirements. uv's message says why."
        accelerator = self._inventory.accelerator
        if accelerator is not Accelerator.SIMULATED and any(venv.glob("lib/*/site-packages/jax")):
            run_uv(
                config,
                [*install, *wheels, jax_with_extra(config, accelerator)],
                "install JAX's plugin",
            )
        return ""

    def _run(self, wheel: WheelUnderTest, scratch: Path) -> str:
        """Runs the imports and the smoke test under a lease. Returns the failure, or ""."""
        # A copy, since the directory of a script may hold the source tree.
        smoke = str(shutil.copy(wheel.smoke, scratch)) if wheel.smoke else None
        python = f"{scratch}/environment/bin/python"
        command = [*shipped.own_command(), "exec", "--", python, "-I", str(installed.__file__)]
        environment = {
            k: v for k, v in self._config.environment.items() if not k.startswith(_DROPPED)
        }
        environment["JAXCI_ACCELERATOR"] = self._inventory.accelerator
        environment["JAXCI_JAX_GIT_DIR"] = str(self._config.root)
        is_simulated = self._inventory.accelerator is Accelerator.SIMULATED
        request = {
            "modules": _modules(wheel),
            "smoke": smoke,
            "libraries": _libraries(wheel.path, scratch),
            "may_be_absent": self._config.project.wheels.allowed_libraries,
            "absent_without_gpu": GPU_LIBRARIES if is_simulated else (),
        }
        result = _capture_ends(command, environment, scratch, json.dumps(request))
        if result.status == 36 and "jaxci: error" in result.stderr:
            raise MachineError(result.stderr.strip(), "Run `jaxci doctor`.")
        output = shorten(f"{result.stdout}{result.stderr}".strip(), 3000)
        finished = result.ok and result.stdout.endswith(f"{installed.FINISHED}\n")
        return "" if finished else f"{output}\nIt did not finish (exit {result.status}).".strip()


def _capture_ends(
    command: Sequence[str], environment: dict[str, str], scratch: Path, stdin: str
) -> ProcessResult:
    """Keeps only the end of the output, since a smoke test may print more than memory holds."""
    paths = scratch / ".stdout", scratch / ".stderr"
    with paths[0].open("wb") as stdout, paths[1].open("wb") as stderr:
        result = capture(command, environment, _SECONDS, scratch, stdin, (stdout, stderr))
    output, errors = (read_ends(path, 1 << 20)[1] for path in paths)
    return ProcessResult(result.status, output, errors + result.stderr)


def _site_packages(scratch: Path) -> Path:
    return next((scratch / "environment").glob("lib/*/site-packages"))


def _libraries(wheel: Path, scratch: Path) -> list[str]:
    """The installed shared libraries that no other one loads."""
    with open_wheel(wheel) as archive:
        names = [installed_name(member.filename) for member in files_of(archive)]
    site_packages, linkages = _site_packages(scratch), {}
    with (scratch / "environment/bin/python").open("rb") as python:
        machine = Binary(python).machine
    for name in filter(None, names):
        with (site_packages / name).open("rb") as file, suppress(*UNREADABLE):
            if file.read(len(MAGIC)) == MAGIC and (binary := Binary(file)).machine == machine:
                linkages[name] = binary.linkage
    return [str(site_packages / n) for n in loader.entry_points(linkages) if linkages[n].is_library]


def _changed_file(wheel: Path, scratch: Path) -> str:
    """Reports an installed file that another package has overwritten, or returns ""."""
    site_packages = _site_packages(scratch)
    with open_wheel(wheel) as archive:
        for member in files_of(archive):
            if name := installed_name(member.filename):
                path = site_packages / name
                found = hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
                if found != digest_of(archive, member):
                    return f"The installed {name} is not the wheel's."
    return ""


def _modules(wheel: WheelUnderTest) -> list[dict[str, object]]:
    """What to import: the outermost packages, and the modules that are in no package."""
    with open_wheel(wheel.path) as archive:
        files = list(
            filter(None, (installed_name(member.filename) for member in files_of(archive)))
        )
    packages = {
        name.removesuffix("/__init__.py") for name in files if name.endswith("/__init__.py")
    }
    modules = [name.partition(".")[0] for name in files if _MODULE.search(name)]
    outermost = [p for p in (*packages, *modules) if not packages & set(map(str, Path(p).parents))]
    names = sorted(
        p.replace("/", ".") for p in outermost if all(map(str.isidentifier, p.split("/")))
    )
    version = Name.of(wheel.path).version
    return [
        {"name": name, "files": files, "versions": [str(version), version.public]}
        for name in (names if wheel.imports is None else wheel.imports)
    ]

"""The session directory, where a job leaves lease specs and launchers mark suspect devices."""

import errno
import marshal
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from jaxci import standalone
from jaxci.config.load import Config
from jaxci.devices.lockdir import ledger_path, owner_name
from jaxci.devices.vendors import vendors_of
from jaxci.host.cache import Cache, digest
from jaxci.host.files import write_atomically
from jaxci.host.locks import locked
from jaxci.standalone import bazel_evidence, launcher, sanitizing
from jaxci.standalone.lease_spec import LeaseSpec
from jaxci.standalone.ledger import Ledger

# Python caches no bytecode for a script, so the entry script only imports the launcher.
_ENTRY = """\
import sys
sys.path.insert(0, __file__.rpartition("/")[0])
from standalone.launcher import main
main(sys.argv[1], sys.argv[2:])
"""
# Loaded by a Bazel test's Python, to report which backend, libraries and lines it used.
_FOR_TESTS = (
    "test_hook/sitecustomize.py",
    *(f"worker/{name}.py" for name in ("jax_watcher", "loaded_files", "python_lines")),
)
# What the rank runner and the ranks load, besides ranks/.
_FOR_RANKS = [f"worker/{name}.py" for name in ("__init__", "evidence", "rank_exit")]


def install_launcher(cache: Cache, dry_run: bool = False) -> Path:
    """A compiled copy of the launcher. A sandbox could not write bytecode for the original."""
    package = Path(standalone.__file__).parent
    paths = [*sorted(package.glob("*.py")), *sorted(package.glob("ranks/*.py"))]
    paths += [package / name for name in (*_FOR_TESTS, *_FOR_RANKS)]
    sources = {str(path.relative_to(package)): path.read_text() for path in paths}

    def build(directory: Path) -> None:
        import compileall
        import py_compile

        for name, source in sources.items():
            (directory / "standalone" / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / "standalone" / name).write_text(source)
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        compileall.compile_dir(directory, quiet=1, invalidation_mode=unchecked)
        for path in directory.rglob("*.pyc"):
            try:
                marshal.loads(path.read_bytes()[16:])
            except EOFError:  # Python does not notice a short write.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        (directory / "launch.py").write_text(_ENTRY)

    key = repr((sources, _ENTRY, sys.version))
    entry = cache.entry_path("launcher", key) if dry_run else cache.entry("launcher", key, build)
    return entry / "launch.py"


class Session:
    """A session directory. The default is fixed for a workspace, as it is in Bazel's cache key."""

    def __init__(
        self, config: Config, directory: Path | None = None, dry_run: bool = False
    ) -> None:
        """With `dry_run` it only knows its paths, and makes none of them."""
        cache = Cache(config.settings.cache_dir.resolve())
        workspace = digest(str(config.root), str(config.settings.bazel_output_base))
        place = cache.root.joinpath if dry_run else cache.directory
        self.directory = directory or place(f"sessions/{workspace}")
        self.ledger_path = ledger_path(config.settings.lock_dir)
        self._launcher = install_launcher(cache, dry_run)
        self._max_output = config.settings.max_test_output
        self._with_probe = [kind for kind, v in vendors_of(config).items() if v.probe_command]

    def launcher_command(self) -> list[str]:
        python = os.path.realpath(sys.executable)
        return [python, "-I", "-S", str(self._launcher), str(self.directory)]

    def readable_paths(self) -> list[Path]:
        return [Path(sys.base_prefix).resolve(), self._launcher.parent]

    def writable_paths(self) -> list[Path]:
        return [self.ledger_path, self.directory]

    @contextmanager
    def opened(self) -> Iterator[None]:
        with locked(self.directory / launcher.LOCK, "another jaxci test in this workspace"):
            marks = (launcher.SUSPECT, launcher.BROKEN, launcher.POISONED)
            for state in (*marks, bazel_evidence.NOTES, sanitizing.REPORTS):
                for mark in self.directory.glob(f"{state}*"):
                    mark.unlink()
            yield

    def publish(
        self, ledger: Ledger, specs: Mapping[str, LeaseSpec], for_bazel: bool = True
    ) -> None:
        """Tells the launchers what each target needs."""
        distinct = {spec: index for index, spec in enumerate(dict.fromkeys(specs.values()))}
        targets = {label.lstrip("@"): distinct[spec] for label, spec in specs.items()}
        fields = [spec.fields() for spec in distinct]
        record = (str(self.ledger_path), ledger.identity(), owner_name(), fields, targets)
        has_probe = any(spec.accelerator in self._with_probe for spec in distinct)
        options = (self._max_output, for_bazel, has_probe)
        write_atomically(self.directory / launcher.SPECS, marshal.dumps((*record, options)))

    def suspects(self) -> list[str]:
        return launcher.marked(str(self.directory), launcher.SUSPECT)

    def suspect(self, device: str) -> None:
        launcher.mark(str(self.directory), launcher.SUSPECT, device)

    def settle(self, device: str, broken: bool) -> None:
        """Records the result of a health probe, which lets waiting launchers go on."""
        if broken:
            launcher.mark(str(self.directory), launcher.BROKEN, device)
        (self.directory / f"{launcher.SUSPECT}{device}").unlink(missing_ok=True)

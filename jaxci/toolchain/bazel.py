"""Finds a working Bazel of the requested version, or installs one from conda-forge."""

import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.config.settings import without_secrets
from jaxci.errors import JaxciError, UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.files import write_atomically
from jaxci.host.listener import notify
from jaxci.host.process import capture, reaper_command
from jaxci.text import undo_latin_1
from jaxci.toolchain import lockfiles
from jaxci.toolchain.bazel_version import RequestedVersion, require_plain_paths, wanted_version
from jaxci.toolchain.tools import channel

DEFAULT_VERSION = "7.7.1"
# Set while a candidate is tried, so that one that leads back to jaxci fails and does not loop.
_PROBING = "_JAXCI_PROBING_BAZEL"
_PROBE_SECONDS = 300  # bazelisk may have to download Bazel first.
_RETRY_SECONDS = 86400  # After this, a bazelisk that could not download is tried again.
# Unlike the flag itself, a policy is ignored by a Bazel that lacks the flag.
_NO_CONTENTS_CACHE = (
    '--invocation_policy=flag_policies { flag_name: "repo_contents_cache"'
    ' set_value { flag_value: "" behavior: ALLOW_OVERRIDES } }'
)


class _Unavailable(UsageError):
    """conda-forge has no such Bazel that can be installed."""


class Bazel(NamedTuple):
    program: str
    startup: tuple[str, ...]
    environment: dict[str, str]
    notices: tuple[str, ...] = ()  # For the report, if this is not the version that was asked for.
    reaper: tuple[str, ...] = ()
    # Gives the flags with which the sandbox sees a command's inputs.
    mounts: Callable[["Bazel", Sequence[str]], list[str]] = lambda *_: []

    def command(self, *arguments: str) -> list[str]:
        argv = with_rc_files_first(arguments)
        at = next((i for i, arg in enumerate(argv) if arg.isalpha()), None)
        if at is not None and argv[at] in ("build", "test", "run", "coverage"):
            argv[at + 1 : at + 1] = self.mounts(self, argv[at:])
        return [*self.reaper, self.program, *self.startup, *argv]

    def output_base(self, cwd: Path, flags: Sequence[str] = ()) -> Path:
        result = capture(self.command("info", "output_base", *flags), self.environment, cwd=cwd)
        if not result.ok:
            raise UsageError(f"Bazel cannot start here: {result.explain()}", "Correct that.")
        return Path(undo_latin_1(result.stdout.strip()))


def with_rc_files_first(arguments: Sequence[str]) -> list[str]:
    """Moves each --bazelrc=FILE that follows the command before it, where Bazel takes it."""
    start = next((i for i, word in enumerate(arguments) if word.isalpha()), len(arguments))
    end = arguments.index("--", start) if "--" in arguments[start:] else len(arguments)
    files = [word for word in arguments[start:end] if word.startswith("--bazelrc=")]
    others = [word for word in arguments[start:end] if word not in files]
    return [*arguments[:start], *files, *others, *arguments[end:]]


def find_bazel(config: Config) -> Bazel:
    if _PROBING in config.environment:
        raise UsageError("This Bazel leads back to jaxci.", "Set JAXCI_BAZEL to a real one.")
    wanted = wanted_version(config)
    try:
        existing = existing_bazel(config, wanted)
        program, notices = (existing, ()) if existing else _install(config, wanted)
    except JaxciError:
        _choice_file(config, wanted).unlink(missing_ok=True)  # The one on PATH may work next time.
        raise
    program, startup = _unwrap_conda(program, config)
    if config.settings.bazel_output_base:
        startup.append(f"--output_base={config.settings.bazel_output_base}")
    environment = _environment(config, wanted)
    return Bazel(str(program), tuple(startup), environment, notices, reaper_command())


def existing_bazel(config: Config, wanted: RequestedVersion) -> Path | None:
    require_plain_paths(config, wanted)
    return _configured(config, wanted) or _on_path(config, wanted)


def _environment(config: Config, wanted: RequestedVersion) -> dict[str, str]:
    environment = {**without_secrets(config.environment), "BAZELISK_SKIP_WRAPPER": "true"}
    # Repository rules call jaxci from other directories, where a relative path would be wrong.
    environment["JAXCI_CACHE_DIR"] = str(config.settings.cache_dir)
    if wanted.version:  # bazelisk itself stumbles on a BOM or a stray space.
        environment["USE_BAZEL_VERSION"] = wanted.version
    return environment


def _configured(config: Config, wanted: RequestedVersion) -> Path | None:
    name, source = config.settings.bazel, "JAXCI_BAZEL"
    if not name and wanted.version.startswith(("/", "~")):
        name, source = wanted
    if not name:
        return None
    command = os.path.expanduser(name)
    if "/" in command:
        command = os.path.join(config.cwd, command)
    program = shutil.which(command, path=config.environment.get("PATH"))
    if not program:
        raise UsageError(f"{source} names {name}, which is not a program.", "Correct or unset it.")
    if _is_wrapper(Path(program), config):
        raise UsageError(f"{source} names tools/bazel, which calls jaxci.", "Name a real Bazel.")
    return Path(program).absolute()


def _is_wrapper(program: Path, config: Config) -> bool:
    return program.resolve() == (config.root / "tools" / "bazel").resolve()


def _candidates(config: Config) -> list[Path]:
    # bazelisk names the binary that it chose in BAZEL_REAL when it hands over to tools/bazel.
    paths = [Path(real)] if (real := config.environment.get("BAZEL_REAL")) else []
    folders = [folder for folder in os.get_exec_path(config.environment) if os.path.isabs(folder)]
    paths += [Path(folder, name) for name in ("bazelisk", "bazel") for folder in folders]
    usable = [path for path in dict.fromkeys(paths) if os.access(path, os.X_OK) and path.is_file()]
    return [path for path in usable if not _is_wrapper(path, config)]


def _choice_file(config: Config, wanted: RequestedVersion) -> Path:
    files = [f"{path} {path.stat().st_mtime_ns}" for path in _candidates(config)]
    return config.settings.cache_dir / "bazel-choices" / digest(wanted.version, *files)


def _on_path(config: Config, wanted: RequestedVersion) -> Path | None:
    """Returns the first Bazel on PATH that works. Cached, since a broken bazelisk is slow."""
    candidates = _candidates(config)
    if not candidates:
        return None
    if not _is_current(choice_file := _choice_file(config, wanted)):
        chosen = next((str(path) for path in candidates if _works(path, config, wanted)), "")
        Cache(config.settings.cache_dir).directory(choice_file.parent.name)
        write_atomically(choice_file, chosen)
    return Path(chosen) if (chosen := choice_file.read_text()) else None


def _is_current(choice_file: Path) -> bool:
    """Whether the stored choice holds. An empty one, that none worked, expires after a day."""
    if not choice_file.exists():
        return False
    status = choice_file.stat()
    return bool(status.st_size) or time.time() - status.st_mtime < _RETRY_SECONDS


def _works(program: Path, config: Config, wanted: RequestedVersion) -> bool:
    notify(f"trying {program}")
    environment = {**_environment(config, wanted), _PROBING: "1"}
    binary = _unwrap_conda(program, config)[0]
    result = capture([binary, "--version"], environment, _PROBE_SECONDS, config.root)
    found = re.search(r"^bazel (\S+?)-?(?: |$)", result.stdout, re.MULTILINE)
    if not result.ok or not found:
        notify(f"{program} does not work ({result.explain().splitlines()[-1]})")
        return False
    # Only bazelisk knows what names such as last_green or a fork's stand for.
    if wanted.accepts(found[1]) or not wanted.version[0].isdigit():
        return True
    notify(f"{program} is Bazel {found[1]}, and {wanted.source} asks for {wanted.version}")
    return False


def _install(config: Config, wanted: RequestedVersion) -> tuple[Path, tuple[str, ...]]:
    """Returns the program, and a notice if it is another patch release than the one wanted."""
    wanted = wanted if wanted.version else RequestedVersion(DEFAULT_VERSION, "jaxci")
    cache = Cache(config.settings.cache_dir)
    # The replacement is recorded, so that a second run needs no network.
    record = cache.root / "bazel-choices" / f"instead-of-{digest(*wanted)}"
    if not record.exists():
        try:
            return _install_exactly(config, wanted), ()
        except _Unavailable:
            version = _install_nearest(config, wanted)
            if not version:
                raise
        cache.directory(record.parent.name)
        write_atomically(record, version)
    version = record.read_text()
    notice = (
        f"Using Bazel {version}: {wanted.source} asks for {wanted.version}, which conda-forge "
        "cannot supply. For that one, put a bazelisk that can download it on PATH."
    )
    notify(notice)
    return _install_exactly(config, wanted._replace(version=version)), (notice,)


def _install_nearest(config: Config, wanted: RequestedVersion) -> str | None:
    for version in wanted.nearest_patches(channel(config).versions("bazel")):
        with suppress(_Unavailable):
            _install_exactly(config, wanted._replace(version=version))
            return version
    return None


def _install_exactly(config: Config, wanted: RequestedVersion) -> Path:
    locked = _locked_packages(config, wanted)

    def build(prefix: Path) -> None:
        packages = locked or _solve(config, wanted)
        channel(config).install(f"Bazel {wanted.version}", packages, prefix)
        _postdate(prefix / "share" / "bazel" / "install")

    key = lockfiles.format_packages(locked) if locked else wanted.version
    return Cache(config.settings.cache_dir).entry("bazel", key, build) / "bin" / "bazel"


def _locked_packages(config: Config, wanted: RequestedVersion) -> list[lockfiles.Package]:
    if "bazel" not in config.project.toolchain.conda:
        return []
    packages = lockfiles.read_packages(lockfiles.conda_lock(config, "bazel"))
    return packages if ("bazel", wanted.version) in [p.identity()[:2] for p in packages] else []


def _solve(config: Config, wanted: RequestedVersion) -> list[lockfiles.Package]:
    source = channel(config)
    available = source.versions("bazel")
    matching = [version for version in available if wanted.accepts(version)]
    problem = f"{wanted.source} asks for Bazel {wanted.version}, which conda-forge does not have."
    if matching:
        with suppress(UsageError):
            return source.solve([f"bazel=={matching[-1]}"])
        available.remove(matching[-1])
        problem = f"conda-forge lacks packages that its Bazel {matching[-1]} needs."
    raise _Unavailable(
        problem,
        f"It has {', '.join(available)}. Choose one with USE_BAZEL_VERSION, "
        "or put a working bazelisk on PATH, or set JAXCI_BAZEL.",
    )


def _postdate(install_bases: Path) -> None:
    """Sets mtimes far ahead: Bazel reports a corrupt installation if they are under 9 years."""
    future = time.time() + 30 * 365 * 86400
    for path in install_bases.rglob("*"):
        if path.is_file():
            os.utime(path, (future, future))


def _unwrap_conda(program: Path, config: Config) -> tuple[Path, list[str]]:
    """Returns the binary and startup flags of conda's `bin/bazel`, which mangles arguments."""
    prefix = program.resolve().parent.parent
    binary = prefix / "bin" / "bazel-real"
    if not (binary.is_file() and program.resolve().name in ("bazel", "bazel-real")):
        return program, []
    if not (prefix / "conda-meta").is_dir():
        return program, []
    # Its helpers find their libraries relative to the install base that it ships.
    startup = [f"--install_base={base}" for base in prefix.glob("share/bazel/install/*/")][:1]
    startup += [f"--server_javabase={jvm}" for jvm in prefix.glob("lib/jvm")]
    if config.settings.cache_dir.resolve().is_relative_to(config.root.resolve()):
        startup.append(_NO_CONTENTS_CACHE)  # Bazel 9 refuses to keep it in the workspace.
    return binary, [*startup, f"--output_user_root={config.settings.cache_dir / 'bazel'}"]

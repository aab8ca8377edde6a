"""Mounts the inputs that are under /tmp into Bazel's sandbox.

The sandbox has a /tmp of its own. From the machine's /tmp, Bazel mounts only the directories that
hold the workspace and the output base.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jaxci.bazel.flags import values_of
from jaxci.bazel.rc import RcFiles
from jaxci.config.load import Config
from jaxci.toolchain import shipped
from jaxci.toolchain.bazel import Bazel

_OVERRIDES = ("override_repository", "override_module", "inject_repository")
# Only what a test reads: a mount is read-only, so it would break a variable that names an output.
_INPUT_VARIABLE = re.compile(
    r"\w+_LIBRARY_PATHS?|LD_PRELOAD|FI_PROVIDER_PATH"
    r"|[NR]CCL_((TOPO|GRAPH|CONF)_FILE|\w+_PLUGIN)"
)


def mount_flags(paths: Iterable[Path]) -> list[str]:
    """Mounts the absolute `paths` that are under /tmp, by their own name or through a link."""
    absolute = filter(Path.is_absolute, paths)
    names = [name for path in absolute for name in (os.path.normpath(path), os.path.realpath(path))]
    hidden = [name for name in dict.fromkeys(names) if Path(name).is_relative_to("/tmp")]
    return ["--sandbox_add_mount_pair=" + name.replace(":", "\\:") for name in hidden]


def mounts_for(config: Config, bazel: Bazel, arguments: Sequence[str]) -> list[str]:
    """The mounts that a command needs. `arguments` start with its name, such as `test`."""
    command, *flags = arguments[: arguments.index("--")] if "--" in arguments else arguments
    flags = RcFiles(config.root, config.environment).effective(command, flags)
    paths = [
        config.settings.cache_dir,
        shipped.directory(),
        *map(Path, values_of(bazel.startup, "install_base")),
        *_repositories(config, flags),
        *_named_by_variables(bazel, flags),
    ]
    return mount_flags(filter(os.path.exists, paths))  # Bazel refuses a mount with no source.


def _repositories(config: Config, flags: Sequence[str]) -> Iterator[Path]:
    for value in (value for name in _OVERRIDES for value in values_of(flags, name)):
        if path := value.partition("=")[2]:
            yield config.cwd / path.replace("%workspace%", str(config.root))


def _named_by_variables(bazel: Bazel, flags: Sequence[str]) -> Iterator[Path]:
    """The directories that variables name. Unmounted, the loader would take another library."""
    for setting in (*values_of(flags, "test_env"), *values_of(flags, "action_env")):
        name, given, value = setting.partition("=")
        if not _INPUT_VARIABLE.fullmatch(name):
            continue
        entries = re.split("[:,]", value if given else bazel.environment.get(name, ""))
        for path in [Path(entry) for entry in entries if entry.startswith("/")]:
            # Bazel mounts only directories there, and a library may link to those beside it.
            yield from (path.parent, path.resolve().parent) if os.path.isfile(path) else [path]

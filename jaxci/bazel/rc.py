"""What a workspace's rc files add to a Bazel command, read without starting Bazel."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jaxci.bazel.flags import values_of
from jaxci.text import content_lines, read_text

_MAX_DEPTH = 32
# The command from which each command inherits rc options.
_PARENTS = {
    **dict.fromkeys(("test", "run", "aquery", "info", "clean", "config"), "build"),
    **dict.fromkeys(("print_action", "mobile-install"), "build"),
    **dict.fromkeys(("coverage", "cquery", "fetch", "vendor"), "test"),
}


class RcFiles:
    def __init__(self, root: Path, environment: Mapping[str, str], extra: Sequence[Path] = ()):
        self._root, self._environment, self._extra = root, environment, extra
        self._lines: list[tuple[str, str, list[str]]] = []  # Command, config and flags.
        home = [Path(folder, ".bazelrc")] if (folder := environment.get("HOME")) else []
        for path in (Path("/etc/bazel.bazelrc"), root / ".bazelrc", *home, *extra):
            self._read(path, 0)

    def _read(self, path: Path, depth: int) -> None:
        # A missing import or a cycle is for Bazel to report.
        if depth > _MAX_DEPTH or not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return
        for _, line in content_lines(read_text(path, errors="surrogateescape").replace("\\\n", "")):
            try:
                first, *words = shlex.split(line, comments=True)
            except ValueError:
                first, *words = line.split()
            if first in ("import", "try-import") and words:
                imported = self._root / words[0].replace("%workspace%", str(self._root))
                self._read(imported, _MAX_DEPTH + 1 if imported == path else depth + 1)
            else:
                command, _, config = first.partition(":")
                self._lines.append((command, config, words))

    def effective(self, command: str, flags: Sequence[str]) -> list[str]:
        """Returns the rc files' flags and then `flags`, each --config followed by its expansion."""
        rc = self._with_files_of(flags)
        return list(rc._expand(command, [*rc._flags(command, ""), *flags], ()))

    def undefined(self, command: str, flags: Sequence[str]) -> list[str]:
        """The configs that the command names and no rc file defines."""
        sections, lines = _sections(command), self._with_files_of(flags)._lines
        defined = {config for section, config, _ in lines if section in sections}
        return [c for c in values_of(self.effective(command, flags), "config") if c not in defined]

    def _with_files_of(self, flags: Sequence[str]) -> "RcFiles":
        named = [self._root / name for name in values_of(flags, "bazelrc")]
        return RcFiles(self._root, self._environment, [*self._extra, *named]) if named else self

    def _flags(self, command: str, config: str) -> list[str]:
        return [
            flag
            for section in _sections(command)
            for line in self._lines
            if line[:2] == (section, config)
            for flag in line[2]
        ]

    def _expand(self, command: str, flags: Sequence[str], within: tuple[str, ...]) -> Iterator[str]:
        for previous, flag in zip(["", *flags], flags, strict=False):
            yield flag
            named = [flag] if previous == "--config" else values_of([flag], "config")
            if flag == "--enable_platform_specific_config":
                named = ["linux"]
            for config in named:
                if config not in within:
                    yield from self._expand(
                        command, self._flags(command, config), (*within, config)
                    )


def _sections(command: str) -> tuple[str, ...]:
    inherited = _sections(_PARENTS[command]) if command in _PARENTS else ("always", "common")
    return (*inherited, command)

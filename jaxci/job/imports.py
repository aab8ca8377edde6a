"""Checks that a side of a comparison imported its own code, and no other tree's."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxci.errors import UsageError

_INSTALLED = {"site-packages", "dist-packages"}


class ImportCheck:
    def __init__(
        self,
        side: str,
        tree: Path,
        foreign: Sequence[Path],
        cache: Path,
        loaded_by: dict[str, set[str]] | None,
    ) -> None:
        """`foreign` are the trees that this side must not import from.

        `loaded_by` maps each library to the sides that loaded it. Both sides share it. It is None
        if they have the same code, since they may then load the same library.
        """
        self._cache, self._loaded_by = cache.resolve(), loaded_by
        self._side, self._tree = side, tree.resolve()
        self._foreign = [path.resolve() for path in foreign]
        packages = [*tree.glob("*/__init__.py"), *tree.glob("*/*/__init__.py")]
        tops = [p.parent for p in packages if not (p.parent.parent / "__init__.py").exists()]
        names = {path.name for path in tops} | {path.stem for path in tree.glob("*.py")}
        self._own = names - sys.stdlib_module_names - {"sitecustomize"}
        self._checked: set[str] = set()
        self._imported: set[str] = set()

    def __call__(self, modules: Mapping[str, str], libraries: Sequence[str]) -> None:
        for library in libraries:
            self._check_library(Path(library))
        for name, file in modules.items():
            if file not in self._checked and name != "__main__":
                self._check(name, Path(os.path.realpath(file)))
                self._checked.add(file)

    def note(self) -> str:
        """What the imports showed, for the report."""
        if self._imported:
            return f"Each side imported its own {', '.join(sorted(self._imported)[:20])}."
        return (
            "The Python files imported nothing from the repository, so only they can differ. "
            "bench.python_path in jaxci.toml says where its modules are."
        )

    def _check_library(self, path: Path) -> None:
        is_installed = _INSTALLED & set(path.parts) or path.is_relative_to(self._cache)
        if (
            self._loaded_by is None
            or is_installed
            or not any(map(path.is_relative_to, self._foreign))
        ):
            return
        (sides := self._loaded_by.setdefault(str(path), set())).add(self._side)
        if len(sides) > 1:
            raise UsageError(
                f"Both sides load {path} from the work tree, so a change to it would not show.",
                "Say how to build it in bench.build of jaxci.toml, and load it from beside the "
                "sources. If it is not built from them, move it out of the repository.",
            )

    def _check(self, name: str, path: Path) -> None:
        if path.is_relative_to(self._tree):
            self._imported.add(name)
            return
        # A virtual environment, or an interpreter, may well be inside the user's tree.
        is_library = bool(_INSTALLED & set(path.parts)) or name in sys.stdlib_module_names
        is_foreign = any(path.is_relative_to(tree) for tree in self._foreign) and not is_library
        if (name in self._own or is_foreign) and name != "sitecustomize":
            raise UsageError(
                f"The {self._side} side imported {name} from {path}, which is not its own code.",
                "Add the directory that holds it to bench.python_path in jaxci.toml. "
                "Code that must be compiled needs bench.build.",
            )

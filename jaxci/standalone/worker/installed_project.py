"""In a fresh environment, makes tests import the installed project and never its source tree.

pytest puts the source tree on `sys.path` for tests inside the package, for a conftest at the top
and for its `pythonpath` setting. Only test code may come from there.
"""

import os
import re
import sys
import sysconfig
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from .loaded_files import file_of

_TEST_NAME = re.compile(r"conftest|tests?|test_\w+|\w+_tests?")
# Test code inside jax that its wheel leaves out, as in `_NEEDED` of suite/jax_tests.py.
_JAX_TEST_HELPER = re.compile(
    r"jax\.(_src\..*(?<!public)_test_util|_src\.pallas\.pipelining"
    r"|experimental\.mosaic\.gpu\.(test_util|examples))\b"
)


class InstalledProject:
    def __init__(self, source_tree: str) -> None:
        self._tree = os.path.realpath(source_tree)
        self._site_packages = list({sysconfig.get_path("purelib"), sysconfig.get_path("platlib")})
        self._test_files: set[str] = set()
        self._module_count = 0
        # What was installed from a directory or a wheel's file: the project, not its dependencies.
        local = {d.name for d in metadata.distributions() if d.read_text("direct_url.json")}
        provided = metadata.packages_distributions()
        self._packages = {name for name, owners in provided.items() if local.intersection(owners)}
        self._packages |= {name.lower().replace("-", "_") for name in local}

    def prepare_for(self, test_file: str) -> None:
        """Loads the packages around a test first, as pytest's importlib mode takes their source."""
        self._test_files.add(os.path.realpath(test_file))
        folders = os.path.relpath(os.path.realpath(test_file), self._tree).split("/")[:-1]
        starts = [index for index, name in enumerate(folders) if name in self._packages]
        if starts and os.path.isfile(f"{os.path.dirname(test_file)}/__init__.py"):
            names = folders[starts[-1] :]
            for count in range(1, len(names) + 1):
                if self._is_test_code(name := ".".join(names[:count])):
                    return
                try:
                    __import__(name)
                except Exception:  # Collecting the file will say so.
                    return

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._packages:
            self._refuse_source_to_installed_code(name, path)
            return None
        in_source = self._find_in_source(name)
        is_collected = in_source and os.path.realpath(in_source.origin or "") in self._test_files
        if in_source and (is_collected or self._is_test_code(name)):
            return None if path and self._is_in_source(next(iter(path))) else in_source
        if path and all(map(self._is_in_source, path)):
            raise ModuleNotFoundError(_not_installed(name), name=name)
        spec = PathFinder.find_spec(name, path or self._site_packages)
        if not spec and in_source:
            raise ModuleNotFoundError(_not_installed(name), name=name)
        return spec

    def imported_from_source(self) -> str:
        """Names a module of the project that came from the source tree by some other way."""
        if len(sys.modules) != self._module_count:
            for name, module in list(sys.modules.items()):
                if name.partition(".")[0] in self._packages and not self._is_test_code(name):
                    file = os.path.realpath(file_of(module) or "/")
                    if self._is_in_source(file) and file not in self._test_files:
                        return f"{name} was imported from {file}, and not as it is installed"
            self._module_count = len(sys.modules)
        return ""

    def _refuse_source_to_installed_code(self, name: str, path: Any) -> None:
        """Stops installed code from importing a top-level package that only the source tree has."""
        if path or name in sys.stdlib_module_names or self._is_test_code(name):
            return
        frame: Any = sys._getframe(2)
        while frame and frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        importer = frame.f_globals.get("__name__", "") if frame else ""
        is_installed_code = importer.partition(".")[0] in self._packages and not self._is_in_source(
            frame.f_code.co_filename
        )
        only_in_source = is_installed_code and not PathFinder.find_spec(name, self._site_packages)
        if only_in_source and self._find_in_source(name):
            raise ModuleNotFoundError(_not_installed(name), name=name)

    def _find_in_source(self, name: str) -> ModuleSpec | None:
        folder = name.split(".")[:-1]
        roots = [os.path.abspath(entry) for entry in sys.path if self._is_in_source(entry)]
        roots += [self._tree] if _JAX_TEST_HELPER.match(name) else []
        return PathFinder.find_spec(name, [os.path.join(root, *folder) for root in roots])

    def _is_in_source(self, path: str) -> bool:
        real = f"{os.path.realpath(path)}/"
        # The environment itself is in the tree if jaxci's cache is.
        return real.startswith(f"{self._tree}/") and not real.startswith(
            os.path.realpath(sys.prefix)
        )

    def _is_test_code(self, name: str) -> bool:
        if _JAX_TEST_HELPER.match(name):
            return True
        parts = name.split(".")
        return any(map(_TEST_NAME.fullmatch, parts[1:] if parts[0] in self._packages else parts))


def _not_installed(name: str) -> str:
    return f"No module named {name!r}: it is in the source tree, and the installed project lacks it"

"""Supplies the modules of `jax` that its tests import, and that its wheel leaves out."""

import os
from importlib.machinery import ModuleSpec, PathFinder


class JaxTestHelpers:
    """Goes last on sys.meta_path, so that it never hides a module of the installed jax."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("jax."):
            return None
        return PathFinder.find_spec(name, [os.path.join(self._directory, *name.split(".")[:-1])])

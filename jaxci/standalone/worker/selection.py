"""Which tests the user left out on jaxci's command line.

Only those may be missing from a run without making a golden list red. What pytest's
configuration, PYTEST_ADDOPTS or a hook leaves out is hidden, and the harness judges it.
"""

import fnmatch
import os
from functools import lru_cache, partial
from importlib import util
from pathlib import Path

import pytest
from _pytest.mark import KeywordMatcher
from _pytest.mark.expression import Expression

_SELECTORS = {"file_or_dir", "keyword", "markexpr", "deselect", "ignore", "ignore_glob", "pyargs"}


class TypedSelection:
    def __init__(self, config: pytest.Config, typed: list[str]) -> None:
        options, defaults = (vars(config._parser.parse_known_args(a)) for a in (typed, []))
        # Such as --lf or a plugin's flag. Only a collection without them shows what they do.
        self.has_other_options = any(
            value != defaults.get(name) for name, value in options.items() if name not in _SELECTORS
        )
        self._root = config.rootpath
        here = config.invocation_params.dir
        self._node_ids = [
            (_locate(here, path, config.option.pyargs), selector)
            for path, _, selector in (word.partition("::") for word in options["file_or_dir"])
        ]
        self._ignored = [os.path.abspath(here / path) for path in options["ignore"] or ()]
        self._ignored_globs = [os.path.abspath(here / g) for g in options["ignore_glob"] or ()]
        self._deselected = tuple(options["deselect"] or ())
        self._keyword = options["keyword"].strip()
        self._marks = options["markexpr"].strip()

    def paths(self) -> list[str]:
        """The files and directories that were named. An empty list means all."""
        return [path for path, _ in self._node_ids]

    def wanted(self, tests: dict[str, pytest.Item | None]) -> list[str]:
        """The ids that the command line selects. A test that no longer exists has no item."""
        keyword = Expression.compile(self._keyword) if self._keyword and tests else None
        marks = Expression.compile(self._marks) if self._marks and tests else None

        def matches(id: str, item: pytest.Item | None) -> bool:
            if item is None:  # Its marks are unknown, so -m cannot excuse it.
                return not keyword or keyword.evaluate(lambda w, /, **_: w.lower() in id.lower())
            if keyword and not keyword.evaluate(KeywordMatcher.from_item(item)):
                return False
            return not marks or marks.evaluate(partial(_has_mark, item))

        return [id for id, item in tests.items() if self._is_in_scope(id) and matches(id, item)]

    def named(self, hidden: list[str], collected: list[str]) -> list[str]:
        """The hidden tests of each node id that was typed and has no test left to run."""
        return [
            id
            for path, selector in self._node_ids
            if selector and not any(self._selects(path, selector, id) for id in collected)
            for id in hidden
            if self._selects(path, selector, id)
        ]

    def _is_in_scope(self, id: str) -> bool:
        file = self._file_of(id)
        if id.startswith(self._deselected) or any(_is_within(file, p) for p in self._ignored):
            return False
        names = [file, *map(str, Path(file).parents)] if self._ignored_globs else []
        if any(fnmatch.filter(names, glob) for glob in self._ignored_globs):
            return False
        return not self._node_ids or any(self._selects(*node, id) for node in self._node_ids)

    def _selects(self, path: str, selector: str, id: str) -> bool:
        name = id.partition("::")[2]
        if selector and name != selector and not name.startswith((f"{selector}::", f"{selector}[")):
            return False
        return _is_within(self._file_of(id), path)

    def _file_of(self, id: str) -> str:
        return os.path.abspath(self._root / id.partition("::")[0])


def _locate(here: Path, argument: str, may_be_module: bool) -> str:
    if may_be_module and not os.path.exists(here / argument):
        spec = util.find_spec(argument)
        if spec and (found := next(iter(spec.submodule_search_locations or ()), spec.origin)):
            return found
    return os.path.abspath(here / argument)


def _has_mark(item: pytest.Item, name: str, /, **arguments: object) -> bool:
    marks = item.iter_markers(name)
    return any(all(mark.kwargs.get(k) == v for k, v in arguments.items()) for mark in marks)


@lru_cache(1024)
def _is_within(file: str, path: str) -> bool:
    return Path(file).is_relative_to(path) or Path(file).resolve().is_relative_to(
        Path(path).resolve()
    )

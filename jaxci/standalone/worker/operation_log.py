"""Writes down which operations each test used, for `jaxci suite --record-ops`.

A worker appends a line to its log after each test. During one it keeps the same line in a second
file, which is what a crash leaves. suite/programs/usage.py reads both.
"""

import io
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .operations import keys_in

_MAX_SAMPLE_BYTES = 4 << 20


def sample_path(directory: Path, key: str, has_failed: bool) -> Path:
    """A program with that operation."""
    return directory / f"{quote(key, safe='')[:200]}.{'failed' if has_failed else 'seen'}.mlirbc"


class OperationLog:
    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)
        stem = f"{directory}/{time.time_ns()}-{os.getpid()}"
        self._log = os.open(f"{stem}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._unfinished = os.open(f"{stem}.unfinished", os.O_WRONLY | os.O_CREAT, 0o666)
        self._sampled: set[tuple[str, bool]] = set()
        self.begin_test("")

    def begin_test(self, id: str) -> None:
        self._test = id
        self._compiled: set[str] = set()
        self._ran: set[str] = set()
        self._failing: set[str] = set()  # Those of the program that raised, or is being run.
        # By the executable's id. Holding the executable itself would keep it from being freed.
        self._programs: dict[int, set[str]] = {}

    def end_test(self, has_passed: bool) -> None:
        os.write(self._log, self._line(self._failing, has_passed))
        os.ftruncate(self._unfinished, 0)
        self.begin_test("")

    def compile(self, module: Any, compile: Callable[[], Any]) -> Any:
        keys = keys_in(module.operation)
        self._compiled |= keys
        self._keep_sample(module, keys, has_failed=False)
        try:
            executable = self._attempt(keys, compile)
        except Exception:
            self._keep_sample(module, keys, has_failed=True)
            raise
        self._programs[id(executable)] = keys
        return executable

    def execute(self, executor: Any, arguments: tuple[Any, ...], execute: Callable[[], Any]) -> Any:
        if (keys := self._programs.pop(id(executor.xla_executable), None)) is None:
            return execute()
        results = self._attempt(keys, execute)
        self._ran |= keys
        return results

    def _attempt(self, keys: set[str], action: Callable[[], Any]) -> Any:
        os.pwrite(self._unfinished, self._line(keys, False), 0)
        try:
            return action()
        except Exception:
            self._failing = keys
            raise
        finally:
            os.pwrite(self._unfinished, self._line(self._failing, False), 0)

    def _line(self, failing: set[str], has_passed: bool) -> bytes:
        used = self._ran if has_passed else self._compiled
        line = {"test": self._test, "passed": has_passed, "used": list(used)}
        return json.dumps(line | {"failing": [] if has_passed else list(failing)}).encode() + b"\n"

    def _keep_sample(self, module: Any, keys: set[str], has_failed: bool) -> None:
        new = [key for key in keys if (key, has_failed) not in self._sampled]
        paths = [sample_path(self._directory, key, has_failed) for key in new]
        if paths := [path for path in paths if not path.exists()]:
            module.operation.write_bytecode(buffer := io.BytesIO())
            if buffer.tell() > _MAX_SAMPLE_BYTES:
                return
            whole = self._directory / f"{os.getpid()}.partial"
            for path in paths:
                whole.write_bytes(buffer.getbuffer())
                whole.replace(path)
        self._sampled.update((key, has_failed) for key in new)

"""Keeps the programs, with their inputs, that may be why a test fails. For `jaxci reduce`.

Each is a directory with module.mlir and, if it got as far as running, inputs.npz:

    running   what the backend is compiling or running now, which is what a crash or hang leaves
    raised    the last one that raised an exception
    wrong     the first one whose results differ from the CPU's
"""

import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import replay

RUNNING, RAISED, WRONG = "running", "raised", "wrong"


class ProgramCapture:
    def __init__(self, directory: str, backend: str) -> None:
        self._directory, self._backend = Path(directory), backend
        self._texts: dict[int, tuple[Any, str]] = {}  # By the executable's id.

    def begin_test(self, id: str) -> None:
        pass

    def end_test(self, has_passed: bool) -> None:
        pass

    def compile(self, module: Any, compile: Callable[[], Any]) -> Any:
        # So that every call of a jitted function is seen, and not only the first.
        vars(sys.modules["jax._src.pjit"])["_get_fastpath_data"] = lambda *_, **__: None
        text = module.operation.get_asm(enable_debug_info=False)
        executable = self._attempt(text, None, compile)
        self._texts[id(executable)] = executable, text
        return executable

    def execute(self, executor: Any, arguments: tuple[Any, ...], execute: Callable[[], Any]) -> Any:
        import jax
        import numpy as np

        known = self._texts.get(id(executor.xla_executable))
        has_effects = executor.ordered_effects or executor.has_host_callbacks or executor.mut
        if not known or has_effects or len(executor.xla_executable.local_devices()) > 1:
            return execute()
        with jax.transfer_guard("allow"):
            kept = [value for n, value in enumerate(arguments) if n in executor.kept_var_idx]
            inputs = [np.array(value) for value in executor.in_handler(kept)]
            results = self._attempt(known[1], inputs, lambda: jax.block_until_ready(execute()))
            if self._backend != "cpu" and not (self._directory / WRONG).exists():
                self._compare(known[1], inputs, results)
        return results

    def _compare(self, text: str, inputs: list[Any], results: list[Any]) -> None:
        import numpy as np

        with suppress(Exception):  # Such as a custom call that only the backend has.
            found = [np.asarray(getattr(value, "_base_array", value)) for value in results]
            if replay.difference(found, replay.run(text, inputs, "cpu")):
                self._keep(WRONG, text, inputs)

    def _attempt(self, text: str, inputs: list[Any] | None, action: Callable[[], Any]) -> Any:
        self._keep(RUNNING, text, inputs)
        try:
            return action()
        except Exception:
            self._keep(RAISED, text, inputs)
            raise
        finally:
            shutil.rmtree(self._directory / RUNNING, ignore_errors=True)

    def _keep(self, name: str, text: str, inputs: list[Any] | None) -> None:
        shutil.rmtree(directory := self._directory / name, ignore_errors=True)
        directory.mkdir(parents=True)
        (directory / "module.mlir").write_text(text)
        if inputs is not None:
            replay.save_inputs(directory / "inputs.npz", inputs)

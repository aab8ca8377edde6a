"""Cuts StableHLO programs down and tries them, as the harness asks. It makes no decision.

jaxci/suite/programs/messages.py defines the requests and their answers.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jax._src.interpreters import mlir
from jaxlib.mlir import ir

from . import replay, slicing
from .channel import Channel, Message
from .operations import all_operations, is_computation, key_of, keys_in
from .program_runner import ProgramRunner


class _Program(NamedTuple):
    module: Any
    inputs: Sequence[Any]


def serve(channel: Channel, backend: str) -> None:
    server = _Server(backend)
    with mlir.make_ir_context() as context, ir.Location.unknown():
        context.enable_multithreading(False)  # A fork would lose the threads.
        while request := channel.receive():
            try:
                answer = server.answer(request)
            except slicing.CannotSlice:
                answer = {"outcome": "not_run"}
            channel.send("tried", **answer)
    server.runner.stop()


class _Server:
    def __init__(self, backend: str) -> None:
        self.runner, self._backend = ProgramRunner(), backend
        self._current = self._tried = _Program(None, [])
        self._values: dict[Any, Any] | None = None  # Those of the current program's `main`.
        self._seconds = 0.0

    def answer(self, request: Message) -> Message:
        if request["type"] == "keep":
            self._current, self._values = self._tried, None
            return self._save(Path(request["directory"]))
        self._seconds = request["seconds"]
        make = {"load": self._load, "alone": self._alone, "part": self._part, "enter": self._enter}
        self._tried = make[request["type"]](request)
        return self._try(self._tried, request["compare"])

    def _try(self, program: _Program, compare: bool) -> Message:
        text, size = str(program.module), slicing.count_operations(program.module)
        ending = self.runner.run(text, program.inputs, self._backend, self._seconds)
        answer: Message = {"outcome": ending.outcome, "message": ending.message}
        answer["output"] = ending.output
        names = {each.name for each in all_operations(program.module.operation)}
        answer |= {"keys": sorted(keys_in(program.module.operation)), "size": size}
        answer["has_custom_call"] = "stablehlo.custom_call" in names
        if compare and self._backend != "cpu":
            on_cpu = self.runner.run(text, program.inputs, "cpu", self._seconds)
            answer["works_on_cpu"] = on_cpu.outcome == "passed"
            if ending.outcome == on_cpu.outcome == "passed":
                answer["difference"] = replay.difference(ending.results, on_cpu.results)
        return answer

    def _save(self, directory: Path) -> Message:
        module, inputs = self._current
        (directory / "module.mlir").write_text(str(module))
        replay.save_inputs(directory / "inputs.npz", inputs)
        blocks = [len(self._blocks_in(each)) for each in self._operations()]
        return {"outcome": "passed", "blocks": blocks}

    def _load(self, request: Message) -> _Program:
        directory = Path(request["directory"])
        module = ir.Module.parse((directory / "module.mlir").read_text())
        if (directory / "inputs.npz").exists():
            return _Program(module, replay.load_inputs(directory / "inputs.npz"))
        return _Program(module, slicing.inputs_for(slicing.main_block(module).arguments, {}))

    def _alone(self, request: Message) -> _Program:
        """The first operation of that name and dtype, with made-up inputs."""
        module = ir.Module.parse(Path(request["sample"]).read_bytes())
        found = (each for each in all_operations(module.operation) if is_computation(each))
        operation = next(each for each in found if key_of(each) == request["key"])
        program = slicing.program_of(module, [operation], list(operation.results))
        return _Program(program, slicing.inputs_for(slicing.outer_values([operation]), {}))

    def _part(self, request: Message) -> _Program:
        operations = self._operations()
        return self._slice([operations[index] for index in request["operations"]], self._known())

    def _enter(self, request: Message) -> _Program:
        """The body of a call, a loop or a branch. A loop gets the values of its first turn."""
        operation = self._operations()[request["operation"]]
        block, known = self._blocks_in(operation)[request["block"]], dict(self._known())
        for inner, outer in zip(block.arguments, operation.operands, strict=False):
            if inner.type == outer.type and outer in known:
                known[inner] = known[outer]
        return self._slice(slicing.operations_of(block), known)

    def _slice(
        self, operations: list[Any], known: dict[Any, Any], results: Sequence[Any] = ()
    ) -> _Program:
        results = results or slicing.unused_results(operations)
        program = slicing.program_of(self._current.module, operations, results)
        return _Program(program, slicing.inputs_for(slicing.outer_values(operations), known))

    def _operations(self) -> list[Any]:
        return slicing.operations_of(slicing.main_block(self._current.module))

    def _blocks_in(self, operation: Any) -> list[Any]:
        if operation.name == "func.call":
            callee = operation.attributes["callee"].value
            operation = slicing.functions_of(self._current.module)[callee]
        return [block for region in operation.regions for block in region.blocks]

    def _known(self) -> dict[Any, Any]:
        """The inputs of `main`, and what the CPU computes for each value in it if it can."""
        if self._values is None:
            (module, inputs), operations = self._current, self._operations()
            known = dict(zip(slicing.main_block(module).arguments, inputs, strict=True))
            results = [v for each in operations for v in each.results if slicing.is_array(v)]
            everything = self._slice(operations, known, results)
            ending = self.runner.run(
                str(everything.module), everything.inputs, "cpu", self._seconds
            )
            self._values = known | dict(zip(results, ending.results, strict=False))
        return self._values

"""Reads an HLO or StableHLO file, compiles it, and makes its inputs.

What this uses of jaxlib is private to it.
"""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import sharding_impls
from jax._src.interpreters import mlir
from jaxlib import xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

_DTYPES = {"i1": "bool", "bf16": "bfloat16", "tf32": "float32"}
_RANDOM_VALUES = 100_003  # A large input repeats them. A prime keeps its rows different.


class BadModule(Exception):
    """A module that cannot be read. The message starts with the file, and the place if known."""


class CompilerModule:
    def __init__(self, path: Path, name: str) -> None:
        self._context = mlir.make_ir_context()
        text = path.read_text("utf-8-sig", errors="replace")
        if "\0" in text:  # UTF-16 or a binary form, of which the parsers say nothing useful.
            raise BadModule(f"{name}: it is not UTF-8 text")
        try:
            code = _from_hlo(text) if path.suffix == ".hlo" else text
            self._module = ir.Module.parse(code, self._context)
        except Exception as error:
            raise BadModule(_located(name, str(error))) from None
        self._operations: list[Any] = []
        self._module.operation.walk(self._note)
        self._replace_copies()
        functions = [op for op in self._operations if op.name == "func.func"]
        mains = [f for f in functions if f.attributes["sym_name"].value == "main"]
        if not mains:
            raise BadModule(f"{name}: it has no function named main")
        types = ir.FunctionType(mains[0].attributes["function_type"].value).inputs
        if not all(
            isinstance(each, ir.RankedTensorType) and each.has_static_shape for each in types
        ):
            raise BadModule(f"{name}: each argument of main must be a tensor of a static shape")
        self._parameters = [(tuple(each.shape), _dtype(str(each.element_type))) for each in types]
        self._uses_shardy = any(op.name == "sdy.mesh" for op in self._operations)
        self.partitions = max(self._declared("mhlo.num_partitions"), *self._sharded_over(mains[0]))
        self.replicas = self._replicas()  # 0 if it works with however many there are.

    def _note(self, operation: Any) -> Any:
        self._operations.append(operation)
        return ir.WalkResult.ADVANCE

    def _replace_copies(self) -> None:
        """StableHLO has no copy, and XLA refuses a module that keeps MHLO's."""
        for copy in [op for op in self._operations if op.name == "mhlo.copy"]:
            value = copy.operands[0]
            if "mhlo.sharding" in copy.attributes:  # It was a sharding constraint.
                with self._context, copy.location, ir.InsertionPoint(copy):
                    call = stablehlo.CustomCallOp([value.type], [value], "Sharding")
                    call.attributes["mhlo.sharding"] = copy.attributes["mhlo.sharding"]
                value = call.result
            copy.result.replace_all_uses_with(value)
            copy.erase()
        self._operations.clear()
        self._module.operation.walk(self._note)

    def calls(self, target: str) -> bool:
        return any(
            op.attributes["call_target_name"].value == target
            for op in self._having("call_target_name")
        )

    def _declared(self, name: str) -> int:
        attributes = self._module.operation.attributes
        return int(attributes[name].value) if name in attributes else 1

    def _sharded_over(self, main: Any) -> list[int]:
        """The device counts of its shardings, since a dump need not say how it was partitioned."""
        shardings = [op.attributes["mhlo.sharding"] for op in self._having("mhlo.sharding")]
        for name in [name for name in ("arg_attrs", "res_attrs") if name in main.attributes]:
            listed = main.attributes[name]
            shardings += [each["mhlo.sharding"] for each in listed if "mhlo.sharding" in each]
        parsed = map(xla_client.HloSharding.from_string, {each.value for each in shardings})
        return [1, *(each.num_devices() for each in parsed)]

    def _having(self, attribute: str) -> list[Any]:
        return [op for op in self._operations if attribute in op.attributes]

    def _replicas(self) -> int:
        declared = self._declared("mhlo.num_replicas")
        groups = [op.attributes["replica_groups"] for op in self._having("replica_groups")]
        if declared > 1 or self.partitions > 1 or not groups:
            return declared
        return max((int(id) + 1 for group in groups for id in group), default=0)

    def compile(self, devices: list[Any]) -> Any:
        if devices[0].platform == "cpu":  # JAX does this when it lowers a call to LAPACK.
            jax._src.lib.lapack._lapack.initialize()
        module, *arguments = self.compiler_arguments(devices)
        return devices[0].client.compile_and_load(mlir.module_to_bytecode(module), *arguments)

    def compiler_arguments(self, devices: list[Any]) -> tuple[Any, Any, Any]:
        """The module, devices and options that a client's `compile` takes."""
        options = xla_client.CompileOptions()
        options.num_partitions = self.partitions
        options.num_replicas = len(devices) // self.partitions
        ids = np.array([device.id for device in devices]).reshape(-1, self.partitions)
        options.device_assignment = xla_client.DeviceAssignment.create(ids)
        options.executable_build_options.use_spmd_partitioning = self.partitions > 1
        options.executable_build_options.use_shardy_partitioner = self._uses_shardy
        return self._module, xla_client.DeviceList(tuple(devices)), options

    def input(self, number: int, executable: Any, devices: list[Any]) -> Any:
        """Makes a seeded input, the same in every process and release. Each replica's differs."""
        shape, dtype = self._parameters[number]
        sharding = sharding_impls.GSPMDSharding.get_replicated(devices)
        if self.partitions > 1:
            layout = executable.get_parameter_shardings()[number]
            sharding = sharding_impls.GSPMDSharding(devices, layout)
        replicas = range(len(devices) // self.partitions)
        values = [_values(shape, dtype, [number, replica]) for replica in replicas]
        indices = sharding.devices_indices_map(shape)
        shards = [
            jax.device_put(values[at // self.partitions][indices[device]], device, may_alias=False)
            for at, device in enumerate(devices)
        ]
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)

    @property
    def input_count(self) -> int:
        return len(self._parameters)


def _from_hlo(text: str) -> bytes:
    import jaxlib

    # It has moved between releases.
    home = getattr(jaxlib, "_hlo", xla_client._xla)
    module = home.hlo_module_from_text(text)
    code: bytes = xla_client._xla.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
    return code


def _located(name: str, message: str) -> str:
    found = re.search(r'was parsing (\d+:\d+): error: (.*)|"-":(\d+:\d+): (.*)', message)
    if not found:
        return f"{name}: {' '.join(message.split())[:500]}"
    return f"{name}:{found[1] or found[3]}: {(found[2] or found[4])[:500]}"


def _dtype(element: str) -> Any:
    """The dtype for MLIR's name of a type, such as ui8, f8E4M3FN or complex<f32>."""
    if element.startswith("complex"):
        return np.dtype("complex64" if "32" in element else "complex128")
    name = _DTYPES.get(element) or re.sub(r"^s?i", "int", element).replace("ui", "uint")
    return jax.numpy.dtype(re.sub(r"^f(\d+)", r"float\1", name).replace("E", "_e").lower())


def _values(shape: tuple[int, ...], dtype: Any, seed: list[int]) -> Any:
    """Random values that suit most programs.

    They are positive, for roots and divisors, and small, for indices, loop bounds and products.
    """
    random = np.random.RandomState(seed)  # Unlike a Generator's, its stream never changes.
    count = min(_RANDOM_VALUES, int(np.prod(shape)))
    if dtype.kind == "b":
        values = random.randint(0, 2, count)
    elif jax.numpy.issubdtype(dtype, np.integer):
        values = random.randint(1, min(3, jax.numpy.iinfo(dtype).max) + 1, count)
    else:
        values = random.uniform(0.1, 1, count) / (max(1, shape[-1]) ** 0.5 if len(shape) > 1 else 1)
    return np.resize(values.astype(dtype), shape)

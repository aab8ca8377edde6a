"""Runs module.mlir on inputs.npz, and compares the results with the CPU's. It needs only jax.

    python run.py [NAME=LIBRARY]

The argument names another build of the PJRT plugin. The exit status is not 0 for as long as the
program fails to compile, crashes, hangs or gives a wrong answer.
"""

import faulthandler
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BACKEND = "cpu"
VARIABLES: dict[str, str] = {}  # Defaults, from the run in which the test failed.
SECONDS = 300.0

# By the bits of a mantissa. An accelerator may do a matrix product of f32 with 10 of them.
_TOLERANCES = ((52, 1e-8), (23, 5e-3), (10, 2e-2), (7, 1e-1), (0, 0.5))


def run(text: str, inputs: Sequence[Any], backend: str) -> list[Any]:
    import jax
    import numpy as np
    from jaxlib import xla_client

    if backend == "cpu" and "lapack_" in text:  # JAX does this when it lowers such a call.
        from jax._src.lib import lapack

        lapack._lapack.initialize()
    device = jax.devices(backend)[0]
    program = device.client.compile_and_load(text, [device], xla_client.CompileOptions())
    with jax.enable_x64(True):  # Or device_put would narrow the inputs.
        on_device = [jax.device_put(value, device) for value in inputs]
        return [np.asarray(result) for result in program.execute(on_device)]


def difference(results: Sequence[Any], expected: Sequence[Any], whose: str = "the CPU's") -> str:
    """How the first result that is beyond the tolerance of its dtype differs, if there is one."""
    import numpy as np

    for number, (found, right) in enumerate(zip(results, expected, strict=True)):
        if (wrong := wrong_elements(found, right)).any():
            at = tuple(int(index) for index in np.argwhere(wrong)[0])
            return (
                f"result {number} differs from {whose} in {wrong.sum()} of {wrong.size} "
                f"elements: at {list(at)} it is {found[at]}, and not {right[at]}"
            )
    return ""


def wrong_elements(found: Any, right: Any) -> Any:
    import jax.numpy as jnp
    import numpy as np

    if not jnp.issubdtype(right.dtype, jnp.inexact):
        return np.asarray(found != right)
    tolerance = next(t for bits, t in _TOLERANCES if jnp.finfo(right.dtype).nmant >= bits)
    wide = np.complex128 if jnp.issubdtype(right.dtype, jnp.complexfloating) else np.float64
    found, right = found.astype(wide), right.astype(wide)
    # A sum that nearly cancels is only as exact as its terms, which the other elements hint at.
    sizes = np.abs(right[np.isfinite(right)])
    scale = float(np.median(sizes)) if sizes.size else 0.0
    absolute = tolerance * max(scale, tolerance)
    return ~np.isclose(found, right, rtol=tolerance, atol=absolute, equal_nan=True)


def save_inputs(path: Path, inputs: Sequence[Any]) -> None:
    """NumPy's format lacks dtypes such as bfloat16, so those are stored as their bits."""
    import numpy as np

    arrays: dict[str, Any] = {}
    for number, value in enumerate(inputs):
        is_numpys = value.dtype.type.__module__ == "numpy"
        bits = value if is_numpys else value.view(f"u{value.dtype.itemsize}")
        arrays[f"arg{number}_{value.dtype.name}"] = bits
    with path.open("wb") as file:
        np.savez(file, **arrays)


def load_inputs(path: Path) -> list[Any]:
    import jax.numpy as jnp
    import numpy as np

    with np.load(path) as arrays:
        return [arrays[name].view(jnp.dtype(name.partition("_")[2])) for name in arrays.files]


def main() -> None:
    os.environ.update(VARIABLES | dict(os.environ))
    backend = BACKEND
    if sys.argv[1:]:
        backend, _, library = sys.argv[1].partition("=")
        os.environ["PJRT_NAMES_AND_LIBRARY_PATHS"] = f"{backend}:{library}"
    os.environ["JAX_PLATFORMS"] = ",".join(dict.fromkeys([backend, "cpu"]))
    faulthandler.enable()
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    here = Path(__file__).parent
    text, inputs = (here / "module.mlir").read_text(), load_inputs(here / "inputs.npz")
    results = run(text, inputs, backend)
    if backend != "cpu" and (wrong := difference(results, run(text, inputs, "cpu"))):
        sys.exit(f"Wrong answer on {backend}: {wrong}")
    print(f"It works on {backend}.")


if __name__ == "__main__":
    main()

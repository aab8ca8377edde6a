"""Has auditwheel bundle a wheel's libraries and give it a manylinux tag."""

import sys
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import BuildError
from jaxci.wheels.build_log import run_logged
from jaxci.wheels.compilers import BuildTools
from jaxci.wheels.platform import GPU_LIBRARIES


def repair(
    config: Config, wheel: Path, tools: BuildTools, environment: dict[str, str], log: Path
) -> Path:
    output, tag = wheel.parent / "repaired", tools.platform_tag()
    not_bundled = [*GPU_LIBRARIES, *config.project.wheels.allowed_libraries]
    command = [sys.executable, "-m", "auditwheel", "repair", f"--plat={tag}", "--only-plat"]
    command += [f"--ldpaths={':'.join(map(str, tools.library_directories()))}"]
    command += [*(f"--exclude={glob}" for glob in not_bundled), f"--wheel-dir={output}", str(wheel)]
    variables = environment | {"PATH": f"{tools.patchelf}/bin:{environment['PATH']}"}
    try:
        run_logged("auditwheel", command, variables, wheel.parent, log)
    except BuildError:
        raise BuildError(
            f"auditwheel cannot make a {tag} wheel of {wheel.name}. Its output is in {log}.",
            "If it lacks a library, name that in the artifact's `tools`, or in "
            "wheels.allowed_libraries if users install it themselves.",
        ) from None
    (repaired,) = output.glob("*.whl")
    return repaired

"""The Bazel flags that build native code with a sanitizer, and tell the launcher to run it so."""

import re
import shutil
from pathlib import Path

from jaxci.config.load import Config
from jaxci.errors import UsageError
from jaxci.host.cache import Cache
from jaxci.host.process import capture
from jaxci.model import Accelerator
from jaxci.toolchain.tools import install_tool, locked_program

SANITIZERS = ("address", "thread", "undefined", "cuda")
_RUNTIMES = {"address": "libasan.so", "thread": "libtsan.so", "undefined": "libubsan.so"}
_SUPPORT = Path(__file__).with_name("sanitizer_support.c")
_WRAPPED = ("__tsan_func_entry", "__tsan_func_exit", "__tsan_read8")
_NAMED_FRAMES = ("--copt=-g1", "--copt=-fno-omit-frame-pointer", "--strip=never")


def sanitizer_flags(config: Config, sanitizer: str, accelerator: Accelerator) -> list[str]:
    flags = [*_NAMED_FRAMES, f"--test_env=JAXCI_TEST_SANITIZER={sanitizer}"]
    if sanitizer == "cuda":
        return [*flags, f"--test_env=JAXCI_TEST_TOOL={_compute_sanitizer(config, accelerator)}"]
    compiler = locked_program(config, "gcc") or _host_compiler(config)
    runtime = _runtime(config, compiler, _RUNTIMES[sanitizer])
    compiling = [f"-fsanitize={sanitizer}"]
    linking = [*compiling, f"-Wl,-rpath,{runtime.parent}", _support(config, compiler, sanitizer)]
    if sanitizer == "undefined":
        # It compares type_info objects, which a library with its own libstdc++ does not share.
        compiling.append("-fno-sanitize=vptr")
    else:
        flags.append(f"--test_env=JAXCI_TEST_PRELOAD={runtime}")
    if sanitizer == "thread":
        linking += ["-ldl", *(f"-Wl,--wrap={name}" for name in _WRAPPED)]
    return [
        *flags,
        "--copt=-O1",  # What the sanitizers advise: fast enough, and few frames are lost.
        "--dynamic_mode=off",  # Or each cc_library would get its own copy of the support code.
        *(f"--copt={flag}" for flag in compiling),
        *(f"--linkopt={flag}" for flag in linking),
    ]


def _host_compiler(config: Config) -> Path:
    name = config.environment.get("CC") or "gcc"
    if not (found := shutil.which(name, path=config.environment.get("PATH"))):
        raise UsageError(
            f"A sanitizer needs the compiler that Bazel uses, and there is no {name}.",
            "Set CC to it, or lock one as `cc` under [toolchain.conda] in jaxci.toml.",
        )
    return Path(found)


def _runtime(config: Config, compiler: Path, name: str) -> Path:
    found = capture([compiler, f"-print-file-name={name}"], config.environment).stdout.strip()
    if not found.startswith("/"):  # A compiler repeats a name that it does not find.
        raise UsageError(f"{compiler} has no {name}.", "Install GCC's sanitizer libraries.")
    runtime = Path(found).resolve()
    if re.search("[ :,]", str(runtime)):
        raise UsageError(
            f"The loader cannot preload {runtime}, whose path has a space, a colon or a comma.",
            "Set JAXCI_CACHE_DIR to a directory without one.",
        )
    return runtime


def _support(config: Config, compiler: Path, sanitizer: str) -> str:
    """Compiles sanitizer_support.c once, and returns the object file."""
    command = [str(compiler), "-c", "-O2", "-fPIC", "-fvisibility=hidden"]
    command += ["-DJAXCI_THREAD_SANITIZER"] if sanitizer == "thread" else []

    def build(directory: Path) -> None:
        result = capture([*command, _SUPPORT, "-o", directory / "support.o"], config.environment)
        if not result.ok:
            problem = f"{compiler} cannot compile {_SUPPORT}: {result.explain()}"
            raise UsageError(problem, "Set CC to a working GCC.")

    key = " ".join([*command, _SUPPORT.read_text()])
    return str(Cache(config.settings.cache_dir).entry("sanitizer", key, build) / "support.o")


def _compute_sanitizer(config: Config, accelerator: Accelerator) -> Path:
    if accelerator is not Accelerator.CUDA:
        raise UsageError(
            f"--sanitizer cuda needs an NVIDIA GPU, and the accelerator is {accelerator}.",
            "Run it on such a machine. address, thread and undefined need none.",
        )
    version = config.settings.cuda_version
    if (tool := f"compute-sanitizer-{version}") in config.project.toolchain.conda:
        return install_tool(config, tool) / "bin" / "compute-sanitizer"
    if not (found := shutil.which("compute-sanitizer", path=config.environment.get("PATH"))):
        raise UsageError(
            "compute-sanitizer is neither locked nor on PATH.",
            f'Add {tool} = ["cuda-sanitizer-api={version}"] under [toolchain.conda] in '
            "jaxci.toml, and run `jaxci lock`.",
        )
    return Path(found).absolute()

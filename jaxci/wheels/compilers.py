"""The environment in which a PEP 517 project is built: locked tools, and none of the host's.

Build systems differ in which variables they honour, and some run a plain `gcc`. So the compilers
are wrappers that carry their own flags, under the usual names at the front of PATH.
"""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.config.settings import without_secrets
from jaxci.config.wheels import Artifact
from jaxci.errors import MachineError, UsageError
from jaxci.host.files import write_atomically
from jaxci.host.listener import notify
from jaxci.host.process import Environment, capture
from jaxci.model import Accelerator
from jaxci.toolchain.tools import install_own_or_shipped, install_tool, with_real_paths

_COMPILER = re.compile(
    r"(\w+-){0,4}(cc|c\+\+|c89|c99|gcc|g\+\+|clang|clang\+\+|gfortran|f77|f95|flang|icx|icpx"
    r"|nvcc|hipcc|rustc)(-[\d.]+)?"
)
# Each would bring in the host's compiler, headers or libraries, or flags that no file records.
_HOST_VARIABLES = re.compile(
    r"CC|CXX|CPP|FC|AR|LD|RANLIB|LD(CXX)?SHARED|(C|CXX|CPP|F|LD|CUDA)FLAGS|CPATH|\w+_INCLUDE_PATH"
    r"|LIBRARY_PATH|LD_RUN_PATH|COMPILER_PATH|GCC_EXEC_PREFIX|PKG_CONFIG_(PATH|LIBDIR)|CONDA_PREFIX"
    r"|CMAKE_(PREFIX_PATH|TOOLCHAIN_FILE|\w+_LAUNCHER)|CUDA(CXX|HOSTCXX|ARCHS|_HOME|_PATH)"
    r"|CUDAToolkit_ROOT|NVCC_\w+"
)
_REFUSAL = """\
echo "jaxci: ${0##*/} is the host's compiler. Lock one, and name it in the artifact's tools." >&2
exit 127"""
_NOT_NATIVE = """\
case " $* " in *" -march=native "* | *" -mcpu=native "*)
  echo "jaxci: a wheel built for the native processor crashes on others. Name one, or none." >&2
  exit 1
esac"""
# nvcc names internal symbols after the source's absolute path and a random number.
_STEADY_NVCC = """\
for argument; do
  case "$argument" in *.cu)
    name="${argument#"$JAXCI_BUILD_DIR"/}"
    set -- "$@" --objdir-as-tempdir "-frandom-seed=$name" \\
      "-Xcudafe=--orig_src_path_name=$name" "-Xcicc=--orig_src_path_name=$name"
    break
  esac
done"""
# A static libstdc++ whose symbols were exported would be mixed up with the one that jaxlib loads.
_HIDE_LIBSTDCXX = "*link:\n+ --exclude-libs libstdc++.a\n\n"
# Without -D, these put the time into a static library, whatever SOURCE_DATE_EPOCH says.
_WRITE_ARCHIVES = ("ar", "gcc-ar", "ranlib", "gcc-ranlib", "objcopy", "strip")
_CMAKE_TOOLCHAIN = "set(CMAKE_SYSTEM_IGNORE_PREFIX_PATH / /usr /usr/local /opt)\n"


class BuildTools(NamedTuple):
    """The prefixes of the locked tools that build one artifact."""

    python: Path
    cc: Path
    patchelf: Path
    cuda: Path | None
    others: list[Path]
    locks: list[Path]

    @property
    def triple(self) -> str:
        compilers = sorted(self.cc.glob("bin/*-conda-linux-gnu-gcc"))
        if not (compilers and any(self.cc.glob("bin/*-conda-linux-gnu-g++"))):
            raise UsageError(
                "The locked tool `cc` has no gcc and g++.",
                "Add gxx_impl_linux-64 to it in jaxci.toml, and run `jaxci lock`.",
            )
        return compilers[0].name.removesuffix("-gcc")

    @property
    def sysroot(self) -> Path:
        return self.cc / self.triple / "sysroot"

    def platform_tag(self) -> str:
        """The manylinux of the glibc that the compiler links against."""
        glibc = next(self.cc.glob("conda-meta/sysroot_*")).name.split("-")[-2]
        return f"manylinux_{glibc.replace('.', '_')}_{os.uname().machine}"

    def library_directories(self) -> list[Path]:
        """Where a library that the wheel bundles may come from."""
        prefixes = [*self.others, self.cc]
        return [self.sysroot / "lib64", self.sysroot / "usr/lib64", *(p / "lib" for p in prefixes)]


def install_build_tools(config: Config, artifact: Artifact, python: str) -> BuildTools:
    names = [f"python-{python}", "cc", "patchelf"]
    if artifact.accelerator is Accelerator.CUDA:
        names.append(f"cuda-{config.settings.cuda_version}")
    installed = [install_own_or_shipped(config, name) for name in names]
    interpreter, cc, patchelf, *cuda = (tool.prefix for tool in installed)
    others = [with_real_paths(config, install_tool(config, name)) for name in artifact.tools]
    locks = [tool.lock for tool in installed]
    return BuildTools(interpreter, cc, patchelf, cuda[0] if cuda else None, others, locks)


def host_compilers(environment: Environment) -> Iterator[Path]:
    for directory in filter(os.path.isdir, environment.get("PATH", os.defpath).split(":")):
        yield from (path for path in Path(directory).glob("*") if _COMPILER.fullmatch(path.name))


def build_environment(config: Config, tools: BuildTools, directory: Path) -> dict[str, str]:
    """Writes the wrappers into `directory`, under which the whole build must take place."""
    inherited = without_secrets(config.environment)
    if ignored := sorted(filter(_HOST_VARIABLES.fullmatch, inherited)):
        notify(f"the build does not get {', '.join(ignored)}; an artifact's `env` can set them")
    for name in ("bin", "lib", "tmp"):
        (directory / name).mkdir()
    wrappers = directory / "bin"
    _write_wrappers(config, tools, directory)
    write_atomically(directory / "toolchain.cmake", _CMAKE_TOOLCHAIN)
    programs = [wrappers, *(prefix / "bin" for prefix in tools.others)]
    pkg_config = [p / name / "pkgconfig" for p in tools.others for name in ("lib", "share")]
    variables = {
        "PATH": _joined([*programs, inherited.get("PATH", os.defpath)]),
        "CC": "gcc",
        "CXX": "g++",
        # Python's own settings for these add a run path into its prefix.
        "LDSHARED": "gcc -shared",
        "LDCXXSHARED": "g++ -shared",
        "CMAKE_PREFIX_PATH": _joined([*tools.others, tools.sysroot / "usr"]),
        "CMAKE_TOOLCHAIN_FILE": str(directory / "toolchain.cmake"),
        "PKG_CONFIG_LIBDIR": _joined([*pkg_config, directory / "lib"]),
        "TMPDIR": str(directory / "tmp"),
        "GIT_CEILING_DIRECTORIES": str(directory),
        "PYTHONHASHSEED": "0",
    }
    if tools.cuda:
        variables |= {"CUDACXX": str(wrappers / "nvcc"), "CUDAHOSTCXX": str(wrappers / "g++")}
        variables["CUDA_HOME"] = str(tools.cuda)
    return {name: value for name, value in inherited.items() if name not in ignored} | variables


def _joined(paths: list[Path | str]) -> str:
    return ":".join(map(str, paths))


def _write_wrappers(config: Config, tools: BuildTools, directory: Path) -> None:
    prefix = f"{tools.triple}-"
    provided = {path.name for other in tools.others for path in other.glob("bin/*")}
    scripts = {p.name: _REFUSAL for p in host_compilers(config.environment)}
    scripts = {name: script for name, script in scripts.items() if name not in provided}
    flags = _compiler_flags(config, tools, directory)
    for program in tools.cc.glob(f"bin/{prefix}*"):
        name, start = program.name.removeprefix(prefix), f"exec {shlex.quote(str(program))}"
        if _COMPILER.fullmatch(name):
            scripts[name] = f'{_NOT_NATIVE}\n{start} {flags} "$@"'
        else:
            scripts[name] = f'{start} "$@"{" -D" if name in _WRITE_ARCHIVES else ""}'
    if tools.cuda:
        steady = _STEADY_NVCC.replace('"$JAXCI_BUILD_DIR"', shlex.quote(str(directory)))
        scripts["nvcc"] = f'{steady}\nexec {shlex.quote(str(tools.cuda / "bin/nvcc"))} "$@"'
    for name, script in scripts.items():
        write_atomically(directory / "bin" / name, f"#!/bin/sh\n{script}\n")
        (directory / "bin" / name).chmod(0o755)


def _compiler_flags(config: Config, tools: BuildTools, directory: Path) -> str:
    """The flags that the compiler wrappers add, quoted for a shell."""
    # The built-in specs, since those that conda installs add a run path.
    specs = capture([tools.cc / f"bin/{tools.triple}-gcc", "-dumpspecs"], config.environment, 60)
    if not specs.ok:
        raise MachineError(
            f"The locked compiler does not run: {specs.explain()}", f"Delete {tools.cc}."
        )
    write_atomically(directory / "lib/specs", specs.stdout + _HIDE_LIBSTDCXX)
    # manylinux has an older libstdc++. Unlike -static-libstdc++, this also catches -lstdc++.
    write_atomically(directory / "lib/libstdc++.so", "INPUT(-l:libstdc++.a)\n")
    flags = [f"-specs={directory}/lib/specs", f"-L{directory}/lib", "-static-libgcc"]
    for prefix in tools.others:
        flags += [f"-idirafter{prefix}/include", f"-L{prefix}/lib"]
    flags.append(f"-ffile-prefix-map={config.settings.cache_dir}=/jaxci")
    flags.append(f"-ffile-prefix-map={directory}=/build")
    # uv's environment and a backend's build directory get random names. The last match counts.
    random = '"-ffile-prefix-map=$PWD=." "-ffile-prefix-map=${VIRTUAL_ENV:-/venv}=/venv"'
    return f"{shlex.join(flags)} {random}"

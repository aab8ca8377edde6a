"""Checks a binary against auditwheel's policy for the platform tag of its wheel."""

import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from auditwheel.architecture import Architecture
from auditwheel.libc import Libc
from auditwheel.policy import Policy, WheelPolicies

from jaxci.wheels.binary import Binary

# The drivers' libraries, CUDA's and ROCm's, which come with the machine or in the vendor's wheels.
GPU_LIBRARIES = tuple(
    f"lib{name}.so*"
    for name in (
        *("cuda", "nvidia-ml", "cudart", "cublas", "cublasLt", "cudnn*", "cufft", "cupti"),
        *("curand", "cusolver", "cusparse", "nccl", "nvJitLink", "nvrtc", "nvshmem_host"),
        "nvToolsExt",
        *("amdhip64", "amd_comgr", "amd_smi", "hsa-runtime64", "MIOpen", "rccl", "roctracer64"),
        *("hipblas", "hipblaslt", "hipfft", "hipfftw", "hiprand", "hiprtc", "hipsolver"),
        *("hipsparse", "rocblas", "rocfft", "rocrand", "rocsolver", "rocsparse", "rocm_smi64"),
        *("rocprofiler-*", "rocm_sysdeps_*"),
    )
)
_OLD_NAMES = {
    "manylinux1": "manylinux_2_5",
    "manylinux2010": "manylinux_2_12",
    "manylinux2014": "manylinux_2_17",
}
_MACHINES = {
    "x86_64": "EM_X86_64",
    "aarch64": "EM_AARCH64",
    "i686": "EM_386",
    "armv7l": "EM_ARM",
    "loongarch64": "EM_LOONGARCH",
    "ppc64": "EM_PPC64",
    "ppc64le": "EM_PPC64",
    "riscv64": "EM_RISCV",
    "s390x": "EM_S390",
}
_LOADER = re.compile(r"ld-linux|ld64\.so|ld-musl")
_NAMES_OF_MUSL = re.compile(r"lib(c|pthread|rt|m|dl|util|xnet)\.so")  # Its loader answers to them.
_BUILD_DIRECTORY = re.compile(
    r"bazel|execroot|_solib_|\.runfiles|/(build|_work|workspace|tmp)(/|$)"
)
_MAX_SYMBOLS = 5


class PlatformTag(NamedTuple):
    name: str
    machine: str
    policy: Policy
    glibc: tuple[int, ...]  # It can be later than the policy's, since not every release has one.

    @property
    def is_musl(self) -> bool:
        return not self.glibc

    def provides(self, library: str) -> bool:
        is_musl_itself = self.is_musl and _NAMES_OF_MUSL.fullmatch(library)
        return bool(library in self.policy.whitelist or _LOADER.match(library) or is_musl_itself)


def parse_tag(tag: str) -> PlatformTag | None:
    """Parses a platform tag. Returns None if it is neither manylinux nor musllinux."""
    first, _, rest = tag.partition("_")
    match = re.fullmatch(
        r"(many|musl)linux_(\d+)_(\d+)_(\w+)", f"{_OLD_NAMES.get(first, first)}_{rest}"
    )
    if not match or match[4] not in [architecture.value for architecture in Architecture]:
        return None
    version, is_musl = (int(match[2]), int(match[3])), match[1] == "musl"
    policies = WheelPolicies(
        libc=Libc.MUSL if is_musl else Libc.GLIBC,
        arch=Architecture(match[4]),
        musl_policy=f"musllinux_1_{min(2, max(1, version[1]))}" if is_musl else None,
    )
    named = [(tuple(map(int, p.name.split("_")[1:3])), p) for p in policies if p.priority]
    fitting = [
        policy for level, policy in sorted(named, key=lambda pair: pair[0]) if level <= version
    ]
    return PlatformTag(tag, match[4], fitting[-1], () if is_musl else version) if fitting else None


def symbol_faults(binary: Binary, tag: PlatformTag, bundled: Collection[str]) -> Iterator[str]:
    if binary.machine != _MACHINES.get(tag.machine):
        yield f"is for {binary.machine.removeprefix('EM_').lower()}, and the tag is {tag.name}"
        return
    system = [need for need in binary.versions() if need.library not in bundled]
    too_new = [need for need in system if not _allows(tag, need.version)]
    symbols = binary.undefined_symbols(weak_too=True) if too_new else {}
    for need in too_new:
        names = sorted(name for name, number in symbols.items() if number == need.number)
        more = f" and {len(names) - _MAX_SYMBOLS} more" if len(names) > _MAX_SYMBOLS else ""
        which = f" for {', '.join(names[:_MAX_SYMBOLS])}{more}" if names else ""
        yield f"needs {need.version} of {need.library}{which}, which {tag.name} does not have"
    forbidding = [name for name in binary.needed if name in tag.policy.blacklist]
    # A weak symbol is null where the system lacks it, and its user checks for that.
    symbols = binary.undefined_symbols(weak_too=False) if forbidding else {}
    for library in forbidding:
        for name in sorted(tag.policy.blacklist[library] & symbols.keys()):
            yield f"uses {name} of {library}, which {tag.name} forbids"


def _allows(tag: PlatformTag, version: str) -> bool:
    family, _, number = version.partition("_")
    if family == "GLIBC" and re.fullmatch(r"[0-9]+(\.[0-9]+)+", number):
        return tuple(map(int, number.split(".")[:2])) <= tag.glibc
    return number in tag.policy.symbol_versions.get(family, [number])


def library_faults(
    binary: Binary, tag: PlatformTag, bundled: Collection[str], allowed: Sequence[str]
) -> Iterator[str]:
    for library in binary.needed:
        is_listed = any(fnmatchcase(library, glob) for glob in (*GPU_LIBRARIES, *allowed))
        if not (is_listed or library in bundled or tag.provides(library)):
            yield f"needs {library}, which is not bundled, in {tag.name} or on the allow-list"


def stack_faults(binary: Binary, tag: PlatformTag) -> Iterator[str]:
    if binary.linkage.is_library and not tag.is_musl and binary.has_executable_stack():
        yield (
            "needs an executable stack, so glibc 2.41 and later refuse to load it; "
            "link it with -z noexecstack"
        )


def run_path_faults(binary: Binary) -> Iterator[str]:
    for path in binary.run_paths:
        if path.startswith(("$ORIGIN", "${ORIGIN}")):
            continue
        if not path.startswith("/"):
            yield f"has the run path {path!r}, which loads libraries from the current directory"
        elif _BUILD_DIRECTORY.search(path) or not path.startswith(("/usr/", "/lib", "/opt/")):
            yield f"has the run path {path}, which points into a build directory"


def has_bazel_run_paths(binary: Binary) -> bool:
    """Whether Bazel left run paths in it.

    They lead nowhere, but jaxlib's releases have them too.
    """
    return any(path.startswith("$") and _BUILD_DIRECTORY.search(path) for path in binary.run_paths)

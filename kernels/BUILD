load("@jaxci//:defs.bzl", "cuda_library", "if_cuda", "requires_cuda", "wheel")
load("@jaxci_wheels//:defs.bzl", "WHEELS")

package(default_visibility = ["//visibility:public"])

# Only the FFI handlers are exported, so that our libstdc++ cannot clash with the process's.
LINK_OPTIONS = [
    "-Wl,--version-script=$(location exports.lds)",
    "-Wl,--no-undefined",
]

cc_library(
    name = "cpu",
    hdrs = ["cpu.h"],
)

cc_library(
    name = "calls",
    hdrs = ["calls.h"],
    deps = ["@xla//xla/ffi/api:ffi"],
)

cc_binary(
    name = "jaxci_kernels/libcpu.so",
    srcs = ["cpu_handlers.cc"],
    additional_linker_inputs = ["exports.lds"],
    copts = ["-Werror"],
    linkopts = LINK_OPTIONS,
    linkshared = True,
    deps = [
        ":calls",
        ":cpu",
    ],
)

cuda_library(
    name = "cuda",
    srcs = ["cuda_handlers.cu"],
    copts = ["-Werror=all-warnings"],
    deps = [":calls"],
)

cc_binary(
    name = "jaxci_kernels/libgpu.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = LINK_OPTIONS,
    linkshared = True,
    target_compatible_with = requires_cuda(),
    deps = [":cuda"],
)

# Under `jaxci test --wheels` the package is installed, and its sources must not hide it.
alias(
    name = "kernels",
    actual = ":installed" if "jaxci-kernels" in WHEELS else ":sources",
)

py_library(name = "installed")

py_library(
    name = "sources",
    srcs = glob(["jaxci_kernels/*.py"]),
    data = [":jaxci_kernels/libcpu.so"] + if_cuda([":jaxci_kernels/libgpu.so"]),
    imports = ["."],
)

wheel(
    name = "wheel",
    srcs = glob(["jaxci_kernels/*.py"]) + [":jaxci_kernels/libcpu.so"],
    license = "//:LICENSE",
    platform = "manylinux_2_28_x86_64",
    prefixes = {"kernels/": ""},
    pyproject = "pyproject.toml",
    version_file = "jaxci_kernels/__init__.py",
)

# It adds one library to the package, so the two wheels are installed together.
wheel(
    name = "cuda_wheel",
    srcs = [":jaxci_kernels/libgpu.so"],
    distribution = "jaxci-kernels-cuda{cuda_version}",
    license = "//:LICENSE",
    platform = "manylinux_2_28_x86_64",
    prefixes = {"kernels/": ""},
    pyproject = "pyproject.toml",
    requires = ["jaxci-kernels=={version}"],
    version_file = "jaxci_kernels/__init__.py",
)

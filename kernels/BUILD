load("@jaxci//:defs.bzl", "cuda_library", "if_cuda", "requires_cuda")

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

py_library(
    name = "kernels",
    srcs = glob(["jaxci_kernels/*.py"]),
    data = [":jaxci_kernels/libcpu.so"] + if_cuda([":jaxci_kernels/libgpu.so"]),
    imports = ["."],
)

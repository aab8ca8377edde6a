# Declared apart from the tools themselves, so that each is fetched only when a target needs it.

toolchain(
    name = "cc",
    toolchain = "@jaxci_cc//:toolchain",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

toolchain(
    name = "python",
    toolchain = "@jaxci_python//:toolchain",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)

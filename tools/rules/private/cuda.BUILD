load("@jaxci//private:cuda.bzl", "cuda_compiler")
load("@rules_cc//cc:defs.bzl", "cc_library")
load(":report.bzl", "REPORT")

package(default_visibility = ["//visibility:public"])

cuda_compiler(
    name = "compiler",
    capabilities = REPORT["compute_capabilities"],
    files = glob([
        "bin/**",
        "lib/*.so*",
        "nvvm/bin/*",
        "nvvm/libdevice/*",
        "targets/*/include/**",
        "targets/*/nvvm/bin/*",
        "targets/*/nvvm/libdevice/*",
    ]),
    nvcc = "bin/nvcc",
)

cc_library(
    name = "runtime",
    srcs = glob(["targets/*/lib/libcudart_static.a"]),
    linkopts = [
        "-ldl",
        "-lrt",
    ],
    linkstatic = True,
)

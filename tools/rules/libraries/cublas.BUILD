load("@rules_cc//cc:defs.bzl", "cc_library")

HEADERS = glob(["targets/*/include/**/*.h*"])

cc_library(
    name = "cublas",
    # By the names that the loader asks for, such as libcublas.so.12.
    srcs = [
        library
        for library in glob(["targets/*/lib/libcublas*.so.*"])
        if library.rpartition(".so.")[2].isdigit()
    ] + ["lib/libgcc_s.so.1"],
    hdrs = HEADERS,
    includes = [HEADERS[0].partition("/include/")[0] + "/include"],
    visibility = ["//visibility:public"],
)

load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "benchmark",
    # It is built against a newer libstdc++ than the compiler's, so it brings that along.
    srcs = [
        "lib/libbenchmark.so.1",
        "lib/libgcc_s.so.1",
        "lib/libstdc++.so.6",
    ],
    hdrs = glob(["include/benchmark/*.h"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)

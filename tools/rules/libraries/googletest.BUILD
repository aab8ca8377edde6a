# The labels are those of googletest's own tree.

load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "gtest",
    # It is built against a newer libstdc++ than the compiler's, so it brings that along.
    srcs = glob([
        "lib/libgmock.so.*",
        "lib/libgtest.so.*",
    ]) + [
        "lib/libgcc_s.so.1",
        "lib/libstdc++.so.6",
    ],
    hdrs = glob(["include/**/*.h"]),
    includes = ["include"],
)

cc_library(
    name = "gtest_main",
    srcs = glob(["lib/libgmock_main.so.*"]),
    deps = [":gtest"],
)

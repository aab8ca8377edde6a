# The labels are those of XLA's own tree.

load("@rules_cc//cc:defs.bzl", "cc_library")

package(
    default_visibility = ["//visibility:public"],
    # As on Bazel 7, so that warnings in these headers stay out of a user's build.
    features = ["system_include_paths"],
)

cc_library(
    name = "c_api",
    hdrs = ["c_api.h"],
    includes = ["../../.."],
)

cc_library(
    name = "ffi",
    hdrs = [
        "api.h",
        "ffi.h",
    ],
    deps = [":c_api"],
)

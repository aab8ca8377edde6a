load("@jaxci//:defs.bzl", "accelerator_test")

test_suite(
    name = "all_tests",
    visibility = ["//:__pkg__"],
)

py_library(
    name = "acceptance",
    testonly = True,
    srcs = ["acceptance.py"],
    imports = ["."],
)

py_library(
    name = "sharded",
    testonly = True,
    srcs = ["sharded.py"],
    imports = ["."],
    visibility = ["//tests/compile:__pkg__"],
)

accelerator_test(
    name = "kernels_test",
    shard_count = 2,
    deps = [
        ":acceptance",
        "//kernels",
    ],
)

accelerator_test(
    name = "atomics_test",
    deps = [
        ":acceptance",
        "//kernels",
    ],
)

accelerator_test(
    name = "memory_test",
    memory = "3GiB",
    deps = [":acceptance"],
)

[accelerator_test(
    name = name,
    deps = [":acceptance"],
) for name in [
    "dtypes_test",
    "hermetic_test",
    "numerics_test",
]]

[accelerator_test(
    name = name,
    devices = "all",
    deps = [
        ":acceptance",
        ":sharded",
    ],
) for name in [
    "collectives_test",
    "sharding_test",
]]

accelerator_test(
    name = "processes_test",
    processes = "all",
    deps = [":acceptance"],
)

accelerator_test(
    name = "distributed_test",
    devices = 2,
    deps = [":acceptance"],
)

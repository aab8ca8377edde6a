load("@jaxci//:defs.bzl", "accelerator_tags")

cc_binary(
    name = "kernels_benchmark",
    srcs = ["kernels_benchmark.cc"],
    tags = ["benchmark"],
    deps = [
        "//kernels:cpu",
        "@google_benchmark//:benchmark",
    ],
)

py_binary(
    name = "jax_benchmark",
    srcs = ["jax_benchmark.py"],
    tags = ["benchmark"],
    deps = ["//kernels"],
)

py_binary(
    name = "collective_benchmark",
    srcs = ["collective_benchmark.py"],
    tags = ["benchmark"] + accelerator_tags(devices = "all"),
)

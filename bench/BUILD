cc_binary(
    name = "kernels_benchmark",
    srcs = ["kernels_benchmark.cc"],
    tags = ["benchmark"],
    deps = [
        "//kernels:cpu",
        "@google_benchmark//:benchmark",
    ],
)

load("@jaxci//:defs.bzl", "compile_test")

compile_test(
    name = "kernels",
    srcs = ["kernel_programs.py"],
    gpus = [
        "l4",
        "h100:8",
    ],
    deps = ["//kernels"],
)

compile_test(
    name = "sharded",
    srcs = ["sharded_programs.py"],
    gpus = [
        "l4",
        "h100:8",
    ],
    deps = ["//tests/accelerator:sharded"],
)

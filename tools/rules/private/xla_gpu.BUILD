load("@rules_python//python:defs.bzl", "py_library")

py_library(
    name = "compiler",
    data = glob(
        ["*/**"],
        exclude = [
            "**/* *",
            "*.dist-info/RECORD",
            "*.dist-info/uv_cache.json",
        ],
    ),
    imports = ["."],
    visibility = ["//visibility:public"],
)

"""Stands in for the one rule of bazel_skylib that Bazel's built-in packages load."""

def bzl_library(name, srcs = [], deps = [], **kwargs):
    native.filegroup(name = name, srcs = srcs + deps, **kwargs)

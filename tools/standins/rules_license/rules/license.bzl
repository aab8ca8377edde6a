"""Stands in for the one rule of rules_license that Bazel's own @platforms loads."""

def license(name, **_):
    native.filegroup(name = name)

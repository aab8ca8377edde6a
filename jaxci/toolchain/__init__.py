"""Bazel, Python and compilers: pinned, and installed when first needed."""

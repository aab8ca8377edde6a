load(":flag.bzl", "ignored_flag")

# Bazel 9 takes its flag of this name from here. The stand-in never adds an __init__.py.
ignored_flag(
    name = "incompatible_default_to_explicit_init_py",
    build_setting_default = True,
)

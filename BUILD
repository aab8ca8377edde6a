load("@jaxci//:defs.bzl", "wheel")

exports_files([
    "LICENSE",
    "tools/jaxci",
])

test_suite(
    name = "acceptance_tests",
    tests = ["//tests/accelerator:all_tests"],
)

wheel(
    name = "wheel",
    srcs = glob(
        ["jaxci/**"],
        exclude = ["**/__pycache__/**"],
    ) + ["@jaxci_shipped//:files"],
    license = "LICENSE",
    prefixes = {"shipped/": "jaxci/shipped/"},
    pyproject = "pyproject.toml",
    strip_suffix = ".shipped",
    version_file = "jaxci/__init__.py",
)

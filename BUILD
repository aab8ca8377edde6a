exports_files([
    "LICENSE",
    "tools/jaxci",
])

test_suite(
    name = "acceptance_tests",
    tests = ["//tests/accelerator:all_tests"],
)

package(default_visibility = ["//visibility:public"])

constraint_setting(name = "cpu")

[constraint_value(
    name = name,
    constraint_setting = ":cpu",
) for name in "aarch64 arm armv7 mips64 ppc ppc64le riscv64 s390x wasm32 x86_32 x86_64".split(" ")]

alias(
    name = "arm64",
    actual = ":aarch64",
)

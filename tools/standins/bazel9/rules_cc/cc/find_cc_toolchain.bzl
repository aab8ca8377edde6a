"""How a rule asks for the C++ toolchain."""

_TYPE = Label("@bazel_tools//tools/cpp:toolchain_type")

def find_cc_toolchain(ctx):
    return ctx.toolchains[_TYPE].cc

def use_cc_toolchain():
    return [_TYPE]

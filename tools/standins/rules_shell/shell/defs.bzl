"""Stands in for rules_shell, which Bazel 9 loads for every test."""

def _script(ctx):
    if len(ctx.files.srcs) != 1:
        fail("srcs must be one script")
    program = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = program, target_file = ctx.files.srcs[0], is_executable = True)
    others = [target[DefaultInfo].default_runfiles for target in ctx.attr.data]
    return [
        DefaultInfo(executable = program, runfiles = ctx.runfiles(ctx.files.srcs + ctx.files.data).merge_all(others)),
        RunEnvironmentInfo({name: ctx.expand_location(value, ctx.attr.data) for name, value in ctx.attr.env.items()}),
    ]

_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "env": attr.string_dict(),
    "srcs": attr.label_list(allow_files = True),
}

sh_binary = rule(implementation = _script, attrs = _ATTRS, executable = True)
sh_test = rule(
    implementation = _script,
    attrs = _ATTRS | {"_lcov_merger": attr.label(cfg = "exec", default = configuration_field("coverage", "output_generator"), executable = True)},
    test = True,
)

"""Stands in for rules_python on Bazel 9, which has no Python rules built in."""

_TOOLCHAIN = "@bazel_tools//tools/python:toolchain_type"

PyInfo = provider("The runfiles directories that go on sys.path.", fields = ["imports"])
PyRuntimeInfo = provider("An interpreter.", fields = ["bootstrap_template", "files", "interpreter"])

def _in_runfiles(ctx, path):
    """Turns a path relative to the main repository into one relative to the runfiles root."""
    return path.removeprefix("../") if path.startswith("../") else ctx.workspace_name + "/" + path

def _collect(ctx):
    """Returns the import directories, runfiles and coverage files of a target and its deps."""
    package = "/".join([part for part in (ctx.label.repo_name or ctx.workspace_name, ctx.label.package) if part])
    own = [package if path == "." else package + "/" + path for path in ctx.attr.imports]
    others = [target[DefaultInfo].default_runfiles for target in ctx.attr.deps + ctx.attr.data]
    return (
        depset(own, transitive = [dep[PyInfo].imports for dep in ctx.attr.deps]),
        ctx.runfiles(ctx.files.srcs + ctx.files.data).merge_all(others),
        coverage_common.instrumented_files_info(ctx, source_attributes = ["srcs"], dependency_attributes = ["deps", "data"]),
    )

def _library(ctx):
    imports, runfiles, instrumented = _collect(ctx)
    return [DefaultInfo(files = depset(ctx.files.srcs), runfiles = runfiles), PyInfo(imports = imports), instrumented]

def _main(ctx):
    name = ctx.attr.main.label.name if ctx.attr.main else ctx.label.name + ".py"
    found = [file for file in ctx.files.srcs if ("/" + file.short_path).endswith("/" + name)]
    if len(found) != 1:
        fail("srcs must have exactly one %s. Name the file to run in `main`." % name)
    return found[0]

def _program(ctx):
    imports, runfiles, instrumented = _collect(ctx)
    runtime = ctx.toolchains[_TOOLCHAIN].py3_runtime
    program = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = runtime.bootstrap_template,
        output = program,
        is_executable = True,
        substitutions = {
            "%imports%": ":".join(imports.to_list()),
            "%main%": _in_runfiles(ctx, _main(ctx).short_path),
            "%python_binary%": _in_runfiles(ctx, runtime.interpreter.short_path),
            "%workspace_name%": ctx.workspace_name,
        },
    )
    runfiles = runfiles.merge(ctx.runfiles([runtime.interpreter], transitive_files = runtime.files))
    return [
        DefaultInfo(executable = program, runfiles = runfiles),
        PyInfo(imports = imports),
        RunEnvironmentInfo({name: ctx.expand_location(value, ctx.attr.data) for name, value in ctx.attr.env.items()}),
        instrumented,
    ]

_LIBRARY_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [PyInfo]),
    "imports": attr.string_list(),
    "srcs": attr.label_list(allow_files = [".py"]),
}
_PROGRAM_ATTRS = _LIBRARY_ATTRS | {"env": attr.string_dict(), "main": attr.label(allow_single_file = True)}

py_library = rule(implementation = _library, attrs = _LIBRARY_ATTRS)
py_binary = rule(implementation = _program, attrs = _PROGRAM_ATTRS, executable = True, toolchains = [_TOOLCHAIN])
py_test = rule(
    implementation = _program,
    attrs = _PROGRAM_ATTRS | {"_lcov_merger": attr.label(cfg = "exec", default = configuration_field("coverage", "output_generator"), executable = True)},
    test = True,
    toolchains = [_TOOLCHAIN],
)

py_runtime = rule(
    implementation = lambda ctx: [
        PyRuntimeInfo(bootstrap_template = ctx.file.bootstrap_template, files = depset(ctx.files.files), interpreter = ctx.file.interpreter),
    ],
    attrs = {
        "bootstrap_template": attr.label(allow_single_file = True, mandatory = True),
        "files": attr.label_list(allow_files = True),
        "interpreter": attr.label(allow_single_file = True, mandatory = True),
        "python_version": attr.string(),
    },
)

py_runtime_pair = rule(
    implementation = lambda ctx: [platform_common.ToolchainInfo(py3_runtime = ctx.attr.py3_runtime[PyRuntimeInfo])],
    attrs = {"py3_runtime": attr.label(providers = [PyRuntimeInfo])},
)

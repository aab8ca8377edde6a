"""Building a reproducible wheel with the hermetic Python."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load(":flag.bzl", "FlagInfo")

_PYTHON = "@bazel_tools//tools/python:toolchain_type"

def _stripped(ctx, library):
    toolchain = find_cpp_toolchain(ctx)
    output = ctx.actions.declare_file("%s.stripped/%s" % (ctx.label.name, library.short_path))
    ctx.actions.run(
        executable = toolchain.strip_executable,
        arguments = ["--strip-unneeded", "-o", output.path, library.path],
        inputs = depset([library], transitive = [toolchain.all_files]),
        outputs = [output],
        mnemonic = "Strip",
    )
    return output

def _member(ctx, file):
    """Its path within its repository, with the longest matching prefix replaced."""
    path = "/".join([part for part in (file.owner.package, file.owner.name) if part])
    for prefix in sorted(ctx.attr.prefixes, key = len, reverse = True):
        if path.startswith(prefix):
            path = ctx.attr.prefixes[prefix] + path.removeprefix(prefix)
            break
    return path.removesuffix(ctx.attr.strip_suffix)

def _wheel(ctx):
    if ctx.attr.platform == "any" and [file for file in ctx.files.srcs if file.extension == "so"]:
        fail('platform must be a tag such as "manylinux_2_28_x86_64", since srcs has a library')
    python = ctx.toolchains[_PYTHON].py3_runtime
    files = {_member(ctx, f): _stripped(ctx, f) if f.extension == "so" else f for f in ctx.files.srcs}
    cuda = ctx.attr._cuda_version[FlagInfo].value

    # A directory, since the wheel's name depends on a version that only the action can read.
    output = ctx.actions.declare_directory(ctx.label.name)
    spec = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(spec, json.encode({
        "distribution": ctx.attr.distribution.replace("{cuda_version}", cuda),
        "files": {member: file.path for member, file in files.items()},
        "license": ctx.file.license.path if ctx.file.license else None,
        "output": output.path,
        "pyproject": ctx.file.pyproject.path,
        "requires": ctx.attr.requires,
        "suffix": ctx.attr._suffix[FlagInfo].value,
        "tag": "py3-none-" + ctx.attr.platform,
        "version_file": ctx.file.version_file.path,
    }))
    inputs = [spec, ctx.file._tool, ctx.file.pyproject, ctx.file.version_file] + ctx.files.license
    ctx.actions.run(
        executable = python.interpreter,
        arguments = ["-I", "-B", "-Xutf8", ctx.file._tool.path, spec.path],
        inputs = depset(inputs + files.values(), transitive = [python.files]),
        outputs = [output],
        mnemonic = "Wheel",
    )
    return [DefaultInfo(files = depset([output]))]

wheel = rule(
    doc = "A wheel for any Python 3: sources, and libraries that do not use Python's C API.",
    implementation = _wheel,
    attrs = {
        "distribution": attr.string(doc = "In place of the project's name. It may hold {cuda_version}."),
        "license": attr.label(allow_single_file = True),
        "platform": attr.string(default = "any"),
        "prefixes": attr.string_dict(doc = "From the start of a source's path to what replaces it."),
        "pyproject": attr.label(allow_single_file = True, mandatory = True),
        "requires": attr.string_list(doc = "In place of the project's dependencies and extras. They may hold {version}."),
        "srcs": attr.label_list(allow_files = True),
        "strip_suffix": attr.string(),
        "version_file": attr.label(allow_single_file = True, mandatory = True),
        "_cuda_version": attr.label(default = "//:cuda_version"),
        "_suffix": attr.label(default = "//:version_suffix"),
        "_tool": attr.label(default = ":make_wheel.py", allow_single_file = True),
    },
    toolchains = [_PYTHON] + use_cpp_toolchain(),
)

"""Compiling a C++ rule's sources."""

load(":find_cc_toolchain.bzl", "find_cc_toolchain")

CcInfo = provider("What a dependent needs to compile and to link.", fields = ["compilation_context", "libraries"])

HEADERS = ["h", "hh", "hpp", "hxx", "inc", "inl", "cuh"]
SOURCES = ["c", "cc", "cpp", "cxx", "S"]

_CONTEXT = ("defines", "headers", "includes", "quote_includes", "system_includes")

def merge_cc_infos(cc_infos):
    contexts = [info.compilation_context for info in cc_infos]
    return CcInfo(
        compilation_context = struct(**{name: depset(transitive = [getattr(c, name) for c in contexts]) for name in _CONTEXT}),
        libraries = depset(transitive = [info.libraries for info in cc_infos], order = "topological"),
    )

def _joined(*parts):
    return "/".join([part for part in parts if part]) or "."

def merge_with_deps(ctx, hdrs):
    """The CcInfo of the rule's deps, with its own headers, include paths and defines added."""
    roots = [_joined(ctx.label.workspace_root), _joined(ctx.bin_dir.path, ctx.label.workspace_root)]
    own = struct(
        defines = depset(ctx.attr.defines),
        headers = depset(hdrs + [file for file in ctx.files.srcs if file.extension in HEADERS]),
        includes = depset(),
        quote_includes = depset(roots),
        system_includes = depset([_joined(root, ctx.label.package, path) for root in roots for path in ctx.attr.includes]),
    )
    return merge_cc_infos([CcInfo(compilation_context = own, libraries = depset())] + [dep[CcInfo] for dep in ctx.attr.deps])

def _flags(ctx, context, is_cxx, is_instrumented):
    config, options = find_cc_toolchain(ctx).config, ctx.fragments.cpp
    flags = ctx.actions.args()
    flags.add_all(config.compile_flags + getattr(config, ctx.var["COMPILATION_MODE"] + "_compile_flags", []))
    flags.add_all(config.cxx_flags if is_cxx else [])
    flags.add_all(config.coverage_compile_flags if is_instrumented else [])
    flags.add_all(context.defines, format_each = "-D%s")
    flags.add_all(ctx.attr.local_defines, format_each = "-D%s")
    flags.add_all(context.quote_includes, before_each = "-iquote")
    flags.add_all(context.system_includes, before_each = "-isystem")
    flags.add_all(["-fPIC"] + options.copts + (options.cxxopts if is_cxx else options.conlyopts))
    flags.add_all([word for option in ctx.attr.copts for word in ctx.tokenize(option)])
    return flags.add_all(config.unfiltered_compile_flags)

def compile(ctx, context):
    """Compiles the rule's sources.

    Args:
      ctx: the rule's context.
      context: its compilation context.

    Returns:
      The object files, and what Bazel needs to measure their coverage.
    """
    toolchain = find_cc_toolchain(ctx)

    # A header's lines are counted in the objects that include it.
    is_instrumented = ctx.coverage_instrumented() or any([ctx.coverage_instrumented(dep) for dep in ctx.attr.deps])
    objects, notes = [file for file in ctx.files.srcs if file.extension == "o"], []
    for source in [file for file in ctx.files.srcs if file.extension in SOURCES]:
        stem = "_objs/%s/%s.pic" % (ctx.label.name, source.short_path.removeprefix("../"))
        outputs = [ctx.actions.declare_file(stem + ".o")]
        if is_instrumented and source.extension != "S":
            outputs.append(ctx.actions.declare_file(stem + ".gcno"))
        ctx.actions.run(
            executable = toolchain.compiler_executable,
            arguments = [_flags(ctx, context, source.extension not in ("c", "S"), is_instrumented), "-frandom-seed=" + outputs[0].path, "-c", source.path, "-o", outputs[0].path],
            inputs = depset([source], transitive = [context.headers, toolchain.all_files]),
            outputs = outputs,
            env = {"PWD": "/proc/self/cwd"},  # Keeps the sandbox's path out of the object.
            mnemonic = "CppCompile",
            progress_message = "Compiling %s" % source.short_path,
            use_default_shell_env = True,
        )
        objects.append(outputs[0])
        notes += outputs[1:]
    return objects, coverage_common.instrumented_files_info(
        ctx,
        dependency_attributes = ["deps", "data"],
        extensions = HEADERS + SOURCES,
        metadata_files = notes,
        source_attributes = ["srcs", "hdrs"],
    )

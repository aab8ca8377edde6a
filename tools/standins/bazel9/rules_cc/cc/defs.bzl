"""Stands in for rules_cc on Bazel 9, which has no C++ rules built in. Libraries link statically."""

load("//cc/private/toolchain:unix_cc_toolchain_config.bzl", _cc_toolchain = "cc_toolchain")  # buildifier: disable=bzl-visibility
load(":compile.bzl", "compile", "merge_cc_infos", "merge_with_deps", _CcInfo = "CcInfo")
load(":find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")

CcInfo = _CcInfo
cc_common = struct(merge_cc_infos = merge_cc_infos)
cc_toolchain = _cc_toolchain

def _link_input(ctx, archives, alwayslink):
    """One rule's share of a link command."""
    options = [ctx.expand_location(option, ctx.attr.additional_linker_inputs) for option in ctx.attr.linkopts]
    return struct(
        alwayslink = alwayslink,
        archives = tuple(archives + [file for file in ctx.files.srcs if file.extension == "a"]),
        files = tuple(ctx.files.additional_linker_inputs),
        options = tuple([word for option in options for word in ctx.tokenize(option)]),
        shared = tuple([file for file in ctx.files.srcs if file.extension == "so" or ".so." in file.basename]),
    )

def _runfiles(ctx, files):
    others = [target[DefaultInfo].default_runfiles for target in ctx.attr.deps + ctx.attr.data]
    return ctx.runfiles(files + ctx.files.data).merge_all(others)

def _library(ctx):
    info = merge_with_deps(ctx, ctx.files.hdrs + ctx.files.textual_hdrs)
    objects, instrumented = compile(ctx, info.compilation_context)
    archives = [ctx.actions.declare_file("lib%s.a" % ctx.label.name)] if objects else []
    if objects:
        toolchain = find_cc_toolchain(ctx)
        ctx.actions.run(
            executable = toolchain.ar_executable,
            arguments = ["qcsD"] + [file.path for file in archives + objects],
            inputs = depset(objects, transitive = [toolchain.all_files]),
            outputs = archives,
            mnemonic = "CppArchive",
        )
    libraries = depset([_link_input(ctx, archives, ctx.attr.alwayslink)], transitive = [info.libraries], order = "topological")
    return [
        DefaultInfo(files = depset(archives), runfiles = _runfiles(ctx, [])),
        CcInfo(compilation_context = info.compilation_context, libraries = libraries),
        instrumented,
    ]

def _link_shared_libraries_beside(ctx, libraries):
    """Links them into one directory beside the output, which is its run path."""
    links = []
    for name, file in {file.basename: file for library in libraries for file in library.shared}.items():
        links.append(ctx.actions.declare_file("%s.libs/%s" % (ctx.label.name, name)))
        ctx.actions.symlink(output = links[-1], target_file = file)
    return links

def _link(ctx, output, objects, libraries, shared):
    toolchain = find_cc_toolchain(ctx)
    config = toolchain.config
    flags = ctx.actions.args()
    flags.add_all(["-o", output] + (["-shared"] if ctx.attr.linkshared else []) + objects)
    for library in libraries:
        whole = library.alwayslink and library.archives
        flags.add_all(("-Wl,--whole-archive",) + library.archives + ("-Wl,--no-whole-archive",) if whole else library.archives)
    if shared:
        flags.add_all(["-L" + shared[0].dirname, "-Wl,-rpath,$ORIGIN/%s.libs" % ctx.label.name.rpartition("/")[2]])
        flags.add_all(["-l:" + file.basename for file in shared])
    flags.add_all(config.link_flags + getattr(config, ctx.var["COMPILATION_MODE"] + "_link_flags", []))
    flags.add_all(config.coverage_link_flags if ctx.configuration.coverage_enabled else [])
    flags.add_all([option for library in libraries for option in library.options])
    flags.add_all(ctx.fragments.cpp.linkopts + config.link_libs)
    ctx.actions.run(
        executable = toolchain.compiler_executable,
        arguments = [flags],
        inputs = depset(objects + shared + [file for library in libraries for file in library.archives + library.files], transitive = [toolchain.all_files]),
        outputs = [output],
        mnemonic = "CppLink",
        progress_message = "Linking %s" % output.short_path,
        use_default_shell_env = True,
    )

def _program(ctx):
    info = merge_with_deps(ctx, [])
    objects, instrumented = compile(ctx, info.compilation_context)
    libraries = [_link_input(ctx, [], False)] + info.libraries.to_list()
    shared = _link_shared_libraries_beside(ctx, libraries)
    directory, slash, name = ctx.label.name.rpartition("/")
    if ctx.attr.linkshared and not (name.endswith(".so") or ".so." in name):
        name = "lib%s.so" % name
    output = ctx.actions.declare_file(directory + slash + name)
    _link(ctx, output, objects, libraries, shared)
    return [
        DefaultInfo(executable = output, runfiles = _runfiles(ctx, shared)),
        RunEnvironmentInfo({name: ctx.expand_location(value, ctx.attr.data) for name, value in ctx.attr.env.items()}),
        instrumented,
    ]

def _rule(implementation, attrs, **kwargs):
    common = {name: attr.string_list() for name in ("copts", "defines", "includes", "linkopts", "local_defines")}
    common |= {name: attr.label_list(allow_files = True) for name in ("additional_linker_inputs", "data", "srcs")}
    common |= {"deps": attr.label_list(providers = [CcInfo]), "linkstatic": attr.bool()}
    return rule(implementation = implementation, attrs = common | attrs, fragments = ["cpp"], toolchains = use_cc_toolchain(), **kwargs)

_PROGRAM_ATTRS = {"env": attr.string_dict(), "linkshared": attr.bool()}

cc_library = _rule(_library, {
    "alwayslink": attr.bool(),
    "hdrs": attr.label_list(allow_files = True),
    "textual_hdrs": attr.label_list(allow_files = True),
})
cc_binary = _rule(_program, _PROGRAM_ATTRS, executable = True)
cc_test = _rule(
    _program,
    _PROGRAM_ATTRS | {"_lcov_merger": attr.label(cfg = "exec", default = configuration_field("coverage", "output_generator"), executable = True)},
    test = True,
)

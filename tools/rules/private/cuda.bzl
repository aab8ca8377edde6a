"""Compiling CUDA with the hermetic nvcc."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_common", "cc_library")

_ENABLED = Label("//:cuda_enabled")

_CompilerInfo = provider("nvcc and what to compile for.", fields = ["capabilities", "files", "nvcc"])

def if_cuda(then, otherwise = []):
    return select({_ENABLED: then, "//conditions:default": otherwise})

def requires_cuda():
    """For `target_compatible_with`: wildcards skip the target without --config=cuda."""
    return if_cuda([], [Label("@platforms//:incompatible")])

cuda_compiler = rule(
    implementation = lambda ctx: [
        _CompilerInfo(capabilities = ctx.attr.capabilities, files = depset(ctx.files.files), nvcc = ctx.file.nvcc),
    ],
    attrs = {
        "capabilities": attr.string_list(),
        "files": attr.label_list(allow_files = True),
        "nvcc": attr.label(allow_single_file = True),
    },
)

def _architecture_flags(capabilities):
    """A cubin for each, and PTX of the newest portable one, which later GPUs compile themselves.

    A target such as sm_90a has instructions, like wgmma, that no other GPU and no portable PTX has.
    """
    numbers = [capability.removeprefix("sm_") for capability in capabilities]
    cubins = ["-gencode=arch=compute_{0},code=sm_{0}".format(number) for number in numbers]
    portable = sorted([int(number) for number in numbers if number.isdigit()])
    return cubins + ["-gencode=arch=compute_{0},code=compute_{0}".format(number) for number in portable[-1:]]

def _cuda_objects(ctx):
    compiler, host = ctx.attr._compiler[_CompilerInfo], find_cpp_toolchain(ctx)
    headers = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps]).compilation_context
    flags = ctx.actions.args()
    flags.add_all(["-c", "-std=c++17", "-O3", "--objdir-as-tempdir", "-I."])
    flags.add("-ccbin", host.compiler_executable.removesuffix("gcc") + "g++")
    flags.add("-Xcompiler=-fPIC,-no-canonical-prefixes")
    flags.add_all(_architecture_flags(ctx.attr.architectures or compiler.capabilities))
    flags.add_all(depset(transitive = [headers.includes, headers.quote_includes, headers.system_includes]), format_each = "-I%s")
    flags.add_all(headers.defines, format_each = "-D%s")

    # A sanitizer covers the host code here too, and its reports name lines.
    options = [option for option in ctx.fragments.cpp.copts if option.startswith(("-g1", "-fsanitize=", "-fno-sanitize="))]
    flags.add_all(options, format_each = "-Xcompiler=%s")
    flags.add_all(["-lineinfo"] if "-g1" in options else [])
    flags.add_all(ctx.attr.copts)
    objects = []
    for source in ctx.files.srcs:
        objects.append(ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, source.short_path)))

        # nvcc names internal symbols after the source's absolute path and a random number.
        steady = [f + source.short_path for f in ("-frandom-seed=", "-Xcudafe=--orig_src_path_name=", "-Xcicc=--orig_src_path_name=")]
        ctx.actions.run(
            executable = compiler.nvcc,
            arguments = [flags] + steady + [source.path, "-o", objects[-1].path],
            inputs = depset([source] + ctx.files.hdrs, transitive = [headers.headers, compiler.files, host.all_files]),
            outputs = [objects[-1]],
            env = {"PATH": "/nonexistent"},
            mnemonic = "CudaCompile",
            progress_message = "Compiling %s with nvcc" % source.short_path,
        )
    return [DefaultInfo(files = depset(objects))]

_objects = rule(
    implementation = _cuda_objects,
    attrs = {
        "architectures": attr.string_list(),
        "copts": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_compiler": attr.label(default = "@jaxci_cuda//:compiler"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)

def cuda_library(name, srcs, hdrs = [], deps = [], copts = [], architectures = [], **kwargs):
    """A cc_library of .cu files, with CUDA's runtime linked in. It needs --config=cuda.

    Args:
      name: the target's name.
      srcs: the .cu files.
      hdrs: their headers.
      deps: C++ libraries.
      copts: flags for nvcc.
      architectures: such as ["sm_90a"], in place of JAXCI_CUDA_COMPUTE_CAPABILITIES.
      **kwargs: passed to cc_library.
    """
    _objects(
        name = name + "_objects",
        architectures = architectures,
        srcs = srcs,
        hdrs = hdrs,
        deps = deps,
        copts = copts,
        target_compatible_with = requires_cuda(),
        visibility = ["//visibility:private"],
    )
    cc_library(
        name = name,
        srcs = [name + "_objects"],
        hdrs = hdrs,
        deps = deps + [Label("@jaxci_cuda//:runtime")],
        alwayslink = True,
        linkstatic = True,
        target_compatible_with = requires_cuda(),
        **kwargs
    )

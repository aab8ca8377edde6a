"""A test that compiles JAX programs for GPUs that need not be there."""

load("@rules_python//python:defs.bzl", "py_binary")
load(":accelerator_test.bzl", "is_size")

_COMPILER = Label("@jaxci_xla_gpu//:compiler")
_CUDA = str(Label("//:cuda"))

def _main(ctx):
    files = [
        file.short_path[3:] if file.short_path.startswith("../") else ctx.workspace_name + "/" + file.short_path
        for file in ctx.files.srcs
    ]
    size = ctx.attr.memory_budget
    budget = int(size[:-3]) << (30 if size.endswith("GiB") else 20) if size else None
    arguments = json.encode({"budget": budget, "files": files, "gpus": ",".join(ctx.attr.gpus)})

    # A JSON string is also a Python string.
    substitutions = {"%arguments%": json.encode(arguments)}
    ctx.actions.expand_template(template = ctx.file._template, output = ctx.outputs.out, substitutions = substitutions)

_compile_main = rule(
    implementation = _main,
    attrs = {
        "gpus": attr.string_list(allow_empty = False),
        "memory_budget": attr.string(),
        "out": attr.output(),
        "srcs": attr.label_list(allow_empty = False, allow_files = [".py", ".hlo", ".mlir"]),
        "_template": attr.label(default = ":compile_main.py.in", allow_single_file = True),
    },
)

def _enable_cuda(_settings, _attr):
    return {_CUDA: True}

# A kernel's CUDA handler must be there to compile a call to it, with or without --config=cuda.
_with_cuda = transition(implementation = _enable_cuda, inputs = [], outputs = [_CUDA])

def _forward(ctx):
    binary = ctx.attr.binary[0][DefaultInfo]
    program = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = program, target_file = binary.files_to_run.executable, is_executable = True)
    return [DefaultInfo(executable = program, runfiles = binary.default_runfiles)]

_BINARY = {"binary": attr.label(cfg = _with_cuda)}
_cuda_binary = rule(implementation = _forward, attrs = _BINARY, executable = True)
_cuda_test = rule(implementation = _forward, attrs = _BINARY, test = True)

def compile_test(name, srcs, gpus, deps = [], data = [], memory_budget = None, tags = [], **kwargs):
    """Fails unless every program compiles for every GPU, and fits in its memory.

    It uses no device, so it takes no lease, and Bazel caches its result.

    Args:
      name: the target's name.
      srcs: Python files with PROGRAMS, and .hlo and .mlir modules.
      gpus: such as ["l4", "h100:8"]. A target spec file goes by its path, and is also in `data`.
      deps: what the Python files import. They are built with CUDA.
      data: further files.
      memory_budget: the most that a program may need on each GPU, such as "40GiB".
      tags: further tags.
      **kwargs: attributes of any test, such as timeout.
    """
    if memory_budget != None and not is_size(memory_budget):
        fail('memory_budget must be a size such as "512MiB" or "40GiB", not %r' % (memory_budget,))
    hidden = {"tags": ["manual"], "testonly": True, "visibility": ["//visibility:private"]}
    main = name + "_main.py"
    _compile_main(name = name + ".main", srcs = srcs, gpus = gpus, memory_budget = memory_budget, out = main, **hidden)
    py_binary(name = name + ".python", srcs = [main], main = main, data = srcs + data, deps = deps + [_COMPILER], **hidden)
    _cuda_binary(name = name + ".compiler", binary = name + ".python", **hidden)  # For `jaxci compile`.
    _cuda_test(name = name, binary = name + ".python", tags = tags + ["jaxci_no_device"], **kwargs)

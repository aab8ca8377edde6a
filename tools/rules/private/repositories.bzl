"""Repository rules that have jaxci install a locked tool."""

_PYTHON = "JAXCI_HERMETIC_PYTHON_VERSION"
_CUDA = "JAXCI_CUDA_VERSION"
_XLA = ["JAXCI_XLA_GIT_DIR", "JAXCI_XLA_COMMIT", "JAXCI_CLONE_MAIN_XLA", "JAXCI_XLA_APPLY_PATCHES"]

def _jaxci(ctx):
    if ctx.attr.jaxci:
        return [ctx.path(ctx.attr.jaxci)]

    # Not watched: the same locks give the same tools, whichever jaxci installs them.
    return json.decode(ctx.os.environ.get("JAXCI_COMMAND", '["jaxci"]'))

def _install(ctx, tool, variables, flags = []):
    """Returns what `jaxci toolchain` reports. A change in its inputs fetches the repository again."""
    for name in variables:
        ctx.getenv(name)
    for lock in ctx.workspace_root.get_child(ctx.attr.locks).readdir():
        if lock.basename.startswith((tool, "requirements") if tool in ("python", "xla-gpu") else tool):
            ctx.watch(lock)
        if lock.basename.removeprefix(tool + "-").removesuffix(".lock").isdigit():
            ctx.getenv(_CUDA)  # It has a lock file for each CUDA version.
    ctx.report_progress("Setting up %s" % tool)
    result = ctx.execute(
        ["/bin/sh", "-c", 'report=$1; shift; exec "$@" >"$report"', "sh", ctx.path("report.json")] +
        _jaxci(ctx) + ["toolchain", tool, "--json"] + flags,
        # Tools do not depend on the vendor, which the jaxci.toml of an older commit may lack.
        environment = {"JAXCI_ACCELERATOR": "", "JAXCI_JAX_GIT_DIR": str(ctx.workspace_root)},
        quiet = False,
        timeout = 3600,
    )
    if result.return_code:
        fail("Cannot set up %s:\n%s" % (tool, result.stderr))
    report = json.decode(ctx.read("report.json", watch = "no"))
    ctx.delete("report.json")
    return report

def _wants_cuda_plugin(ctx):
    choice = ctx.getenv("JAXCI_CUDA_PLUGIN", "") or "0"
    if choice not in ("0", "1", "auto"):
        fail("JAXCI_CUDA_PLUGIN must be 0, 1 or auto, not %r" % choice)
    if choice != "auto":
        return choice == "1"
    return ctx.read(ctx.attr.gpu) == "1"

def _gpu_repository(ctx):
    # Bazel would read a device that it watches, so it watches the directory. That changes more
    # often than the answer, which is why this is not part of the Python's own repository.
    names = [entry.basename for entry in ctx.path("/dev").readdir(watch = "yes")]
    ctx.file("BUILD")

    # The second is how WSL shows a GPU.
    ctx.file("found", "1" if "nvidiactl" in names or "dxg" in names else "0", executable = False)

gpu_repository = repository_rule(implementation = _gpu_repository)

def _relocate_compiler(ctx):
    for target in ctx.path("lib/gcc").readdir(watch = "no"):
        # All that a specs file adds is a run path into the install directory.
        for version in target.readdir(watch = "no"):
            ctx.delete(version.get_child("specs"))

        # ld takes a script's absolute paths as the host's when a sandbox links to the script.
        for name in ("libc.so", "libm.so", "libm.a"):
            script = "%s/sysroot/usr/lib64/%s" % (target.basename, name)
            text = ctx.read(script, watch = "no").replace("/usr/lib64/", "").replace("/lib64/", "")
            ctx.delete(script)  # It is a hard link into the cache.
            ctx.file(script, text, executable = False)

def _tool_repository(ctx):
    tool = ctx.attr.tool

    # Real files, not links into the cache: a sandbox or a remote worker cannot see that.
    flags = ["--into", ctx.path(".")]
    if not native.bazel_version.startswith("7."):
        # It takes a new hard link to a file for an edit, so tools would refetch each other forever.
        flags.append("--no-links")
    if tool == "python" and _wants_cuda_plugin(ctx):
        ctx.getenv(_CUDA)
        flags.append("--cuda-plugin")
    variables = {"cuda": ["JAXCI_CUDA_COMPUTE_CAPABILITIES"], "python": [_PYTHON, "JAXCI_WHEELS"], "xla-gpu": [_PYTHON, _CUDA]}
    report = _install(ctx, tool, variables.get(tool, []), flags)
    for name, source in report.pop("runner", {}).items():
        ctx.file("jaxci_standalone/" + name, ctx.read(source, watch = "auto"), executable = False, legacy_utf8 = False)
    ctx.file("report.bzl", "REPORT = %r\n" % {k: v for k, v in report.items() if k != "prefix"})
    ctx.template("BUILD", ctx.attr.build_file, executable = False)
    if tool == "cc":
        _relocate_compiler(ctx)

_ATTRS = {
    "jaxci": attr.label(),
    "locks": attr.string(mandatory = True),
}

tool_repository = repository_rule(
    implementation = _tool_repository,
    attrs = _ATTRS | {
        "build_file": attr.label(mandatory = True),
        "gpu": attr.label(),
        "tool": attr.string(mandatory = True),
    },
)

def _wheels_repository(ctx):
    paths = json.decode(ctx.getenv("JAXCI_WHEELS", "") or "{}")
    names = [path.rpartition("/")[2].partition("-")[0].replace("_", "-").lower() for path in paths]
    ctx.file("BUILD")
    ctx.file("defs.bzl", "WHEELS = %r\n" % names)

wheels_repository = repository_rule(implementation = _wheels_repository)

def _series(ctx):
    """The patch files in order. The list may have comments, blank lines, a BOM and CRLF."""
    text = ctx.read(ctx.attr.series).removeprefix("\357\273\277")

    # splitlines() silently stops at the byte 0x85, which many UTF-8 characters hold.
    names = [line.strip() for line in text.replace("\r", "\n").split("\n")]
    directory = ctx.path(ctx.attr.series).dirname
    return [directory.get_child(name) for name in names if name and not name.startswith("#")]

def _copy_headers(ctx, root, watch):
    headers = ctx.path(root + "/xla/ffi/api")
    if not headers.exists:
        fail("%s has no xla/ffi/api. Name an XLA that has the FFI." % root)
    for header in headers.readdir(watch = watch):
        if header.basename.endswith(".h"):
            ctx.file("xla/ffi/api/" + header.basename, ctx.read(header, watch = watch), executable = False, legacy_utf8 = False)

def _xla_repository(ctx):
    named = [name for name in _XLA if ctx.getenv(name, "").strip()]
    patches = _series(ctx) if ctx.attr.series else []
    for patch in patches:
        ctx.watch(patch)
    if named:
        # jaxci decides about the patches. The note lets it confirm which tree was used.
        tree = _install(ctx, "xla", [_PYTHON])["prefix"]
        _copy_headers(ctx, tree, "auto")
        ctx.file("jaxci-source", tree, executable = False, legacy_utf8 = False)
    else:
        python = _install(ctx, "python", [_PYTHON])
        _copy_headers(ctx, "{prefix}/lib/python{version}/site-packages/jaxlib/include".format(**python), "no")
        for patch in patches:
            ctx.patch(patch, strip = 1)
    ctx.template("xla/ffi/api/BUILD", Label(":xla.BUILD"), executable = False)

xla_repository = repository_rule(
    implementation = _xla_repository,
    attrs = _ATTRS | {"series": attr.label()},
)

def declare_repositories(jaxci, libraries, locks, xla_patch_series):
    """Declares every repository, for WORKSPACE and for the module extension alike.

    Args:
      jaxci: see jaxci_repositories.
      libraries: see jaxci_repositories.
      locks: see jaxci_repositories.
      xla_patch_series: see jaxci_repositories.
    """
    own = {"google_benchmark": "benchmark", "jaxci_cc": "cc", "jaxci_cuda": "cuda", "jaxci_python": "python", "jaxci_xla_gpu": "xla-gpu"}
    tools = [(name, tool, Label("//private:%s.BUILD" % tool.replace("-", "_"))) for name, tool in own.items()]
    for name, tool, build_file in tools + [(name, name, file) for name, file in libraries.items()]:
        tool_repository(name = name, build_file = build_file, gpu = Label("@jaxci_gpu//:found"), jaxci = jaxci, locks = locks, tool = tool)
    xla_repository(name = "xla", jaxci = jaxci, locks = locks, series = xla_patch_series)
    gpu_repository(name = "jaxci_gpu")
    wheels_repository(name = "jaxci_wheels")

"""The hermetic toolchain, for a WORKSPACE file."""

load("//private:repositories.bzl", "gpu_repository", "tool_repository", "wheels_repository", "xla_repository")

def jaxci_repositories(jaxci = None, locks = "tools/locks", xla_patch_series = None, name = "jaxci"):  # buildifier: disable=unused-variable
    """Declares @jaxci_python, @jaxci_cc, @jaxci_cuda, @jaxci_wheels, @google_benchmark and @xla.

    Args:
      jaxci: the label of a program that runs jaxci. The default is the jaxci that started Bazel.
      locks: the directory of the lock files, relative to the workspace.
      xla_patch_series: the label of the file that lists the patches for @xla.
      name: unused; it is there for tools that edit WORKSPACE files.
    """
    for repository, tool in {
        "google_benchmark": "benchmark",
        "jaxci_cc": "cc",
        "jaxci_cuda": "cuda",
        "jaxci_python": "python",
    }.items():
        tool_repository(
            name = repository,
            build_file = Label("//private:%s.BUILD" % tool),
            jaxci = jaxci,
            locks = locks,
            tool = tool,
        )
    xla_repository(name = "xla", jaxci = jaxci, locks = locks, series = xla_patch_series)
    gpu_repository(name = "jaxci_gpu")
    wheels_repository(name = "jaxci_wheels")
    native.register_toolchains("@jaxci//toolchains:all")

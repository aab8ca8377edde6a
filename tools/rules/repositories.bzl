"""The hermetic toolchain, for a WORKSPACE file."""

load("//private:repositories.bzl", "declare_repositories")

def jaxci_repositories(jaxci = None, locks = "tools/locks", xla_patch_series = None, name = "jaxci", libraries = {}):  # buildifier: disable=unused-variable
    """Declares @jaxci_python, @jaxci_cc, @jaxci_cuda, @jaxci_wheels, @google_benchmark and @xla.

    Args:
      jaxci: the label of a program that runs jaxci. The default is the jaxci that started Bazel.
      locks: the directory of the lock files, relative to the workspace.
      xla_patch_series: the label of the file that lists the patches for @xla.
      name: unused; it is there for tools that edit WORKSPACE files.
      libraries: further repositories, from a name under [toolchain.conda] to its BUILD file.
    """
    declare_repositories(jaxci = jaxci, libraries = libraries, locks = locks, xla_patch_series = xla_patch_series)
    native.register_toolchains("@jaxci//toolchains:all")

"""Running Bazel in a workspace, with the flags, remote services and XLA that were named."""

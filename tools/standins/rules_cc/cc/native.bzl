"""Bazel 7's own symbols under other names, since a file cannot both use and define a name."""

NativeCcInfo = CcInfo
native_cc_common = cc_common

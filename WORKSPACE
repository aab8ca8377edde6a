workspace(name = "jaxci_workspace")

# Bazel's built-in rules would download these four.
local_repository(
    name = "bazel_skylib",
    path = "tools/standins/bazel_skylib",
)

local_repository(
    name = "rules_cc",
    path = "tools/standins/rules_cc",
)

local_repository(
    name = "rules_license",
    path = "tools/standins/rules_license",
)

local_repository(
    name = "rules_python",
    path = "tools/standins/rules_python",
)

local_repository(
    name = "jaxci",
    path = "tools/rules",
)

load("@jaxci//:repositories.bzl", "jaxci_repositories")

jaxci_repositories(
    jaxci = "//:tools/jaxci",
    locks = "tools/locks",
    xla_patch_series = "//xla_patches:series",
)

load("//:tools/shipped.bzl", "shipped_files")

shipped_files(name = "jaxci_shipped")

# Stands in for @platforms, which only WORKSPACE builds find inside Bazel.

package(default_visibility = ["//visibility:public"])

constraint_setting(name = "incompatible_setting")

constraint_value(
    name = "incompatible",
    constraint_setting = ":incompatible_setting",
)

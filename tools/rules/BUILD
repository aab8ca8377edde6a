load("//private:flag.bzl", "bool_flag")

package(default_visibility = ["//visibility:public"])

bool_flag(
    name = "cuda",
    build_setting_default = False,
)

config_setting(
    name = "cuda_enabled",
    flag_values = {":cuda": "true"},
)

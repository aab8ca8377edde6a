load("//private:flag.bzl", "bool_flag", "string_flag")

package(default_visibility = ["//visibility:public"])

bool_flag(
    name = "cuda",
    build_setting_default = False,
)

config_setting(
    name = "cuda_enabled",
    flag_values = {":cuda": "true"},
)

string_flag(
    name = "cuda_version",
    build_setting_default = "12",
)

string_flag(
    name = "version_suffix",
    build_setting_default = ".dev0",
)

"""A compiler's paths and flags, under the names that rules_cc gives them."""

_FLAGS = "compile cxx dbg_compile opt_compile unfiltered_compile coverage_compile link opt_link coverage_link".split(" ")
_NAMES = "abi_libc_version abi_version compiler cpu host_system_name target_libc target_system_name toolchain_identifier".split(" ")

CcToolchainConfigInfo = provider("The attributes of a cc_toolchain_config.", fields = ["attr"])

cc_toolchain_config = rule(
    implementation = lambda ctx: [CcToolchainConfigInfo(attr = ctx.attr)],
    attrs = {"link_libs": attr.string_list(), "tool_paths": attr.string_dict()} |
            {name + "_flags": attr.string_list() for name in _FLAGS} |
            {name: attr.string() for name in _NAMES},
)

def _toolchain(ctx):
    config = ctx.attr.toolchain_config[CcToolchainConfigInfo].attr
    directory = "/".join([part for part in (ctx.label.workspace_root, ctx.label.package) if part])
    paths = {tool: directory + "/" + path for tool, path in config.tool_paths.items()}
    return [platform_common.ToolchainInfo(cc = struct(
        all_files = ctx.attr.all_files[DefaultInfo].files,
        ar_executable = paths["ar"],
        compiler_executable = paths["gcc"],
        config = config,
        strip_executable = paths["strip"],
    ))]

cc_toolchain = rule(
    implementation = _toolchain,
    attrs = {"supports_param_files": attr.bool(), "toolchain_config": attr.label(providers = [CcToolchainConfigInfo])} |
            {name + "_files": attr.label() for name in "all ar as compiler dwp linker objcopy strip".split(" ")},
)

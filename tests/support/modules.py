"""Stand-ins for the modules that Bazel itself depends on, so that bzlmod needs no registry."""

from pathlib import Path

_MODULES = (
    "apple_support buildozer platforms protobuf rules_cc rules_java rules_license rules_proto"
    " rules_python rules_shell zlib"
)
_PUBLIC = 'package(default_visibility = ["//visibility:public"])\n'
_HOST = ["@platforms//os:linux", "@platforms//cpu:x86_64"]


def _constraints(setting: str, *values: str) -> str:
    lines = [f'constraint_value(name = "{v}", constraint_setting = "{setting}")\n' for v in values]
    return f'{_PUBLIC}constraint_setting(name = "{setting}")\n{"".join(lines)}'


def _extension(name: str, repositories: str) -> str:
    return (
        'def _files(ctx):\n    ctx.file("BUILD")\n'
        "_empty = repository_rule(_files)\n"
        f"def _create(_):\n    [_empty(name = name) for name in {repositories.split()}]\n"
        f"{name} = module_extension(_create)\n"
    )


_FILES = {
    "platforms/os/BUILD": _constraints("os", "linux", "windows"),
    "platforms/cpu/BUILD": _constraints("cpu", "x86_64"),
    "platforms/host/BUILD": f'{_PUBLIC}platform(name = "host", constraint_values = {_HOST})\n',
    "platforms/host/constraints.bzl": f"HOST_CONSTRAINTS = {_HOST}\n",
    "rules_shell/shell/sh_binary.bzl": "def sh_binary(**kwargs):\n    native.filegroup(**kwargs)\n",
    # Only `bazel mod` needs these two: it evaluates every extension.
    "buildozer/buildozer_binary.bzl": _extension("buildozer_binary", "buildozer_binary"),
    "rules_java/java/extensions.bzl": _extension(
        "toolchains",
        "local_jdk remote_java_tools remote_java_tools_linux remote_java_tools_windows"
        " remote_java_tools_darwin_x86_64 remote_java_tools_darwin_arm64",
    ),
}


def write_offline_modules(directory: Path) -> list[str]:
    """Writes the stand-ins under `directory`, and returns the lines for `.bazelrc`."""
    directory = directory.absolute()
    modules = _MODULES.split()
    files = {f"{name}/MODULE.bazel": f'module(name = "{name}")\n' for name in modules}
    # Bazel refuses to override a module that nothing needs, and each version needs one of these.
    files["zlib/MODULE.bazel"] += 'bazel_dep(name = "rules_proto")\n'
    files["zlib/MODULE.bazel"] += 'bazel_dep(name = "rules_shell")\n'
    files |= {str(Path(path).with_name("BUILD")): "" for path in _FILES} | _FILES
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)
    return [
        f"common --registry={directory.as_uri()}",  # It lists nothing, and replaces the public one.
        "common --noenable_workspace",
        "common --repo_env=BAZEL_DO_NOT_DETECT_CPP_TOOLCHAIN=1",
        *(f"common '--override_module={name}={directory / name}'" for name in modules),
    ]
